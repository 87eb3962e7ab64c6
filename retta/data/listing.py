"""What a sweep reads from disk before its first image: folders, lists and digests, each once."""

import hashlib
import os
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from retta.data.class_lists import ClassList, class_list, read_class_table
from retta.data.classes import with_wordnet_ids
from retta.data.images import Crop, has_image_suffix, read_image, starts_like_an_image
from retta.data.labelling import Labelled
from retta.data.layouts import find_layout
from retta.data.locations import locate
from retta.data.manifests import Labels, Manifest, parse, read_table
from retta.data.samples import Samples, spread
from retta.data.tables import Table
from retta.errors import InputError, first_line, require
from retta.system.files import is_file, read_json, write_json
from retta.system.hashing import digest

T = TypeVar("T")
Listing = Mapping[str, int]  # the size of each file, by its path under the folder
_FEW = 15
_JUNK = {"__MACOSX", "@eaDir", "lost+found", "__pycache__", "$RECYCLE.BIN", "#recycle"}
_JUNK |= {"System Volume Information"}


class FileLists:
    """The memory of one sweep. Its first process saves the listings, and the jobs read those."""

    def __init__(self, saved: Path | None = None) -> None:
        self._saved = saved
        self._listings: dict[str, Listing] = {}  # by the name of the file that each is saved in
        self._known: dict[Hashable, Any] = {}

    def images(self, folder: Path) -> Listing:
        """Every image under `folder`, sorted."""
        return self._listing(str(folder.resolve()), lambda: _scan(folder))

    def listed(self, root: Path, path: Path, moved: bool = False) -> Listing:
        """The images under `root` that a manifest names, in its order. See `locate`."""

        def everything() -> Listing:
            with _reading(root):
                return dict(_walk(root, "", frozenset()))

        def find() -> Listing:
            manifest = self.manifest(path, root)
            identity = [str(root.resolve()), moved, manifest.paths]
            return self._listing(identity, lambda: locate(root, manifest, everything, moved))

        return self._once(("listed", root, path, moved), find)

    def manifest(self, path: Path, root: Path | None = None) -> Manifest:
        """As `read_manifest`. One list may serve many roots, as ImageNet-C's does."""
        table = self._once(("table", path), lambda: read_table(path))
        under = root or path.parent
        layout = self._once(("layout", path, under), lambda: find_layout(table, under))
        return self._once(("manifest", path, layout), lambda: parse(table, layout))

    def labels(self, path: Path, root: Path, column: str | int | None) -> Labels:
        manifest = self.manifest(path, root)
        return self._once(
            ("labels", path, manifest.layout, column), lambda: manifest.labels(column)
        )

    def class_table(self, path: Path) -> Table:
        return self._once(("classes", path), lambda: read_class_table(path))

    def classes(self, path: Path, count: int, found: Collection[str] = ()) -> ClassList:
        """A list of all of a model's `count` classes. See `class_list`."""
        return self._once(
            ("classes", path, count, frozenset(found)),
            lambda: with_wordnet_ids(class_list(self.class_table(path), count, found)),
        )

    def samples(self, root: Path, listing: Listing, labelled: Labelled, crop: Crop) -> Samples:
        names, by_name = list(listing), sorted(listing)
        sampled = tuple(by_name[index] for index in spread(len(names)))
        return Samples(
            names,
            np.array(labelled.labels, np.int64),
            partial(_read, root, names, crop),
            fingerprint=digest([list(listing.items()), list(labelled.labels)]),
            class_names=labelled.class_names,
            label_of=labelled.label_of,
            assumptions=labelled.assumptions,
            contents=self._once(
                ("contents", root, sampled), lambda: digest([_hash(root / n) for n in sampled])
            ),
        )

    def save(self, destination: Path) -> None:
        for file, listing in self._listings.items():
            write_json(destination / file, listing, indent=None)

    def _listing(self, identity: object, find: Callable[[], Listing]) -> Listing:
        file = f"files-{digest(identity)[:16]}.json"
        if file not in self._listings:
            self._listings[file] = (self._saved and read_json(self._saved / file)) or find()
        return self._listings[file]

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]


def subfolders(folder: Path) -> list[str]:
    with _reading(folder):
        return [entry.name for entry in _visible(folder) if entry.is_dir()]


def first_images(folder: Path, most: int = _FEW) -> list[Path]:
    """Found without listing the rest."""
    with _reading(folder):
        return [folder / name for name, _ in islice(_walk(folder, "", frozenset()), most)]


def some_images(folder: Path, listing: Listing) -> list[Path]:
    names = sorted(listing)
    return [folder / names[index] for index in spread(len(names), _FEW)]


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    require(not folder.is_file(), f"{folder} is a file. Give the folder that holds the images.")
    require(folder.is_dir(), f"There is no folder {folder}. Check the path.")
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {first_line(error)}.") from error


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    return [e for e in entries if not e.name.startswith(".") and e.name not in _JUNK]


def _read(root: Path, names: Sequence[str], crop: Crop, index: int) -> Image.Image:
    return crop(read_image(root / names[index]))


def _hash(path: Path) -> str | None:
    """None for an unreadable file, which the stream reports by name when it gets there."""
    if not is_file(path):
        return None
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def _scan(folder: Path) -> Listing:
    with _reading(folder):
        listing = dict(sorted(_walk(folder, "", frozenset())))
    require(listing, f"There are no images in {folder}. Check the path, and that it is unpacked.")
    return listing


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[tuple[str, int]]:
    if (real := folder.resolve()) in ancestors:  # a link back up the tree
        return
    for entry in _visible(folder):
        if entry.is_dir():
            yield from _walk(Path(entry), f"{prefix}{entry.name}/", ancestors | {real})
        elif has_image_suffix(entry.name) or starts_like_an_image(Path(entry)):
            # A dangling link stays in the list, to be reported by name like any damaged image.
            yield prefix + entry.name, entry.stat().st_size if entry.is_file() else 0
