"""Warnings about a model that adapts, but not as its user thinks. Each comes once."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass

from retta.errors import some_of


@dataclass
class Cautions:
    on_single_inputs: bool  # whether a first batch of one input is still to be warned of
    on_unreached: bool = True
    _reached: set[str] | None = None  # a method may take its gradients without the learner

    def note_batch(self, size: int) -> None:
        """Warn of a first batch of one. A later one is a stream's end, or what a filter kept."""
        if self.on_single_inputs and size == 1:
            warnings.warn(
                "BatchNorm takes poor statistics from a batch of one input, and accuracy can fall "
                "to chance. Use larger batches, or a model with GroupNorm or LayerNorm.",
                stacklevel=4,
            )
        self.on_single_inputs = False

    def note_reached(self, names: Iterable[str]) -> None:
        if self.on_unreached:
            self._reached = {*(self._reached or ()), *names}

    def note_update(self, adapted: Iterable[str]) -> None:
        if self.on_unreached and self._reached is not None:
            unreached = (name for name in adapted if name not in self._reached)
            if layers := list(dict.fromkeys(n.rpartition(".")[0] or n for n in unreached)):
                warnings.warn(
                    f"No gradient reaches {some_of(layers)}, so {len(layers)} of the layers that "
                    "count as adapted do not adapt. An unused auxiliary head does no harm; "
                    "otherwise look for detach or no_grad in the model.",
                    stacklevel=4,
                )
        self.on_unreached = False
