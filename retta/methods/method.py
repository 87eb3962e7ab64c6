"""What all methods share, and the point at which ReTTA joins the filtering ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from retta.errors import require, require_choice
from retta.learner import Learner
from retta.losses import ENTROPIES


class Method(ABC):
    """Calling a method on a batch returns its logits and adapts the model."""

    learner: Learner

    @property
    def needs_images(self) -> bool:
        """Whether it moves or perturbs pixels, which embeddings of padded text cannot bear."""
        return False

    def __call__(self, inputs: Tensor) -> Tensor:
        require(
            isinstance(self.learner, Learner),
            "A method takes a learner, not a model, as in retta.Tent(retta.Learner(model)).",
        )
        with self.learner.stepping():
            usable = inputs.clone() if inputs.is_inference() else inputs.detach()
            return self.step(usable).detach()

    @abstractmethod
    def step(self, inputs: Tensor) -> Tensor:
        """Predict and adapt."""


@dataclass(frozen=True)
class EntropyMethod(Method):
    """A method that lowers an entropy H, which is "shannon" or "come" wherever it appears."""

    learner: Learner
    entropy: str = field(default="shannon", kw_only=True)

    def __post_init__(self) -> None:
        require_choice("entropy", self.entropy, ENTROPIES)

    @property
    def entropy_of(self) -> Callable[[Tensor], Tensor]:
        return ENTROPIES[self.entropy]


class Selection(NamedTuple):
    """The inputs that a method trusts, their logits from `Learner.screen`, and their weights."""

    inputs: Tensor
    logits: Tensor
    weights: Tensor
    entropy_of: Callable[[Tensor], Tensor]

    def with_graph(self, learner: Learner) -> "Selection":
        return self._replace(logits=learner.with_graph(self.inputs, self.logits))


Objective = Callable[[Learner, Selection], Tensor]


def weighted_entropy(learner: Learner, selection: Selection) -> Tensor:
    """The gradient of the mean of β·H."""
    inputs, logits, weights, entropy_of = selection.with_graph(learner)
    return learner.gradient((weights * entropy_of(logits)).mean(), len(inputs))


class SelectiveMethod(EntropyMethod):
    """A method that picks and weights inputs, and hands them to an objective for a gradient."""

    @abstractmethod
    def step(self, inputs: Tensor, objective: Objective = weighted_entropy) -> Tensor:
        """Predict, and adapt along the objective's gradient."""
