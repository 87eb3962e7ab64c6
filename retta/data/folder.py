"""The user's own data: class folders, a manifest, or a set in Hugging Face's formats."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from retta.data import array_files, hub
from retta.data.dataset import Stored, StoredDataSet
from retta.data.domain import Domain
from retta.data.formats import ARRAY_FORMATS, HUB_FORMATS, format_of
from retta.data.images import hash_of, read_image, sizes_of
from retta.data.labels.entries import FOLDERS, Labels
from retta.data.labels.manifest import Manifest
from retta.data.listing import FileLists, Listing, subfolders
from retta.data.samples import SAMPLED, evenly_spaced
from retta.data.spelling import choose_split, nfc, split_in
from retta.errors import require
from retta.system.hashing import digest


@dataclass
class Folder(StoredDataSet):
    """Images in class folders or a manifest. conf/data/folder.yaml explains the settings."""

    files: FileLists
    root: Path
    manifest: Path | None = None
    list: Path | None = None
    classes: Path | None = None
    labelled: bool = True
    clean: Path | None = None
    label_column: str | int | None = None
    split: str | int | None = None

    def __post_init__(self) -> None:
        if self.root.is_file():
            self.root, self.manifest = self.root.parent, self.root
        elif self.manifest and not self.manifest.exists():
            self.manifest = _under(self.root, self.manifest)
        require(not (self.manifest and self.list), "Give a manifest or data.list, not both.")
        require(
            self.manifest or self.label_column is None or not self.root.exists(),
            "data.label_column has no effect without a manifest. Give one as data.manifest=FILE, "
            "or leave the setting out.",
        )

    def find(self, domain: Domain) -> Stored:
        files, column = self.files, self.label_column if self.labelled else FOLDERS
        if self.manifest is None:
            stored = self._in_folders()
        elif format_of(self.manifest) in HUB_FORMATS:
            stored = hub.read(files, str(self.manifest), self.split, column, under=self.root)
        elif format_of(self.manifest) in ARRAY_FORMATS:
            stored = array_files.read(self.manifest, self.split)
        else:
            manifest = files.manifest(self.manifest, self.root, self.split)
            stored = listed_in(files, self.root, manifest, column, upright=True)
        return stored if self.labelled else stored.without_labels()

    def find_clean(self) -> Stored | None:
        return images_in(self.files, self.clean, upright=True) if self.clean else None

    def _in_folders(self) -> Stored:
        if self.list or self.split is None:
            return images_in(self.files, self.root, self.list, self.split, upright=True)
        splits = subfolders(self.root)
        folder = self.root / choose_split(splits, self.split, self.root)
        every = {
            name for split in filter(split_in, splits) for name in subfolders(self.root / split)
        }
        return images_in(self.files, folder, upright=True).with_labels(every=every)


@dataclass
class HuggingFace(StoredDataSet):
    """One split of a set of images or text. conf/data/hf.yaml explains the settings."""

    files: FileLists
    root: str
    subset: str | None = None
    split: str | int | None = None
    input_column: str | None = None
    label_column: str | int | None = None
    classes: Path | None = None
    labelled: bool = True
    clean: str | None = None

    def find(self, domain: Domain) -> Stored:
        return self._read(self.split)

    def find_clean(self) -> Stored | None:
        if self.clean and (folder := Path(self.clean).expanduser().absolute()).is_dir():
            return images_in(self.files, folder, upright=True)
        return self._read(self.clean) if self.clean else None

    def _read(self, split: str | int | None) -> Stored:
        root, column = hub.place(self.root), self.label_column if self.labelled else FOLDERS
        stored = hub.read(self.files, root, split, column, self.subset, self.input_column)
        return stored if self.labelled else stored.without_labels()


def images_in(
    files: FileLists,
    folder: Path,
    subset: Path | None = None,
    split: str | int | None = None,
    *,
    upright: bool,
) -> Stored:
    """Find all images, or those that a file lists, labelled by their top folder."""
    notes = []
    if subset:
        manifest = files.manifest(subset, folder, split)
        listing = files.listed(folder, manifest)
        notes += _how_found(folder, manifest, listing)
        if any(any(column.cells) for column in manifest.columns):
            notes.append(f"Only the paths in {subset.name} are read, as data.list gives no labels.")
    else:
        listing = files.images(folder)
    if not any(found := top_folders(listing)):
        notes.append("The images lie in no class folders, so they have no labels.")
    labels = Labels(found, folder, are_folders=True, assumptions=notes)
    return _stored(files, folder, listing, labels, upright)


def listed_in(
    files: FileLists,
    folder: Path,
    manifest: Manifest,
    column: str | int | None,
    *,
    upright: bool,
    moved: bool = False,
) -> Stored:
    """Find the images that a manifest lists, with its labels."""
    listing = files.listed(folder, manifest, moved)
    labels = manifest.labels(column).noting(*_how_found(folder, manifest, listing))
    if column == FOLDERS:  # those that they lie in, which the manifest need not show
        labels = replace(labels, found=[PurePosixPath(name).parent.name for name in listing])
    return _stored(files, folder, listing, labels, upright)


def top_folders(names: Iterable[str]) -> list[str]:
    return [name.partition("/")[0] if "/" in name else "" for name in names]


def _stored(
    files: FileLists, root: Path, listing: Listing, labels: Labels, upright: bool
) -> Stored:
    """Gather image files. `upright` turns each as its EXIF tag says."""
    names, by_name = list(listing), sorted(listing)

    def spaced(most: int) -> tuple[Path, ...]:
        return tuple(root / by_name[index] for index in evenly_spaced(len(names), most))

    def digests(numbers: NDArray[np.int64]) -> tuple[str, str]:
        fingerprint, sampled = digest([list(listing.items()), numbers.tolist()]), spaced(SAMPLED)
        if upright and files.has_turned(root, names):  # the first release ignored the tag
            fingerprint = digest([fingerprint, "upright"])
        return fingerprint, files.once(sampled, lambda: digest(list(map(hash_of, sampled))))

    read = partial(_read, root, names, upright)
    return Stored(names, labels, read, digests, cache(lambda most: sizes_of(spaced(most))))


def _read(root: Path, names: Sequence[str], upright: bool, index: int) -> Image.Image:
    return read_image(root / names[index], upright)


def _how_found(folder: Path, manifest: Manifest, listing: Listing) -> list[str]:
    found, written = next(iter(listing)), PurePosixPath(nfc(manifest.paths[0])).as_posix()
    ends_alike = nfc((folder / found).as_posix()).endswith("/" + written.lstrip("/"))
    if ends_alike and len(written) >= len(nfc(found)):
        return manifest.assumptions
    moved = f"'{written}' in {manifest.where.name} is taken to be {folder.name}/{found}"
    return [*manifest.assumptions, f"{moved}, and the rest alike."]


def _under(root: Path, missing: Path) -> Path:
    """Look under `root` for a path that the runner has made absolute, and that is not there."""
    typed = missing.relative_to(Path.cwd()) if missing.is_relative_to(Path.cwd()) else missing
    return root / typed if (root / typed).exists() else missing
