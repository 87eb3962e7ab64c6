"""The latest rows of some tensors, such as inputs with their features."""

from dataclasses import dataclass

import torch
from torch import Tensor

from retta.errors import require, require_count
from retta.learner.learner import Learner


@dataclass(frozen=True)
class Queue:
    """The last `capacity` rows that were added, in the learner's memory under `name`.

    Each column is a ring that takes its memory as it fills, so adding copies only the new rows.
    """

    learner: Learner
    capacity: int
    name: str = "queue"

    def __post_init__(self) -> None:
        require_count("capacity", self.capacity)

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    def add(self, **columns: Tensor) -> None:
        """Add rows, as in `add(inputs=x, logits=z)`. A step that is not finite adds none."""
        counts = {len(rows) for rows in columns.values()}
        require(len(counts) == 1, "Give a queue the same number of rows for each of its columns.")
        if not self.learner.is_finite:
            return
        end = self._added + counts.pop()
        for column, rows in columns.items():
            latest = rows.detach()[-self.capacity :]
            ring = self._ring(column, latest, min(end, self.capacity))
            slots = torch.arange(end - len(latest), end, device=ring.device) % self.capacity
            ring.index_copy_(0, slots, latest)
        self.learner.memory[self.name] = torch.tensor(end)

    def read(self, column: str, rows: Tensor | None = None) -> Tensor:
        """Return a copy of a column, oldest first, or of only those rows of it."""
        key = f"{self.name}/{column}"
        require(key in self.learner.memory, f"The queue has no {column} yet. Check len(queue).")
        ring = self.learner.memory[key]
        rows = torch.arange(len(self), device=ring.device) if rows is None else rows
        return ring[(self._added - len(self) + rows % len(self)) % self.capacity]

    @property
    def _added(self) -> int:
        return int(self.learner.memory.get(self.name, 0))

    def _ring(self, column: str, rows: Tensor, length: int) -> Tensor:
        """Return the column's memory, with room for that many rows."""
        key = f"{self.name}/{column}"
        ring = self.learner.memory.get(key, rows[:0])
        require(
            ring.shape[1:] == rows.shape[1:],
            f"This method keeps its {column} from batch to batch, so they must all have one shape. "
            "Bring the inputs to one size, or reset the learner between the sizes.",
        )
        if len(ring) < length:
            room = min(max(length, 2 * len(ring)), self.capacity)
            ring = torch.cat([ring, rows.new_zeros(room - len(ring), *rows.shape[1:])])
        self.learner.memory[key] = ring
        return ring
