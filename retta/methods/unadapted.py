"""The two baselines that change no weight."""

from dataclasses import dataclass

import torch
from torch import Tensor

from retta.learner import norms
from retta.learner.learner import Learner
from retta.methods.method import Method


@dataclass(frozen=True)
class Source(Method):
    """The model as it was trained."""

    learner: Learner

    @torch.no_grad()
    def step(self, inputs: Tensor) -> Tensor:
        return self.learner.predict(inputs, norms.stored)


@dataclass(frozen=True)
class Norm(Method):
    """BatchNorm layers use the statistics of the test batch."""

    learner: Learner

    @torch.no_grad()
    def step(self, inputs: Tensor) -> Tensor:
        return self.learner.predict(inputs, norms.from_batch)
