"""What all methods share, and the point at which ReTTA joins the filtering ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from retta.learner import Learner
from retta.losses import entropy


class Method(ABC):
    """Calling a method on a batch returns its logits and adapts the model."""

    learner: Learner

    def __call__(self, inputs: Tensor) -> Tensor:
        with self.learner.stepping():
            usable = inputs.clone() if inputs.is_inference() else inputs.detach()
            return self.step(usable).detach()

    @abstractmethod
    def step(self, inputs: Tensor) -> Tensor:
        """Predict and adapt."""


class Selection(NamedTuple):
    """The inputs that a method trusts, their logits with the graph attached, and their weights."""

    inputs: Tensor
    logits: Tensor
    weights: Tensor


Objective = Callable[[Learner, Selection], Tensor]


def weighted_entropy(learner: Learner, selection: Selection) -> Tensor:
    """The gradient of the mean of β·H."""
    loss = (selection.weights * entropy(selection.logits)).mean()
    return learner.gradient(loss, len(selection.inputs))


class SelectiveMethod(Method):
    """A method that picks and weights inputs, and hands them to an objective for a gradient."""

    @abstractmethod
    def step(self, inputs: Tensor, objective: Objective = weighted_entropy) -> Tensor:
        """Predict, and adapt along the objective's gradient."""
