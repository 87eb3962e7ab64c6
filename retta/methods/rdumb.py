"""Press et al., RDumb, NeurIPS 2023: a periodic reset keeps a long stream from collapsing."""

from dataclasses import dataclass

from torch import Tensor

from retta.errors import require, require_count
from retta.learner.learner import Learner
from retta.methods.method import Method


@dataclass(frozen=True)
class RDumb(Method):
    """A base method, in the paper ETA, that starts afresh every `period` batches."""

    base: Method
    period: int = 1000

    def __post_init__(self) -> None:
        require(isinstance(self.base, Method), "RDumb wraps a method, as in RDumb(ETA(learner)).")
        require_count("period", self.period)

    @property
    def learner(self) -> Learner:  # type: ignore[override]
        return self.base.learner

    @property
    def needs_images(self) -> bool:
        return self.base.needs_images

    def step(self, inputs: Tensor) -> Tensor:
        steps = self.learner.counts["steps"]
        if steps and steps % self.period == 0:
            self.learner.forget()
            self.learner.counts["recoveries"] += 1
        return self.base.step(inputs)
