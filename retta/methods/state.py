"""All the state of a method: saving it, and returning to it.

A built-in method keeps all of it in its learner. Any other may keep modules, optimizers and
counters on itself, and change the model in any way, so every object that it leads to counts.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import fields, is_dataclass
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn
from torch.optim import Optimizer

from retta.errors import some_of
from retta.learner.capture.changes import Baseline
from retta.learner.capture.contents import Slot, closure_of, kind_of
from retta.learner.capture.shared import SharedState
from retta.learner.capture.shared import outside_kept as outside_kept
from retta.learner.capture.snapshots import Snapshot, walk
from retta.learner.capture.snapshots import Unsaveable as Unsaveable
from retta.learner.learner import Learner
from retta.learner.passes import is_copy

if TYPE_CHECKING:
    from retta.methods.method import Method

_OF_ANY_MODULE = vars(nn.Module()).keys()


def is_built_in(part: Any) -> bool:
    """Return whether a method, with its base and the functions that it is given, is all ours."""
    if not str(getattr(part, "__module__", "")).startswith("retta."):
        return False
    if isinstance(part, type | FunctionType):
        return True
    if not is_dataclass(part):
        return False
    given = (getattr(part, each.name) for each in fields(part) if each.init)
    return all(is_built_in(each) for each in given if callable(each))


class MethodState:
    """Saves a method's state as plain tensors. Make it right after the method."""

    def __init__(self, method: "Method") -> None:
        self._method, self._learner = method, method.learner
        self._own: Baseline | None = None
        self._shared: SharedState | None = None
        if not is_built_in(method):
            roots = _roots(method, (*Learner.LEARNED, *Learner.PLACE))
            self._own = Baseline(roots, [self._learner])
            self._shared = SharedState([self._learner, *(thing for _, thing in self._own.named)])

    def live(self) -> dict[str, Tensor]:
        """Return the state without copying it, so that it holds only until the next step.

        Raises:
            Unsaveable: if that might not be all of it.
        """
        if self._own is None:
            return self._learner.live_state()
        if leaks := self.leaks():
            raise Unsaveable(f"it has changed {some_of(leaks)}, which lies outside the method")
        return self._own.changes(self._learner.device)

    def load(self, state: Mapping[str, Tensor]) -> None:
        """Give that state to a method that has taken no step.

        Raises:
            Unsaveable: if it does not fit. The method must then be built again.
        """
        if self._own is None:
            self._learner.load_state_dict(state)
        else:
            self._own.apply(state, self._learner.device)

    def leaks(self) -> list[str]:
        """Name the globals and class attributes that have changed. No reset reaches those."""
        return self._shared.changed() if self._shared else []

    def paused(self) -> AbstractContextManager[None]:
        return paused(self._method)


class Origin:
    """A method before its first step, to which it can return without losing its place."""

    def __init__(self, method: "Method") -> None:
        self._learner = method.learner
        self._snapshot = None if is_built_in(method) else _snapshot(method, Learner.LEARNED)

    def restore(self) -> None:
        if self._snapshot:
            self._snapshot.restore()
        else:
            self._learner.forget()


@contextmanager
def paused(method: "Method") -> Iterator[None]:
    """Let the steps within the block predict as usual, and leave nothing behind."""
    learner = method.learner
    if is_built_in(method):
        with learner.paused():
            yield
        return
    snapshot = _snapshot(method, (*Learner.LEARNED, *Learner.PLACE, "notes", "is_paused"))
    learner.is_paused = True
    try:
        yield
    finally:
        snapshot.restore()


def added_tensors(method: "Method") -> dict[str, Tensor]:
    """Return what the method has added to the learner, and the tensors that it keeps on itself.

    Left out are copies of the model, an optimizer's state, and data in lists.
    """
    learner = method.learner
    tensors = learner.added()
    if is_built_in(method):
        return tensors
    modules = [learner.model, *learner.modules.values()]
    known = [learner, learner.network, method, *learner.parameters.values()]
    known += [t for each in modules for t in (*each.modules(), *each.parameters(), *each.buffers())]
    seen = {id(thing): thing for thing in known}
    queue = list(_parts_of(method))
    for name, thing in queue:
        if id(thing) in seen or (isinstance(thing, nn.Module) and is_copy(thing, learner.model)):
            continue
        seen[id(thing)] = thing
        if isinstance(thing, Tensor):
            tensors.setdefault(name, thing.detach())
        else:
            queue += [(f"{name}.{label}", part) for label, part in _parts_of(thing)]
    return tensors


def _parts_of(thing: Any) -> Iterator[tuple[str, Any]]:
    parts: Mapping[Any, Any] = {}
    if isinstance(thing, list | tuple):
        parts = {i: part for i, part in enumerate(thing) if getattr(part, "requires_grad", True)}
    elif isinstance(thing, dict):
        parts = thing
    elif isinstance(thing, Optimizer):  # as lists in dicts, so a shorter name is found first
        parts = {"param_groups": thing.param_groups}
    elif isinstance(thing, FunctionType):
        parts = closure_of(thing)
    elif isinstance(thing, nn.Module):
        own = {key: part for key, part in vars(thing).items() if key not in _OF_ANY_MODULE}
        parts = thing._parameters | thing._buffers | thing._modules | own
    elif kind_of(thing) and not isinstance(thing, type | ModuleType):
        parts = getattr(thing, "__dict__", {})
    yield from ((str(key), part) for key, part in parts.items() if isinstance(key, str | int))


def _snapshot(method: "Method", attributes: tuple[str, ...]) -> Snapshot:
    return Snapshot(walk(_roots(method, attributes), [method.learner]))


def _roots(method: "Method", attributes: tuple[str, ...]) -> dict[str, Any]:
    """Return the method, after these attributes of its learner."""
    slots = {f"learner.{name}": Slot(vars(method.learner), name) for name in attributes}
    return slots | {"self": method}
