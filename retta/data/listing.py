"""What a sweep reads from disk before its first image: folders, lists and digests, each once."""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from retta.data.formats import format_of, wrong_format
from retta.data.images import SIDES_SAMPLED, has_image_suffix, is_turned, starts_like_an_image
from retta.data.labels.class_list import read_class_table
from retta.data.labels.locations import locate
from retta.data.labels.manifest import Manifest, parse, read_table
from retta.data.tables import TextTable
from retta.errors import InputError, first_line, require
from retta.system.files import is_file, read_json, write_json
from retta.system.hashing import digest

T = TypeVar("T")
Listing = Mapping[str, int]  # the size of each file, by its path under the folder
_JUNK = {"__MACOSX", "@eaDir", "lost+found", "__pycache__", "$RECYCLE.BIN", "#recycle"}
_JUNK |= {"System Volume Information"}


class FileLists:
    """The memory of one sweep. Its first process saves what it found, and the jobs read that."""

    def __init__(self, saved: Path | None = None) -> None:
        self._saved = saved
        self._shared: dict[str, Any] = {}  # by the name of the file that each is saved in
        self._known: dict[Hashable, Any] = {}

    def images(self, folder: Path) -> Listing:
        """List every image under `folder`, sorted."""
        return self.shared(str(folder.resolve()), lambda: _scan(folder))

    def listed(self, root: Path, manifest: Manifest, moved: bool = False) -> Listing:
        """List the images under `root` that a manifest names, in its order. See `locate`."""
        identity = [str(root.resolve()), moved, manifest.paths]
        everything = (name for name, _ in _walk(root))  # walked only if the paths need it
        with _reading(root):
            return self.shared(identity, lambda: locate(root, manifest, everything, moved))

    def manifest(
        self, path: Path, root: Path | None = None, split: str | int | None = None
    ) -> Manifest:
        """Read a manifest whose paths start from `root`, by default its own folder."""
        table = self.once(("table", path), lambda: read_table(path))
        return self.once((path, root, split), lambda: parse(table, root or path.parent, split))

    def class_table(self, path: Path) -> TextTable:
        return self.once(("classes", path), lambda: read_class_table(path))

    def has_turned(self, root: Path, names: Sequence[str]) -> bool:
        """Tell whether any of the images is upright only by its EXIF tag."""
        identity = ["turned", str(root.resolve()), names]
        return self.shared(identity, lambda: any(is_turned(root / name) for name in names))

    def shared(self, identity: object, find: Callable[[], T]) -> T:
        """Return what `find` gives, which must be JSON, and keep it for the sweep's jobs."""
        file = f"files-{digest(identity)[:16]}.json"
        if file not in self._shared:
            saved = read_json(self._saved / file) if self._saved else None
            self._shared[file] = find() if saved is None else saved
        return self._shared[file]

    def save(self, destination: Path) -> None:
        for file, value in self._shared.items():
            write_json(destination / file, value, indent=None)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]


def subfolders(folder: Path) -> list[str]:
    with _reading(folder):
        return [entry.name for entry in _visible(folder) if entry.is_dir()]


def first_folder(root: Path, names: Sequence[str]) -> Path:
    """Return the first of these folders that `root` holds, or else `root` itself."""
    return next(filter(Path.is_dir, (root / name for name in names)), root)


def first_images(folder: Path, most: int = SIDES_SAMPLED) -> list[Path]:
    """Find a few images without listing the rest."""
    with _reading(folder):
        return [folder / name for name, _ in islice(_walk(folder), most)]


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    if is_file(folder):
        raise wrong_format(folder, format_of(folder), "a folder of images")
    require(folder.is_dir(), f"There is no folder {folder}. Check the path.")
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {first_line(error)}.") from error


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    return [e for e in entries if not e.name.startswith(".") and e.name not in _JUNK]


def _scan(folder: Path) -> Listing:
    with _reading(folder):
        if listing := dict(sorted(_walk(folder))):
            return listing
        for path in sorted(islice(folder.rglob("[!.]*"), 100)):
            if found := format_of(path):
                name = path.relative_to(folder)
                raise InputError(
                    f"There are no images in {folder}, but {name} is {found.name}. {found.advice}"
                )
    raise InputError(f"There are no images in {folder}. Check the path, and that it is unpacked.")


def _walk(
    folder: Path, prefix: str = "", ancestors: frozenset[Path] = frozenset()
) -> Iterator[tuple[str, int]]:
    if (real := folder.resolve()) in ancestors:  # a link back up the tree
        return
    for entry in _visible(folder):
        if entry.is_dir():
            yield from _walk(Path(entry), f"{prefix}{entry.name}/", ancestors | {real})
        elif has_image_suffix(entry.name) or starts_like_an_image(Path(entry)):
            # A dangling link stays in the list, to be reported by name like any damaged image.
            yield prefix + entry.name, entry.stat().st_size if entry.is_file() else 0
