"""Inputs that a method keeps, and learns from at intervals."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from retta.errors import require
from retta.learner.learner import Learner


class Item(NamedTuple):
    label: int  # as predicted
    arrival: int  # how many inputs came before it
    uncertainty: float


# From the items by slot, a newcomer and the inputs offered so far by class (itself included), to
# the newcomer's slot. The slot after the last adds it, and None drops it.
Admission = Callable[[Sequence[Item], Item, Sequence[int]], int | None]


def uncertainty(logits: Tensor) -> Tensor:
    """Return the entropy as RoTTA and NOTE write it, −Σ p ln(p + 1e-6)."""
    p = logits.softmax(1)
    return -(p * (p + 1e-6).log()).sum(1)


@dataclass(frozen=True)
class Bank:
    """A view of the learner's memory. The inputs are on the device, and the items on the host."""

    learner: Learner
    capacity: int
    period: int  # inputs from one update to the next

    def pieces(self, count: int) -> Iterator[slice]:
        """Cut a batch of that many inputs wherever an update is due."""
        cuts = range(self.period - sum(self._offered()) % self.period, count, self.period)
        return (slice(start, end) for start, end in pairwise([0, *cuts, count]))

    def offer(self, inputs: Tensor, logits: Tensor, admit: Admission) -> bool:
        """Offer one piece's inputs in turn. Returns whether an update is now due."""
        learner, items = self.learner, self._items()
        doubts = uncertainty(logits).where(learner.is_finite, torch.nan)
        guesses = torch.stack([logits.argmax(1), doubts], 1).tolist()  # the one transfer
        if any(math.isnan(doubt) for _, doubt in guesses):
            learner.counts["skipped_non_finite"] += 1
            return False
        offered, rows = self._offered() or [0] * logits.shape[1], {}
        for arrival, (row, (label, doubt)) in enumerate(enumerate(guesses), sum(offered)):
            offered[int(label)] += 1
            newcomer = Item(int(label), arrival, doubt)
            if (slot := admit(items, newcomer, offered)) is not None:
                items[slot : slot + 1], rows[slot] = [newcomer], row
        self._write(inputs, rows)
        learner.memory["bank/items"] = torch.tensor(items, dtype=torch.float64)
        learner.memory["bank/offered"] = torch.tensor(offered)
        learner.notes["kept"] = learner.notes.get("kept", 0) + len(rows)
        is_due = sum(offered) % self.period == 0
        learner.counts["due"] += is_due
        return is_due

    def inputs(self) -> Tensor:
        return self.learner.memory["bank/inputs"][: len(self.learner.memory["bank/items"])]

    def ages(self) -> list[int]:
        now = sum(self._offered())
        return [now - item.arrival for item in self._items()]

    def _write(self, inputs: Tensor, rows: dict[int, int]) -> None:
        memory, shape = self.learner.memory, inputs.shape[1:]
        if "bank/inputs" not in memory:
            memory["bank/inputs"] = inputs.new_zeros(self.capacity, *shape)
        require(
            memory["bank/inputs"].shape[1:] == shape,
            "This method keeps inputs from batch to batch, so they must all have one shape. "
            "Bring them to one size, or reset the learner between the sizes.",
        )
        if rows:
            slots, chosen = torch.tensor([*rows.items()], device=inputs.device).T
            memory["bank/inputs"].index_copy_(0, slots, inputs[chosen])

    def _items(self) -> list[Item]:
        return [Item(int(label), int(at), doubt) for label, at, doubt in self._listed("items")]

    def _offered(self) -> list[int]:
        return self._listed("offered")

    def _listed(self, name: str) -> list:
        stored = self.learner.memory.get(f"bank/{name}")
        return [] if stored is None else stored.tolist()
