"""The user's own images: class folders, a manifest, or no labels at all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from retta.data.classes import infer_classes, to_labels
from retta.data.images import typical_side
from retta.data.listing import FileLists, Listing, some_images
from retta.data.samples import UNLABELLED, DataSet, Needs, Samples, corrupted
from retta.domain import Domain
from retta.errors import InputError, require


@dataclass
class Folder(DataSet):
    """Images under `root`, labelled by their top folder or by a manifest.

    Args:
        root: the folder, or a manifest that lies in it.
        manifest: a CSV, a TSV or a space-separated list of paths and labels.
        list: paths under `root`, one per line, to use a subset.
        classes: the model's class names, one per line.
        labelled: whether to read labels at all.
        clean: a folder of images like the training data, for EATA.
    """

    files: FileLists
    root: Path
    manifest: Path | None = None
    list: Path | None = None
    classes: Path | None = None
    labelled: bool = True
    clean: Path | None = None

    def __post_init__(self) -> None:
        require(not (self.manifest and self.list), "Give data.manifest or data.list, not both.")
        if self.root.is_file():
            self.root, self.manifest = self.root.parent, self.root
        elif self.manifest and not self.manifest.exists():
            self.manifest = self.root / self.manifest

    def check(self, domains: Sequence[Domain]) -> None:
        listing, found = self._contents
        if any(found) and not all(found):
            raise InputError(
                f"'{[*listing][found.index('')]}' in {self.manifest or self.root} has no class, "
                "while other images have one. Label it, remove it, or set data.labelled=false."
            )

    def open(self, needs: Needs, domain: Domain, seed: int) -> Samples:
        listing, found = self._contents
        classes = self.files.classes(self.classes, needs.classes) if self.classes else []
        labels = [UNLABELLED] * len(listing)
        if any(found):
            classes = classes or infer_classes(found, needs.classes)
            labels = to_labels(found, classes, self.manifest or self.root)
        samples = self.files.samples(self.root, listing, labels, needs.images(), classes)
        return corrupted(samples, domain, seed)

    def source(self, needs: Needs) -> Samples | None:
        return unlabelled(self.files, self.clean, needs)

    def image_side(self) -> int | None:
        return typical_side(some_images(self.root, self._contents[0]))

    @cached_property
    def _contents(self) -> tuple[Listing, Sequence[str]]:
        """The files, and the name of each one's class."""
        listing: Listing
        if self.manifest:
            listing = self.files.listed(self.root, self.manifest)
            found = [entry.label for entry in self.files.manifest(self.manifest, self.root)]
        else:
            listing = images_in(self.files, self.root, self.list)
            found = top_folders(listing)
        return listing, found if self.labelled else [""] * len(found)


def images_in(files: FileLists, folder: Path, list_file: Path | None) -> Listing:
    return files.listed(folder, list_file) if list_file else files.images(folder)


def top_folders(listing: Listing) -> list[str]:
    return [name.partition("/")[0] if "/" in name else "" for name in listing]


def unlabelled(files: FileLists, folder: Path | None, needs: Needs) -> Samples | None:
    if folder is None:
        return None
    listing = files.images(folder)
    return files.samples(folder, listing, [UNLABELLED] * len(listing), needs.images())
