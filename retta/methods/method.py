"""What all methods share, and the point at which ReTTA joins the filtering ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from torch import Tensor

from retta.errors import require, require_choice
from retta.learner.learner import Learner
from retta.learner.losses import ENTROPIES, entropy


class Method(ABC):
    """Calling a method on a batch returns its logits and adapts the model.

    A method declares its traits, which are all that the runner knows of it. The defaults are safe.

    Attributes:
        version: how often a built-in method's results have changed. Cells of another version are
            not reused.
        uses_lr: false if no learning rate changes its results, so that a sweep runs it once. A
            subclass may take steps of its own, so it does not inherit a false.
        defaults_from: the option of `method=` that gives a subclass its rate and its learner.
    """

    learner: Learner
    version: ClassVar[int] = 0
    uses_lr: ClassVar[bool] = True
    defaults_from: ClassVar[str] = "tent"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.uses_lr = vars(cls).get("uses_lr", True)

    @property
    def needs_images(self) -> bool:
        """Whether it moves or perturbs pixels, which embeddings of padded text cannot bear."""
        return False

    @property
    def needs_originals(self) -> bool:
        """Whether `step` takes the uncut images too, as its second argument."""
        return False

    def update_period(self, batch_size: int) -> int:
        """Return how many inputs lie between two updates."""
        return batch_size

    def needs_diverse_batches(self, batch_size: int) -> bool:
        """Return whether BatchNorm gets its statistics from each batch of the stream alone."""
        return True

    def unused_settings(self, batch_size: int) -> dict[str, str]:
        """Return the arguments that have no effect as it is set up, each with the reason."""
        return {}

    def __call__(self, inputs: Tensor, *more: Any, **named: Any) -> Tensor:
        """Any further arguments go to `step`."""
        require(
            isinstance(self.learner, Learner),
            "A method takes a learner, not a model, as in retta.Tent(retta.Learner(model)).",
        )
        with self.learner.stepping():
            usable = inputs.clone() if inputs.is_inference() else inputs.detach()
            return self.step(usable, *more, **named).detach()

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


@dataclass(frozen=True)
class Selection:
    """The inputs that a method trusts, their logits from `learner.screen`, and their weights β.

    It unpacks as `inputs, logits, weights, entropy_of`. `SelectiveMethod.selection` builds one.
    A method that lowers something else than H gives that as `loss_of`, from the logits of all
    these inputs to a loss for each.
    """

    inputs: Tensor
    screened: Tensor
    weights: Tensor
    entropy_of: Callable[[Tensor], Tensor] = entropy
    learner: Learner | None = None  # needed unless `screened` has its graph
    loss_of: Callable[[Tensor], Tensor] | None = None

    def __post_init__(self) -> None:
        count = len(self.inputs)
        require(count, "The selection is empty. Skip the update when no input is kept.")
        require(
            len(self.screened) == count and self.weights.shape == (count,),
            f"A selection of {count} inputs has {len(self.screened)} rows of logits and weights "
            f"of shape {tuple(self.weights.shape)}. Give one of each per kept input, "
            "as in weights[kept].",
        )
        require(
            self.learner is not None or self.screened.requires_grad,
            "The selection's logits have no graph. Give it the learner too, which makes one.",
        )

    @cached_property
    def logits(self) -> Tensor:
        """With their graph. An objective that makes its own pass does not pay for this one."""
        if self.learner is None:
            return self.screened
        return self.learner.with_graph(self.inputs, self.screened)

    def losses(self) -> Tensor:
        """β·H, or β times the method's own loss."""
        return self.weights * (self.loss_of or self.entropy_of)(self.logits)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.inputs, self.logits, self.weights, self.entropy_of))


# Returns the flat gradient to descend. A base calls it at the weights where that is to be taken.
Objective = Callable[[Learner, Selection], Tensor]


def weighted_entropy(learner: Learner, selection: Selection) -> Tensor:
    """The gradient of the mean of β·H, or of the loss that the selection has in place of H."""
    return learner.gradient(selection.losses().mean(), len(selection.inputs))


class SelectiveMethod(EntropyMethod):
    """A method that picks and weights inputs, and hands them to an objective for a gradient.

    Alone it lowers their weighted entropy. As ReTTA's base it is given ReTTA's objective.
    """

    @abstractmethod
    def step(self, inputs: Tensor, objective: Objective = weighted_entropy) -> Tensor:
        """Predict, and adapt along the objective's gradient."""

    def selection(
        self, inputs: Tensor, logits: Tensor, kept: Tensor, weights: Tensor | None = None
    ) -> Selection:
        """The kept part of a batch, for the objective.

        Args:
            inputs, logits: the whole batch, and what `learner.screen` returned for it.
            kept: indices from `learner.select`, at least one.
            weights: one per kept input, 1 by default. No gradient passes through them.
        """
        screened = logits[kept]
        weights = screened.new_ones(len(screened)) if weights is None else weights.detach()
        return Selection(inputs[kept], screened, weights, self.entropy_of, self.learner)
