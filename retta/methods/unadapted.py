"""The two baselines that change no weight."""

from dataclasses import dataclass

import torch
from torch import Tensor

from retta.errors import require
from retta.learner import norms
from retta.learner.learner import Learner
from retta.learner.wrappers import hides_its_norms
from retta.methods.method import Method, OnStoredStatistics


@dataclass(frozen=True)
class Source(OnStoredStatistics):
    """The model as it was trained."""

    learner: Learner

    defaults_from = "source"
    uses_lr = False

    @torch.no_grad()
    def step(self, inputs: Tensor) -> Tensor:
        return self.learner.predict(inputs, norms.stored)


@dataclass(frozen=True)
class Norm(Method):
    """BatchNorm layers use the statistics of the test batch."""

    learner: Learner

    defaults_from = "norm"
    uses_lr = False
    only_statistics = True

    def __post_init__(self) -> None:
        model = self.learner.model
        require(
            norms.batch_norms(model) or hides_its_norms(model),  # the learner refuses the latter
            "Norm changes only what BatchNorm layers do, and this model has none, so it would be "
            "Source under another name. Use method=source, or Tent for other norm layers.",
        )

    @torch.no_grad()
    def step(self, inputs: Tensor) -> Tensor:
        return self.learner.predict(inputs, norms.from_batch)
