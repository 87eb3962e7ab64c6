"""State that outlives a method: its arguments, and the globals and class attributes of its code."""

import sys
import sysconfig
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from retta.learner.capture.changes import Baseline
from retta.learner.capture.contents import Slot
from retta.learner.capture.logs import CONTAINERS, SetAside
from retta.learner.capture.snapshots import Named, Snapshot, walk

_LEARNING = (nn.Module, Optimizer, LRScheduler, Tensor, np.ndarray, torch.Generator)
_LEADING_ON = (partial, FunctionType, MethodType, classmethod, staticmethod, CellType, Slot, type)
_INSTALLED = tuple(sysconfig.get_path(part) for part in ("stdlib", "purelib", "platlib"))


class SharedState:
    """Watches what the classes and functions of some objects hold or name, beside the objects."""

    def __init__(self, things: Sequence[object]) -> None:
        shared_by = _Reach()
        roots = dict(named for thing in things for named in shared_by(thing))
        self._baseline = Baseline(roots, things, shared_by)

    def changed(self) -> list[str]:
        return list(dict.fromkeys(self._baseline.changed_names()))


@contextmanager
def outside_kept(makers: Sequence[object]) -> Iterator[Callable[[], None]]:
    """Let the block see what a method's makers lead to as it was given, and restore that after it.

    That is every module, optimizer and tensor, and the arguments: the plain values that are bound
    to the makers, closed over, or named in a notebook. What the block only adds to a list or dict
    may be the user's log, so it is kept for them. Yield a function that restores, for a new build.
    """
    roots = {"method": list(makers)}
    learning = [thing for _, thing, _ in walk(roots, (), _Reach()) if isinstance(thing, _LEARNING)]
    arguments = list(walk(roots, (), _Reach(_is_main), _may_hold_arguments))
    others = [thing for _, thing, _ in arguments if _is_other_mapping(thing)]
    objects = [each for each in arguments if _is_plain_object(each[1])]
    snapshot = Snapshot([*walk({"method": [*learning, *others]}, ()), *objects])
    containers = [SetAside(thing) for _, thing, _ in arguments if isinstance(thing, CONTAINERS)]

    def restore() -> None:
        for container in containers:
            container.return_to_given()
        snapshot.restore(must_be_whole=False)

    try:
        yield restore
    finally:
        restore()
        for container in containers:
            container.put_back()


def _may_hold_arguments(thing: object) -> bool:
    """Return false for a library's object, such as a progress bar, which is best left alone."""
    return isinstance(thing, (*CONTAINERS, Mapping, *_LEADING_ON)) or _is_plain_object(thing)


def _is_other_mapping(thing: object) -> bool:
    """Return whether it is a library's dict of settings, such as OmegaConf's."""
    return isinstance(thing, Mapping) and not isinstance(thing, dict)


def _is_plain_object(thing: object) -> bool:
    if isinstance(thing, (*_LEARNING, *CONTAINERS, type)):
        return False
    return isinstance(thing, Namespace | SimpleNamespace) or _is_users(_globals_of(type(thing)))


def _is_users(module: Mapping[str, Any]) -> bool:
    """Return whether these are the globals of a module that is neither installed nor ours."""
    package = str(module.get("__name__")).partition(".")[0]
    if package == "retta" or package in sys.stdlib_module_names:
        return False
    return not str(module.get("__file__")).startswith(_INSTALLED)


def _is_main(module: Mapping[str, Any]) -> bool:
    return module.get("__name__") == "__main__"


def _globals_of(cls: type) -> Mapping[str, Any]:
    return getattr(sys.modules.get(cls.__module__), "__dict__", {})


class _Reach:
    """Gives the attributes of a user's class, and the globals that a function names."""

    def __init__(self, of_module: Callable[[Mapping[str, Any]], bool] = _is_users) -> None:
        self._of_module = of_module
        self._classes: set[type] = set()

    def __call__(self, thing: object) -> Iterator[Named]:
        if isinstance(thing, FunctionType) and self._of_module(thing.__globals__):
            module = thing.__globals__.get("__name__")
            for name in _names_in(thing.__code__):
                yield f"{module}.{name}", Slot(thing.__globals__, name)
        if isinstance(thing, classmethod | staticmethod):
            yield thing.__func__.__qualname__, thing.__func__
        for cls in (thing if isinstance(thing, type) else type(thing)).__mro__:
            if cls not in self._classes:
                self._classes.add(cls)
                if _is_users(_globals_of(cls)):
                    namespace: Any = vars(cls)
                    yield from (
                        (f"{cls.__name__}.{key}", Slot(namespace, key)) for key in namespace
                    )


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
