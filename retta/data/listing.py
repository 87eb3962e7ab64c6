"""Finding the image files under a folder, once per sweep."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from retta.data.images import Crop, has_image_suffix, read_image, starts_like_an_image
from retta.data.samples import Samples
from retta.errors import InputError, first_line, require
from retta.files import read_json, write_json
from retta.hashing import digest

Listing = Mapping[str, int]  # the size of each file, by its path under the folder, sorted
_JUNK = {"__MACOSX", "@eaDir", "lost+found", "__pycache__", "$RECYCLE.BIN", "#recycle"}
_JUNK |= {"System Volume Information"}


class FileLists:
    """Scans folders. A sweep's first process saves its scans, and the jobs read those."""

    def __init__(self, saved: Path | None = None) -> None:
        self._saved = saved
        self._scans: dict[Path, Listing] = {}

    def images(self, folder: Path) -> Listing:
        if folder not in self._scans:
            known = read_json(self._saved / _file_for(folder)) if self._saved else None
            self._scans[folder] = known or _scan(folder)
        return self._scans[folder]

    def save(self, destination: Path) -> None:
        for folder, listing in self._scans.items():
            write_json(destination / _file_for(folder), listing, indent=None)


def image_samples(
    root: Path, listing: Listing, labels: Sequence[int], crop: Crop, class_names: Sequence[str] = ()
) -> Samples:
    names = list(listing)
    return Samples(
        names,
        np.array(labels, np.int64),
        partial(_read, root, names, crop),
        fingerprint=digest([list(listing.items()), list(labels)]),
        class_names=class_names,
    )


def _read(root: Path, names: Sequence[str], crop: Crop, index: int) -> Image.Image:
    return crop(read_image(root / names[index]))


def _file_for(folder: Path) -> str:
    return f"files-{digest(str(folder.resolve()))[:16]}.json"


def _scan(folder: Path) -> Listing:
    require(not folder.is_file(), f"{folder} is a file. Give the folder that holds the images.")
    require(folder.is_dir(), f"There is no folder {folder}. Check the path.")
    try:
        listing = dict(sorted(_walk(folder, "", frozenset())))
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {first_line(error)}.") from error
    require(listing, f"There are no images in {folder}. Check the path, and that it is unpacked.")
    return listing


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[tuple[str, int]]:
    if (real := folder.resolve()) in ancestors:  # a link back up the tree
        return
    for entry in list(os.scandir(folder)):
        if entry.name.startswith(".") or entry.name in _JUNK:
            continue
        if entry.is_dir():
            yield from _walk(Path(entry), f"{prefix}{entry.name}/", ancestors | {real})
        elif has_image_suffix(entry.name) or starts_like_an_image(Path(entry)):
            # A dangling link stays in the list, to be reported by name like any damaged image.
            yield prefix + entry.name, entry.stat().st_size if entry.is_file() else 0
