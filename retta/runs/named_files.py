"""The files that settings name, which count by their contents."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import NamedTuple

from retta.data.samples import evenly_spaced
from retta.system.files import is_file
from retta.system.hashing import digest

_MOST_NAMES = 100  # a longer list is data, and no setting


def names_in(value: object) -> Iterator[str]:
    """Yield each text and path in a setting, alone or within lists and dicts."""
    if isinstance(value, str | PurePath):
        yield str(value)
    elif isinstance(value, Mapping | list | tuple) and len(value) <= _MOST_NAMES:
        for item in value.values() if isinstance(value, Mapping) else value:
            if item is not value:
                yield from names_in(item)


def paths_in(value: object, exists: Callable[[str], bool] = os.path.isfile) -> list[Path]:
    """Return the files that a setting names."""
    names = map(os.path.expanduser, names_in(value))
    return [Path(name).absolute() for name in names if exists(name)]


class Reading(NamedTuple):
    """What a file or folder held when it was read."""

    contents: str | None  # a digest
    written: tuple[int, int] | None  # a file's size and time

    @classmethod
    def of(cls, path: Path) -> "Reading":
        written = _written(path)
        return cls(_contents_digest(path), written)

    def holds_for(self, path: Path) -> bool:
        """Return whether it still holds that. A file that nobody has written is not read again."""
        is_untouched = self.written is not None and self.written == _written(path)
        return is_untouched or self.contents == _contents_digest(path)


def _written(path: Path) -> tuple[int, int] | None:
    facts = path.stat() if is_file(path) else None
    return facts and (facts.st_size, facts.st_mtime_ns)


def _contents_digest(path: Path) -> str | None:
    """Return a digest of a file, or None if it cannot be read.

    A folder counts as a data set does: by every name and size, and a few hundred files' contents.
    """
    try:
        if not path.is_dir():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        files = sorted(each for each in path.rglob("*") if each.is_file())
        listing = [(each.relative_to(path).as_posix(), each.stat().st_size) for each in files]
    except OSError:
        return None
    return digest([listing, [_contents_digest(files[i]) for i in evenly_spaced(len(files))]])
