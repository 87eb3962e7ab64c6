"""A running average of the model, which gives steadier targets than the model itself."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
from torch import Tensor

from retta.errors import require_range
from retta.learner.learner import Learner
from retta.learner.norms import Statistics, from_batch


@dataclass(frozen=True)
class Teacher:
    """The average of the adapted weights, those of added modules included. It starts at θ₀.

    It lies in the learner's memory under `name`, so the model is not copied.
    """

    learner: Learner
    momentum: float = 0.999
    name: str = "teacher"

    def __post_init__(self) -> None:
        require_range("momentum", self.momentum, 0, 1)

    def weights(self) -> Tensor:
        memory = self.learner.memory
        return memory[self.name] if self.name in memory else self.learner.source_weights()

    def holding(self) -> AbstractContextManager[None]:
        """Give the model the teacher's weights within the block."""
        return self.learner.holding(self.weights())

    @torch.no_grad()
    def predict(self, inputs: Tensor, statistics: Statistics = from_batch) -> Tensor:
        with self.holding():
            return self.learner.predict(inputs, statistics)

    def update(self) -> None:
        """Move the teacher toward the model, by 1 − `momentum` of the way."""
        self.learner.memory[self.name] = self.learner.weights().lerp(self.weights(), self.momentum)
