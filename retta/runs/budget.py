"""Keeping checkpoints to a small share of a job's time."""

from dataclasses import dataclass

_SHARE = 0.05
_BYTES_A_SECOND = 100e6  # a slow disk's, for the bytes that no save has timed yet


@dataclass
class SaveBudget:
    """Times are in seconds, on the caller's clock."""

    start: float
    _spent: float = 0
    _latest_cost: float = 0
    _latest_size: int = 0

    def affords_at(self, size: int) -> float:
        """When a save of so many bytes may begin, and still end within the share."""
        cost = self._latest_cost + max(0, size - self._latest_size) / _BYTES_A_SECOND
        return self.start + (self._spent + cost) / _SHARE - cost

    def spend(self, cost: float, size: int) -> None:
        self._spent += cost
        self._latest_cost, self._latest_size = cost, size
