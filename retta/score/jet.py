"""A tensor that carries its first two derivatives along a curve through an unmodified model.

A `Jet` looks like its value to the model. Each torch operation on it is looked up in `RULES`;
what the table lacks goes to the slow route in `rules/fallback.py`, or is refused by name.
"""

from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from retta.errors import InputError
from retta.score.overrides import body_of
from retta.score.series import Series

# A rule takes the operation and its arguments. It returns NotImplemented for cases it leaves
# to the rule filed under ANY_OTHER.
Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}
ANY_OTHER = "*"

_SEQUENCES = (tuple, list)
_OPERATORS = {"__iadd__": "add_", "__isub__": "sub_", "__imul__": "mul_", "__idiv__": "div_"}


class UnsupportedOperation(InputError):
    """The model does something whose exact derivatives the jets cannot give."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(
            f"Score matching cannot differentiate '{name}' exactly: {reason}. Write that part of "
            "the model with plain tensor operations, or switch score matching off (ssm=false)."
        )


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


class Jet(Tensor):
    """The Taylor series x₀ + x₁t + x₂t² of a tensor; x₂ may be None, for zero."""

    streams: Series
    recorded: bool  # whether autograd was on when this jet was made
    views: list[bool]  # shared by all views of one tensor; gains an item at each in-place write
    writes_seen: int

    @staticmethod
    def __new__(cls: type["Jet"], streams: Series) -> "Jet":
        value = streams[0]
        # A tensor without storage: code that bypasses the rules cannot read it and go on wrongly.
        jet = Tensor._make_wrapper_subclass(
            cls, value.shape, value.stride(), dtype=value.dtype, device=value.device
        )
        jet.streams, jet.recorded = tuple(streams), torch.is_grad_enabled()
        jet.views, jet.writes_seen = [], 0
        return jet

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        return self.streams[0].shape  # asked so often that the way through the override would show

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Jet{self.streams}"

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func is Tensor.unflatten:  # a Python wrapper whose inner call would land here again
            func = torch.unflatten
        if isinstance(func, FunctionType):  # written in Python: meet the operations it is made of
            return body_of(func)(*args, **kwargs)
        name = _OPERATORS.get(func.__name__, func.__name__)
        if name == "__get__":
            name = func.__self__.__name__
            if name not in RULES:
                return func(args[0].streams[0])
        for first in ("input", "tensors"):
            if first in kwargs:
                args = (kwargs.pop(first), *args)
        if name in ("size", "dim", "numel", "is_floating_point"):
            return func(args[0].streams[0], *args[1:], **kwargs)
        if "out" in kwargs and kwargs.pop("out") is not None:
            raise UnsupportedOperation(name, "it is called with out=")
        if name.endswith("_") and not name.endswith("__"):
            return _apply_in_place(name, args, kwargs)
        return _apply(name, func, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        raise UnsupportedOperation(str(func), "it is called from TorchScript or compiled code")


def streams(x: Any) -> Series:
    """Return the series of a jet, or of a constant."""
    return x.streams if isinstance(x, Jet) else (x, None, None)


def values(tree: Any) -> Any:
    return tree_map_only(Jet, lambda jet: jet.streams[0], tree)


def jets_in(arguments: Iterable[Any]) -> list[Jet]:
    """Find the jets among an operation's arguments, singly or in sequences."""
    found = []
    for argument in arguments:
        if type(argument) is Jet:
            found.append(argument)
        elif isinstance(argument, _SEQUENCES):
            found += jets_in(argument)
    return found


def _apply(name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    inputs = jets_in((*args, *kwargs.values()))
    for jet in inputs:
        if jet.writes_seen != len(jet.views):
            raise UnsupportedOperation(name, "its input was changed in place through another view")
    result = RULES[name](func, *args, **kwargs) if name in RULES else NotImplemented
    if result is NotImplemented:
        result = RULES[ANY_OTHER](func, *args, **kwargs)
    for output in jets_in((result,)):
        for jet in inputs:
            if jet.recorded and not torch.is_grad_enabled():
                raise UnsupportedOperation(name, "it runs under no_grad or in an autograd.Function")
            if output.streams[0].untyped_storage() is jet.streams[0].untyped_storage():
                output.views, output.writes_seen = jet.views, jet.writes_seen
    return result


def _apply_in_place(name: str, args: Any, kwargs: dict[str, Any]) -> Jet:
    """Compute out of place and let the jet take the result. Its other views go stale."""
    target, pure = args[0], name[:-1]
    homes = (Tensor, torch._C._nn, torch)
    func = next((getattr(home, pure) for home in homes if hasattr(home, pure)), None)
    if not isinstance(target, Jet) or func is None:
        raise UnsupportedOperation(name, "it overwrites a tensor in a way that has no rule")
    result = _apply(pure, func, args, kwargs)
    if not isinstance(result, Jet) or result.streams[0].shape != target.streams[0].shape:
        raise UnsupportedOperation(name, "it changes the shape or kind of a tensor in place")
    target.streams = result.streams
    target.views.append(True)
    target.writes_seen += 1
    return target
