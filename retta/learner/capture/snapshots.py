"""Finding all that some objects hold, and returning it to how it once was."""

import hashlib
import inspect
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from retta.errors import InputError
from retta.learner.capture.contents import PLAIN, Raw, kind_of, objects_in, write_all

Named = tuple[str, Any]  # an object, and a name for it in messages


class Unsaveable(InputError):
    """Some state cannot be surely saved or restored. The message says which."""


class Constant:
    """The base of objects that hold none of a method's state, and are not looked into."""


class Hidden(NamedTuple):
    """Stands for the contents of an object that cannot be looked into."""

    digest: str | None  # of its pickle, which is never stored or loaded; None if it has none


def contents_of(thing: object) -> Any:
    if isinstance(thing, Constant):
        return ()
    if kind := kind_of(thing):
        return kind.read(thing)
    try:
        return Hidden(hashlib.sha256(pickle.dumps(thing)).hexdigest())
    except Exception:  # an object's own code decides how it fails
        return Hidden(None)


def walk(
    roots: Mapping[str, Any],
    apart: Iterable[object],
    beside: Callable[[Any], Iterable[Named]] = lambda _: (),
    enters: Callable[[Any], bool] = lambda _: True,
) -> Iterator[tuple[str, Any, Any]]:
    """Yield each object that the roots lead to, with its name and its contents.

    Objects that were built alike come in the same order. The walk stops at those that are `apart`,
    and at those that it does not `enter`. `beside` gives the places to go on to beside an object's
    contents.
    """
    seen = {id(thing): thing for thing in apart}
    for root in roots.items():
        queue = [root]
        for name, thing in queue:
            if id(thing) in seen or not enters(thing):
                continue
            seen[id(thing)] = thing
            contents = contents_of(thing)
            yield name, thing, contents
            queue += [(inner_name(name, label), part) for label, part in objects_in(contents)]
            queue += beside(thing)


def inner_name(name: str, label: str) -> str:
    is_plumbing = label in ("", "_modules", "_parameters", "_buffers")
    return name if is_plumbing else f"{name}.{label}"


def described(name: str, thing: object) -> str:
    return f"{name} (of type {type(thing).__name__})"


class Snapshot(Constant):
    """A copy of all that some objects hold, to which they can return."""

    def __init__(self, walked: Iterable[tuple[str, Any, Any]]) -> None:
        self._held = [(name, thing, _copied(held)) for name, thing, held in walked]

    def restore(self, must_be_whole: bool = True) -> None:
        changed = []
        for name, thing, then in self._held:
            if _is_same(contents_of(thing), then) and not inspect.isgenerator(thing):
                continue
            if not isinstance(then, Hidden):
                changed.append((thing, then))
            elif must_be_whole:
                raise Unsaveable(
                    f"A step of this method cannot be undone, as {described(name, thing)} hides "
                    "its state. Keep that state in tensors, numbers, lists or dicts."
                )
        write_all(changed)


def _copied(contents: Any) -> Any:
    if isinstance(contents, Raw):
        return Raw(contents.data.to("cpu", copy=True))
    if type(contents) is tuple and any(isinstance(part, Raw) for part in contents):
        return tuple(map(_copied, contents))
    return contents


def _is_same(now: Any, then: Any) -> bool:
    """Compare values by equality, and objects by identity."""
    if now is then:
        return True
    if type(now) is not type(then):
        return False
    if isinstance(now, Raw):
        return now.data.cpu().equal(then.data)
    if isinstance(now, tuple):
        return len(now) == len(then) and all(map(_is_same, now, then))
    return isinstance(now, PLAIN) and bool(now == then)
