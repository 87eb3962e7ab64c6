"""Finding the files that a manifest names, also when it was written for another place."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from retta.data.manifests import Manifest
from retta.data.spelling import SPLITS, composed, plain
from retta.errors import InputError, require, some_of
from retta.system.files import is_file

Finder = Callable[[str], Sequence[Path]]  # the files that a written path may stand for


def locate(
    root: Path, manifest: Manifest, images: Callable[[], Iterable[str]], moved: bool = False
) -> dict[str, int]:
    """The size of each listed file, by its path under `root`, in the order listed.

    Args:
        images: all that lie under `root`, asked for only if the paths do not start there.
        moved: whether the paths are expected to begin with wherever their author kept `root`.
    """
    find = next(own for own in _finders(root, manifest, images, moved) if own(manifest.paths[0]))
    listing: dict[str, int] = {}
    for row, written in zip(manifest.rows, manifest.paths, strict=True):
        if len(found := find(written)) != 1:
            raise _not_found(root, manifest.table.place(row.line), written, found)
        name = (
            found[0].relative_to(root) if found[0].is_relative_to(root) else found[0]
        ).as_posix()
        require(
            name not in listing, f"{manifest.table.place(row.line)} repeats '{name}'. Remove it."
        )
        listing[name] = found[0].stat().st_size
    return listing


def _finders(
    root: Path, manifest: Manifest, images: Callable[[], Iterable[str]], moved: bool
) -> Iterator[Finder]:
    """The first path decides which of these serves them all."""

    def as_written(path: str) -> list[Path]:
        return _existing(
            root, [*_within(root, path), path] if moved else [path, *_within(root, path)]
        )

    first = manifest.paths[0]
    yield as_written
    if re.match(r"/|~/|[A-Za-z]:/", first):  # of another computer
        parts = first.split("/")
        for count in range(1, len(parts)):
            yield _replacing("/".join(parts[:count]) + "/", root)
            if SPLITS.intersection(re.split(r"[\W_\d]+", parts[count].lower())):
                break  # train/1.jpg is not val/1.jpg
    yield _by_ending(root, images())
    raise _not_found(root, manifest.table.place(manifest.rows[0].line), first, [])


def _replacing(start: str, root: Path) -> Finder:
    return lambda path: _existing(root, [path.removeprefix(start)])


def _by_ending(root: Path, images: Iterable[str]) -> Finder:
    """Kaggle's tables give a file's name, often with neither its folder nor its suffix."""
    by_name = defaultdict(list)
    for image in images:
        name = composed(image.rpartition("/")[2])
        for key in {name, name.rpartition(".")[0]}:
            by_name[key].append(image)

    def find(path: str) -> list[Path]:
        *folders, name = PurePosixPath(composed(path)).parts or [""]
        ending = "".join(f"/{folder}" for folder in folders)
        alike = (root / image for image in by_name.get(name, ()))
        return [p for p in alike if composed(p.parent.as_posix()).endswith(ending) and is_file(p)]

    return find


def _not_found(root: Path, place: str, written: str, found: Sequence[Path]) -> InputError:
    if found:
        names = [path.relative_to(root).as_posix() for path in found]
        return InputError(
            f"{place} lists '{written}', which may be any of {some_of(names)}. Write whole paths, "
            "or give only their folder as data.root=DIR and the file as data.manifest=FILE."
        )
    return InputError(
        f"{place} lists '{written[:200]}', which is not in {root}. Correct the path, or remove the "
        "line. If the paths start from another folder, give that as data.root=DIR, and the file "
        "as data.manifest=FILE."
    )


def _existing(root: Path, paths: Iterable[str]) -> list[Path]:
    spellings = (s for p in paths for s in (p, composed(p), unicodedata.normalize("NFD", p)))
    found = next(filter(is_file, (root / spelling for spelling in spellings)), None)
    return [found] if found else []


def _within(root: Path, path: str) -> list[str]:
    """What follows each mention of the root's own name in `path`."""
    parts, name = path.split("/"), plain(root.name)
    return ["/".join(parts[n:]) for n in range(1, len(parts)) if plain(parts[n - 1]) == name]
