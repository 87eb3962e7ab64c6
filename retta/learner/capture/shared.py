"""State that outlives a method: the globals and class attributes of a user's code."""

import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from retta.learner.capture.changes import Baseline
from retta.learner.capture.contents import Slot
from retta.learner.capture.snapshots import Named, Snapshot, walk

_LEARNING = (nn.Module, Optimizer, LRScheduler, Tensor, np.ndarray, torch.Generator)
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
def outside_kept(makers: Sequence[object]) -> Iterator[None]:
    """After the block, restore the modules, optimizers and tensors that a method's makers lead to.

    Such are an adapter among their arguments, or in a closure or a global. Plain lists and numbers
    there are left alone, as they may be the user's log.
    """
    found = walk({"method": list(makers)}, (), _Reach())
    learning = [thing for _, thing, _ in found if isinstance(thing, _LEARNING)]
    snapshot = Snapshot({"method": learning}, ())
    try:
        yield
    finally:
        snapshot.restore(must_be_whole=False)


class _Reach:
    """Gives the globals that a user's function names, and the attributes of a user's class."""

    def __init__(self) -> None:
        self._classes: set[type] = set()

    def __call__(self, thing: object) -> Iterator[Named]:
        if isinstance(thing, FunctionType) and _is_users(thing.__globals__):
            module = thing.__globals__.get("__name__")
            for name in _names_in(thing.__code__):
                yield f"{module}.{name}", Slot(thing.__globals__, name)
        if isinstance(thing, classmethod | staticmethod):
            yield thing.__func__.__qualname__, thing.__func__
        for cls in (thing if isinstance(thing, type) else type(thing)).__mro__:
            if cls not in self._classes:
                self._classes.add(cls)
                if _is_users(getattr(sys.modules.get(cls.__module__), "__dict__", {})):
                    namespace: Any = vars(cls)
                    yield from (
                        (f"{cls.__name__}.{key}", Slot(namespace, key)) for key in namespace
                    )


def _is_users(module: Mapping[str, Any]) -> bool:
    """Return whether these are the globals of a module that is neither installed nor ours."""
    package = str(module.get("__name__")).partition(".")[0]
    if package == "retta" or package in sys.stdlib_module_names:
        return False
    return not str(module.get("__file__")).startswith(_INSTALLED)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
