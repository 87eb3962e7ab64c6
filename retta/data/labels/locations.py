"""Finding the files that a manifest names, also when it was written for another place."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from retta.data.formats import WRITE_A_MANIFEST
from retta.data.labels.manifest import Manifest
from retta.data.spelling import alphanumeric, is_id, nfc, split_in
from retta.errors import InputError, some_of
from retta.system.files import is_file

Finder = Callable[[str], Sequence[Path]]  # gives the files that a written path may stand for


def locate(
    root: Path, manifest: Manifest, images: Iterable[str], moved: bool = False
) -> dict[str, int]:
    """Return the size of each listed file, by its path under `root`, in the order listed.

    Args:
        images: all that lie under `root`, and read only if the paths do not start there.
        moved: whether the paths are expected to begin with wherever their author kept `root`.
    """
    paths = manifest.paths
    find = next((rule for rule in _rules(root, paths[0], images, moved) if rule(paths[0])), None)
    listing: dict[str, int] = {}
    for index, written in enumerate(paths):
        found = find(written) if find else []
        if len(found) != 1:
            raise _not_found(root, manifest.place(index), written, found)
        (path,) = found
        name = (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
        if name in listing:
            raise InputError(
                f"{manifest.place(index)} repeats '{name}'. Give it one row and class."
            )
        listing[name] = path.stat().st_size
    return listing


def _rules(root: Path, first: str, images: Iterable[str], moved: bool) -> Iterator[Finder]:
    """Yield the ways to read a path. The first that finds the `first` path serves for all."""

    def as_written(path: str) -> list[Path]:
        within = _after_name_of(root, path)
        return _existing(root, [*within, path] if moved else [path, *within])

    yield as_written
    if re.match(r"/|~/|[A-Za-z]:/", first):  # of another computer
        parts = first.split("/")
        for count in range(1, len(parts)):
            yield _replacing("/".join(parts[:count]) + "/", root)
            if split_in(parts[count]):
                break  # train/1.jpg is not val/1.jpg
    yield _by_ending(root, images)


def _replacing(start: str, root: Path) -> Finder:
    return lambda path: _existing(root, [path.removeprefix(start)])


def _by_ending(root: Path, images: Iterable[str]) -> Finder:
    """Find files by their name, which Kaggle's tables give with neither folder nor suffix."""
    by_name = defaultdict(list)
    for image in images:
        name = nfc(image.rpartition("/")[2])
        for key in {name, name.rpartition(".")[0]}:
            by_name[key].append(image)

    def find(path: str) -> list[Path]:
        *folders, name = PurePosixPath(nfc(path)).parts or [""]
        ending = "".join(f"/{folder}" for folder in folders)
        alike = (root / image for image in by_name.get(name, ()))
        return [p for p in alike if nfc(p.parent.as_posix()).endswith(ending) and is_file(p)]

    return find


def _not_found(root: Path, place: str, written: str, found: Sequence[Path]) -> InputError:
    if found:
        names = [path.relative_to(root).as_posix() for path in found]
        return InputError(
            f"{place} lists '{written}', which may be any of {some_of(names)}. Write whole paths, "
            "or give only their folder as data.root=DIR and the file as data.manifest=FILE."
        )
    if is_id(written):
        return InputError(
            f"{place} starts with '{written}', and no image in {root} has that name. If the file "
            "holds only labels, as those of CUB and ImageNet's devkit do, they must be joined to "
            f"the images' paths. {WRITE_A_MANIFEST}"
        )
    return InputError(
        f"{place} lists '{written[:200]}', which is not in {root}. Correct the path, or remove the "
        "line. If the paths start from another folder, give that as data.root=DIR, and the file "
        "as data.manifest=FILE."
    )


def _existing(root: Path, paths: Iterable[str]) -> list[Path]:
    spellings = (s for path in paths for s in (path, nfc(path), unicodedata.normalize("NFD", path)))
    found = next(filter(is_file, (root / spelling for spelling in spellings)), None)
    return [found] if found else []


def _after_name_of(root: Path, path: str) -> list[str]:
    """Return what follows each mention of the root's name in `path`."""
    parts, name = path.split("/"), alphanumeric(root.name)
    return ["/".join(parts[n:]) for n in range(1, len(parts)) if alphanumeric(parts[n - 1]) == name]
