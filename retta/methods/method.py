"""What all methods share, and the point at which ReTTA joins the filtering ones."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

from retta.errors import require, require_choice
from retta.learner.learner import Learner
from retta.learner.losses import ENTROPIES, entropy
from retta.learner.norms import from_batch, stored
from retta.learner.passes import Predictor, counting, observed_predictor
from retta.methods.state import Origin, is_built_in, paused


class Method(ABC):
    """Calling a method on a batch returns its logits and adapts the model.

    A method declares its traits, which are all that the runner knows of it. The defaults are safe.

    Attributes:
        version: how often a built-in method's results have changed. Cells of another version are
            not reused.
        uses_lr: false if no learning rate changes its results, so that a sweep runs it once. A
            subclass may take steps of its own, so it does not inherit a false.
        defaults_from: the option of `method=` that gives a subclass its rate and its learner.
        takes_fuse: whether its argument `fuse` is the run's, which changes no result.
        only_statistics: whether it acts on BatchNorm's statistics, and on no parameter.
        without_source: advice for a user who has none of the clean inputs that it needs.
    """

    learner: Learner
    version: ClassVar[int] = 0
    uses_lr: ClassVar[bool] = True
    defaults_from: ClassVar[str] = "tent"
    takes_fuse: ClassVar[bool] = False
    only_statistics: ClassVar[bool] = False
    without_source: ClassVar[str] = ""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.uses_lr = vars(cls).get("uses_lr", True)
        if cls.__call__ is nn.Module.__call__:  # it lists that parent first
            cls.__call__ = Method.__call__  # type: ignore[method-assign]

    @property
    def needs_images(self) -> bool:
        """Whether it moves or perturbs pixels, which embeddings of padded text cannot bear."""
        return False

    @property
    def needs_originals(self) -> bool:
        """Whether `step` takes the uncut images too, as its second argument."""
        return False

    @property
    def is_online(self) -> bool:
        """Whether what it learns from one batch lasts to the next."""
        return not (self.learner.episodic and self.uses_lr)

    def update_period(self, batch_size: int) -> int:
        """Return how many inputs lie between two updates."""
        return batch_size

    def needs_diverse_batches(self, batch_size: int) -> bool:
        """Return whether BatchNorm gets its statistics from each batch of the stream alone."""
        return True

    def unused_settings(self, batch_size: int) -> dict[str, str]:
        """Return the arguments that have no effect as it is set up, each with the reason."""
        return {}

    @classmethod
    def row_title(cls, title: str, arguments: Mapping[str, Any], base_title: str | None) -> str:
        """Return its name in tables, from the title in its file and that of its base, if any."""
        return f"{title} ({base_title})" if base_title else title

    @classmethod
    def neutral_arguments(cls, arguments: Mapping[str, Any]) -> Collection[str]:
        """Return the names of the arguments that change no result, and so are no settings."""
        return ()

    @classmethod
    def source_count(cls, arguments: Mapping[str, Any]) -> int | None:
        """Return the most clean inputs that it reads, when it is built with these arguments.

        With None it gets some if its parameter for them has no default.
        """
        return None

    def check_inputs(self, inputs: Tensor) -> None:
        """Refuse a batch of a kind that it cannot take. The runner asks before any work."""
        if self.needs_images:
            require(
                inputs.ndim == 4,
                f"{type(self).__name__} needs images, and these inputs have the shape "
                f"{list(inputs.shape[1:])}. For text and signals use Tent, EATA or SAR, alone or "
                "as the base of ReTTA.",
            )

    @contextmanager
    def predicting(self, inputs: Tensor) -> Iterator[Predictor]:
        """Yield the model that makes the predictions, and the statistics of its BatchNorm layers.

        A user's method may predict with any copy of the model, which a step on `inputs` shows.
        """
        if is_built_in(self):
            yield self.learner.model, from_batch
        else:
            with observed_predictor(self.learner, partial(self._dry_step, inputs)) as predictor:
                yield predictor

    def __call__(self, inputs: Tensor, *more: Any, **named: Any) -> Tensor:
        """Predict and adapt. Any further arguments go to `step`."""
        learner = self.learner
        require(
            isinstance(learner, Learner),
            "A method takes a learner, not a model, as in retta.Tent(retta.Learner(model)).",
        )
        self.check_inputs(inputs)
        if learner.is_stepping:  # one method calls another
            with torch.enable_grad():
                return self.step(inputs, *more, **named).detach()
        with ExitStack() as around:
            if learner.episodic and self.uses_lr:
                around.callback(Origin(self).restore)
            around.enter_context(learner.stepping())
            if not is_built_in(self):
                around.enter_context(learner.seeded("step"))
                around.enter_context(counting(learner))
            usable = inputs.clone() if inputs.is_inference() else inputs.detach()
            return self._repeated(usable, more, named)

    @abstractmethod
    def step(self, inputs: Tensor) -> Tensor:
        """Predict and adapt."""

    def _repeated(self, inputs: Tensor, more: Sequence[Any], named: Mapping[str, Any]) -> Tensor:
        """Take the learner's steps for one batch, and return the logits of the last."""
        steps = self.learner.steps if self.uses_lr else 1
        if steps > 1:
            more = [list(each) if isinstance(each, Iterator) else each for each in more]
        for repetition in range(steps):
            self.learner.repetition = repetition
            logits = self.step(inputs, *more, **named)
            require(
                isinstance(logits, Tensor),
                f"{type(self).__name__}.step must return the logits, not {type(logits).__name__}.",
            )
        return logits.detach()

    def _dry_step(self, inputs: Tensor) -> Tensor:
        with paused(self):
            return self(inputs)


def traits_for(make: Any) -> type[Method]:
    """Return the class that declares the traits of what `make` builds. A function has none."""
    while isinstance(make, partial):
        make = make.func
    return make if inspect.isclass(make) and issubclass(make, Method) else Method


class OnStoredStatistics(Method):
    """A method whose BatchNorm layers predict with the statistics from training."""

    def needs_diverse_batches(self, batch_size: int) -> bool:
        return False

    @contextmanager
    def predicting(self, inputs: Tensor) -> Iterator[Predictor]:
        yield self.learner.model, stored


@dataclass(frozen=True)
class OnBase(Method):
    """A method that builds on another, and has that base's learner and traits."""

    base: Method

    def __post_init__(self) -> None:
        name = type(self).__name__
        require(
            isinstance(self.base, Method), f"{name} builds on a method, as in {name}(ETA(learner))."
        )

    def require_selective_base(self) -> None:
        """Refuse a base whose `step` takes no objective."""
        require(
            isinstance(self.base, Method) and _takes_objective(self.base),
            f"{type(self).__name__}'s base must be Tent, EATA, SAR, DeYO, ROID or another method "
            f"whose step takes an objective, not a {type(self.base).__name__}. To write one, "
            "subclass retta.kit.SelectiveMethod, define step(self, inputs, "
            "objective=weighted_entropy), and descend objective(learner, self.selection(inputs, "
            "logits, kept)).",
        )

    def step_base(self, inputs: Tensor, objective: "Objective") -> Tensor:
        """Let the base take its step along this objective's gradient."""
        return cast(SelectiveMethod, self.base).step(inputs, objective=objective)

    @property
    def learner(self) -> Learner:  # type: ignore[override]
        return self.base.learner

    @property
    def needs_images(self) -> bool:
        return self.base.needs_images

    @property
    def needs_originals(self) -> bool:
        return self.base.needs_originals

    @property
    def is_online(self) -> bool:
        return self.base.is_online

    def update_period(self, batch_size: int) -> int:
        return self.base.update_period(batch_size)

    def needs_diverse_batches(self, batch_size: int) -> bool:
        return self.base.needs_diverse_batches(batch_size)

    def check_inputs(self, inputs: Tensor) -> None:
        self.base.check_inputs(inputs)

    def predicting(self, inputs: Tensor) -> Any:
        return self.base.predicting(inputs)


def _takes_objective(method: Method) -> bool:
    try:
        inspect.signature(method.step).bind("inputs", objective=None)
    except TypeError:
        return False
    return True


@dataclass(frozen=True)
class EntropyMethod(Method):
    """A method that lowers an entropy H, which is "shannon" or "come" wherever it appears."""

    learner: Learner
    entropy: str = field(default="shannon", kw_only=True)

    def __post_init__(self) -> None:
        require_choice("entropy", self.entropy, ENTROPIES)

    @classmethod
    def row_title(cls, title: str, arguments: Mapping[str, Any], base_title: str | None) -> str:
        return f"{title} + COME" if arguments.get("entropy") == "come" else title

    @property
    def entropy_of(self) -> Callable[[Tensor], Tensor]:
        return ENTROPIES[self.entropy]


@dataclass(frozen=True)
class Selection:
    """The inputs that a method trusts, their logits from `learner.screen`, and their weights β.

    `SelectiveMethod.selection` builds one. A method that lowers something else than H gives that
    as `loss_of`, from the logits of all these inputs to a loss for each.
    """

    inputs: Tensor
    screened: Tensor
    weights: Tensor
    entropy_of: Callable[[Tensor], Tensor] = entropy
    learner: Learner | None = None  # needed unless `screened` has its graph
    loss_of: Callable[[Tensor], Tensor] | None = None
    among: tuple[Tensor, Tensor] | None = None  # the inputs and logits that it was chosen from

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
        """The logits with their graph. An objective that never asks does not pay for the pass."""
        if self.learner is None:
            return self.screened
        return self.learner.with_graph(self.inputs, self.screened)

    def losses(self) -> Tensor:
        """Return β·H, or β times the method's own loss."""
        return self.weights * (self.loss_of or self.entropy_of)(self.logits)


# Returns the flat gradient to descend. A base calls it at the weights where that is to be taken.
Objective = Callable[[Learner, Selection], Tensor]


def weighted_entropy(learner: Learner, selection: Selection) -> Tensor:
    """Return the gradient of the mean of β·H, or of the selection's loss in place of H."""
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
        """Return the kept part of a batch, for the objective.

        Args:
            inputs, logits: the whole batch, and what `learner.screen` returned for it.
            kept: indices from `learner.select`, at least one.
            weights: one per kept input, 1 by default. No gradient passes through them.
        """
        screened = logits[kept]
        weights = screened.new_ones(len(screened)) if weights is None else weights.detach()
        return Selection(
            inputs[kept], screened, weights, self.entropy_of, self.learner, among=(inputs, logits)
        )
