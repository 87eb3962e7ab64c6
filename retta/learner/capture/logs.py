"""Telling what runs have added to a user's list, dict or set from what the user put there.

Such a container is a log or a cache. Its additions stay, but are no part of what was given.
"""

from collections import deque
from typing import Any, NamedTuple

CONTAINERS = (list, deque, dict, set)
Entries = dict[Any, Any]  # by their key, or by their place


class _Log(NamedTuple):
    container: Any  # kept, so that its id is not used again
    given: Entries
    left: Entries  # by the latest run


_LOGS: dict[int, _Log] = {}  # for the whole process, since a notebook makes many calls


class Logs:
    """Watches each container from the time that it is first asked about."""

    def __init__(self) -> None:
        self._met: dict[int, tuple[Any, Entries]] = {}

    def given(self, container: Any) -> Entries:
        if id(container) not in self._met:
            self._met[id(container)] = container, given_entries(container)
        return self._met[id(container)][1]

    def note_additions(self) -> None:
        """Put down to the runs all that has been added since."""
        for container, given in self._met.values():
            if _added(given, container):
                _LOGS[id(container)] = _Log(container, given, _entries(container))


class SetAside:
    """Takes earlier runs' additions out of a container, until it is asked to put them back."""

    def __init__(self, container: Any) -> None:
        self._container = container
        self._given = given_entries(container)
        self._additions: list[Entries] = []
        self.return_to_given()

    def return_to_given(self) -> None:
        """Set the new additions aside too, and undo any other change."""
        container = self._container
        if len(container) != len(self._given) or not _holds(_entries(container), self._given):
            self._additions.append(_added(self._given, container))
            container.clear()
            _extend(container, self._given)

    def put_back(self) -> None:
        container = self._container
        if any(self._additions):
            for added in self._additions:
                _extend(container, added)
            _LOGS[id(container)] = _Log(container, self._given, _entries(container))


def given_entries(container: Any) -> Entries:
    """Return its entries without the runs' additions. Once the user changes it, all count."""
    now, log = _entries(container), _LOGS.get(id(container))
    if log and len(now) == len(log.left) and _holds(now, log.left):
        return log.given
    _LOGS.pop(id(container), None)
    return now


def as_given(value: Any) -> Any:
    """Return a list without the runs' additions, and any other value as it is."""
    return list(given_entries(value).values()) if isinstance(value, list) else value


def _entries(container: Any) -> Entries:
    if isinstance(container, dict):
        return dict(container.items())
    return dict.fromkeys(container) if isinstance(container, set) else dict(enumerate(container))


def _holds(entries: Entries, part: Entries) -> bool:
    return all(key in entries and entries[key] is value for key, value in part.items())


def _added(given: Entries, container: Any) -> Entries:
    """Return what the container has gained, or nothing if it has changed in another way."""
    now = _entries(container)
    return {key: now[key] for key in now if key not in given} if _holds(now, given) else {}


def _extend(container: Any, entries: Entries) -> None:
    if isinstance(container, dict):
        for key, value in entries.items():
            earlier = container.get(key)
            are_lists = isinstance(earlier, list) and isinstance(value, list)
            container[key] = [*earlier, *value] if are_lists else value  # type: ignore[misc]
    elif isinstance(container, set):
        container.update(entries)
    else:
        container.extend(entries.values())
