"""Running a method that was written for another code base, as it is."""

from collections.abc import Callable
from functools import partial
from inspect import Parameter, Signature, signature
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from retta.errors import InputError, require
from retta.learner.capture.snapshots import walk
from retta.learner.learner import Learner
from retta.learner.losses import logits_of
from retta.learner.norms import batch_norms, guard_group_norms
from retta.learner.passes import differ, logits_in
from retta.methods.method import Method
from retta.system.calls import SUPPLIES

# From a model, and any settings, to something that adapts to a batch and returns its logits.
Factory = Callable[..., Callable[[Tensor], Any]]


def wrap(factory: Factory, **arguments: Any) -> Callable[..., Method]:
    """Turn another code base's set-up into a method, as in `evaluate(method=wrap(theirs.setup))`.

    `factory(model, **arguments)` gets the model as it was trained, and returns a callable that
    adapts to a batch and returns its logits. Its parameters are the method's settings.

    >>> import torch, retta
    >>> def setup(model, temperature=1.0):
    ...     return lambda inputs: model(inputs) / temperature
    >>> method = wrap(setup, temperature=2)(retta.Learner(torch.nn.Linear(4, 3), adapt="none"))
    >>> method(torch.randn(8, 4)).shape
    torch.Size([8, 3])
    """
    require(callable(factory), f"wrap takes a function or a class, not {factory!r}.")
    try:
        parameters = list(signature(factory).parameters.values())
    except ValueError:
        raise InputError("The factory has no Python signature. Call it from a function.") from None
    require(parameters, "A wrapped factory takes the model first, as in `def setup(model):`.")
    settings = [
        Parameter(each.name, each.KEYWORD_ONLY, default=arguments.get(each.name, each.default))
        for each in parameters[1:]
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    ]
    require(
        not any(each.name == "learner" and each.default is each.empty for each in settings),
        "A wrapped factory gets the model, and no learner. Give that parameter another name.",
    )
    filled = {"learner", *(arguments.keys() & SUPPLIES)}  # which the runner must not replace
    settings = [each for each in settings if each.name not in filled]
    others = [Parameter(p.name, p.kind) for p in parameters if p.kind is p.VAR_KEYWORD]
    make: Any = partial(Wrapped, factory=factory, **arguments)
    # The runner reads from this which settings and supplies the factory takes.
    learner = Parameter("learner", Parameter.POSITIONAL_ONLY)
    make.__signature__ = Signature([learner, *settings, *others])
    return make


class Wrapped(Method):
    """A method that updates the model itself. Its learner only counts, and lists what adapts.

    A factory that has a parameter `lr` gets the learner's rate, unless an argument gives one.
    """

    defaults_from = "wrap"

    def __init__(self, learner: Learner, /, factory: Factory, **arguments: Any) -> None:
        require(isinstance(learner, Learner), "A method takes a learner, not a model.")
        self.learner, self.factory = learner, factory
        self._takes_rate = "lr" in signature(factory).parameters
        if self._takes_rate:
            arguments.setdefault("lr", learner.lr)
        learner.freeze(learner.parameters)
        _return_to_trained(learner.network)
        self.adapt = factory(learner.network, **arguments)
        require(
            callable(self.adapt),
            "A wrapped factory must return something that adapts to a batch and gives its logits, "
            f"such as tent.Tent(model, optimizer), and this one gave {type(self.adapt).__name__}.",
        )
        self._list_optimized()
        # Without an optimizer, only a change shows which weights adapt.
        self._unlisted = {} if learner.parameters else dict(learner.model.named_parameters())

    def unused_settings(self, batch_size: int) -> dict[str, str]:
        names = ["learner.adapt", "learner.frozen", "learner.optimizer"]
        unused = dict.fromkeys(names, "a wrapped method chooses its own layers and optimizer.")
        if not self._takes_rate:
            unused["lr"] = "the factory has no parameter of that name."
        return unused

    def step(self, inputs: Tensor) -> Tensor:
        learner = self.learner
        before = {name: weight.detach().clone() for name, weight in self._unlisted.items()}
        with learner.autocast():
            output = self.adapt(inputs.contiguous())  # much code calls `view` on it
        if moved := [name for name in before if differ(self._unlisted[name], before[name])]:
            learner.counts["updates"] += 1
            for name in moved:
                learner.follow(name, self._unlisted.pop(name), before[name])
        logits = logits_in(output)
        require(
            logits is not None and logits.ndim == 2 and len(logits) == len(inputs),
            "A wrapped method must return the batch's logits, alone or first in a tuple, with one "
            f"row for each input. This one gave {getattr(logits, 'shape', type(output).__name__)}.",
        )
        return logits_of(logits)

    def _list_optimized(self) -> None:
        """Tell the learner of the parameters of every optimizer that the method holds."""
        learner = self.learner
        names = {parameter: name for name, parameter in learner.model.named_parameters()}
        found = (thing for _, thing, _ in walk({"method": self.adapt}, [learner]))
        groups = (group for o in found if isinstance(o, Optimizer) for group in o.param_groups)
        optimized = dict.fromkeys(p for group in groups for p in group["params"] if p.requires_grad)
        for number, parameter in enumerate(optimized):
            learner.follow(names.get(parameter, f"parameter_{number}"), parameter)


def _return_to_trained(model: nn.Module) -> None:
    """Undo what the learner has prepared, since the factory expects a model as it was loaded."""
    model.eval().requires_grad_(True)
    for layer in batch_norms(model):
        layer.track_running_stats = layer.running_mean is not None
    guard_group_norms(model.modules())
