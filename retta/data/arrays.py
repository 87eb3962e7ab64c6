"""Data sets held in arrays: a user's, the pocket benchmark, CIFAR and CIFAR-C."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from retta.data import array_files
from retta.data.classes import BUNDLED, GARMENTS, cifar_classes
from retta.data.dataset import Stored, StoredDataSet
from retta.data.domain import CLEAN, Domain
from retta.data.folder import Folder, images_in
from retta.data.listing import FileLists
from retta.data.samples import InputSpec, Samples
from retta.errors import InputError, require
from retta.system.files import is_file

SIDE = 32  # of the pocket benchmark's images, and CIFAR's
_BATCHES = {10: "cifar-10-batches-py/test_batch", 100: "cifar-100-python/test"}
_TRAINING_BATCH = {"test_batch": "data_batch_1", "test": "train"}
_CIFAR_FORMS = (
    "the unpacked folder that torchvision downloads, or an .npz file with the arrays test_images "
    "and test_labels"
)


@dataclass
class Arrays(StoredDataSet):
    """Images of any size in an array. conf/data/arrays.yaml explains the settings."""

    files: FileLists
    root: Path
    labels: Path | None = None
    split: str | None = None
    classes: Path | None = None
    clean: Path | None = None

    def find(self, domain: Domain) -> Stored:
        return array_files.read(self.root, self.split, self.labels)

    def find_clean(self) -> Stored | None:
        if self.clean is None:
            return _training_arrays(self.root)
        if is_file(self.clean):
            return _training_arrays(self.clean) or array_files.read(self.clean)
        return images_in(self.files, self.clean, upright=True)


class _Small(StoredDataSet):
    """The standard sets of small images. Their clean arrays keep their labels."""

    def standard_classes(self) -> Sequence[str]:
        return cifar_classes(self.num_classes or 0)

    def samples(self, stored: Stored, needs: InputSpec) -> Samples:
        if stored.labels.are_folders:  # which may call the classes anything
            return Folder(self.files, stored.labels.where, classes=self.classes).samples(
                stored, needs
            )
        return super().samples(stored, needs)

    def source(self, needs: InputSpec) -> Samples | None:
        has_arrays = self.stored_clean and self.stored_clean.are_cut
        return self.labelled_source(needs) if has_arrays else super().source(needs)


@dataclass
class Pocket(_Small):
    """5,000 Fashion-MNIST test images, padded to 32 pixels."""

    files: FileLists = field(default_factory=FileLists)

    def __post_init__(self) -> None:
        self.num_classes = len(GARMENTS)

    def find(self, domain: Domain) -> Stored:
        return _pocket("test")

    def find_clean(self) -> Stored:
        return _pocket("clean")

    def standard_classes(self) -> Sequence[str]:
        return GARMENTS


@dataclass
class Cifar(_Small):
    """CIFAR's test images. conf/data/cifar10.yaml explains the settings."""

    files: FileLists
    root: Path
    num_classes: int = 10
    labels: Path | None = None
    clean: Path | None = None

    def find(self, domain: Domain) -> Stored:
        stored = _fitting(array_files.read(self._file, None, self.labels), self.num_classes)
        highest = max(map(int, stored.labels.found))
        require(
            self.num_classes <= 10 or highest >= 20 or len(stored.names) < 100,
            f"{self._file} has labels only up to {highest}. Give CIFAR-{self.num_classes}'s fine "
            "labels, or choose data=cifar10 or data=arrays.",
        )
        return replace(stored, partial=len(stored.names) != 10_000)

    def find_clean(self) -> Stored | None:
        if self.clean:
            return images_in(self.files, self.clean, upright=False)
        training = _training_arrays(self._file)
        return training and _fitting(training, self.num_classes)

    @cached_property
    def _file(self) -> Path:
        if file := find_cifar(self.root, self.num_classes):
            return file
        raise InputError(
            f"CIFAR-{self.num_classes} is not at {self.root}. Give as data.root {_CIFAR_FORMS}. "
            f"Read CIFAR-C with data=cifar{self.num_classes}_c, other arrays with data=arrays, "
            "and a folder of images with data=folder."
        )


@dataclass
class CifarC(_Small):
    """One array per corruption, with its five severities one after another, and labels.npy."""

    files: FileLists
    root: Path
    num_classes: int = 10
    clean: Path | None = None
    classes: Path | None = None
    is_corrupted = True

    def __post_init__(self) -> None:
        if (inside := self.root / f"CIFAR-{self.num_classes}-C").is_dir():
            self.root = inside

    @cached_property
    def held(self) -> Sequence[str]:
        return sorted({path.stem for path in self.root.glob("[!.]*.npy")} - {"labels"})

    def find(self, domain: Domain) -> Stored:
        if domain.name == CLEAN:
            return replace(self._clean_test_images(), are_cut=True, partial=False)
        for name in ("labels", domain.name):
            require(
                is_file(path := self.root / f"{name}.npy"),
                f"There is no {path}. Check data.root, or fetch the set with `retta download "
                f"cifar{self.num_classes}_c`. Arrays without severities are read with data=arrays.",
            )
        return _fitting(array_files.read(path, severity=domain.severity), self.num_classes)

    def find_clean(self) -> Stored | None:
        if self.clean is None:
            return None
        if not find_cifar(self.clean, self.num_classes):
            return images_in(self.files, self.clean, upright=False)
        cifar = Cifar(self.files, self.clean, self.num_classes)
        return cifar.find_clean() or cifar.find(Domain(CLEAN))

    def typical(self) -> Stored:
        return self.stored(Domain(next(iter(self.held), CLEAN), 1))

    def _clean_test_images(self) -> Stored:
        if self.clean is None:
            raise InputError(
                "This run needs clean images, and CIFAR-C has none. Give CIFAR's test images as "
                f"data.clean=PATH: a folder of class folders, {_CIFAR_FORMS}."
            )
        if find_cifar(self.clean, self.num_classes):
            return Cifar(self.files, self.clean, self.num_classes).find(Domain(CLEAN))
        return images_in(self.files, self.clean, upright=False)


def find_cifar(place: Path, classes: int) -> Path | None:
    """Find the file of test images, given itself, its folder or the folder above."""
    batch = Path(_BATCHES.get(classes, _BATCHES[10]))
    return next(filter(is_file, (place, place / batch.name, place / batch)), None)


def _fitting(stored: Stored, count: int) -> Stored:
    """Return CIFAR's arrays, unless their labels are those of another set."""
    where = stored.labels.where
    require(
        any(stored.labels.found),
        f"{where} has no labels. Save them in it, or give them as data.labels=FILE.npy.",
    )
    require(
        set(stored.labels.found) <= set(map(str, range(count))),
        f"The labels of {where} are not whole numbers below {count}. Is it CIFAR-{count}? For "
        "another set, give data.num_classes=N, or read it with data=arrays.",
    )
    return replace(stored, are_cut=True)


def _training_arrays(path: Path) -> Stored | None:
    """Read the training images that lie with these test images, if any do."""
    if path.name in _TRAINING_BATCH:
        batch = path.with_name(_TRAINING_BATCH[path.name])
        return array_files.read(batch) if is_file(batch) else None
    return array_files.read(path, "train") if array_files.splits_in(path) > {"train"} else None


@cache
def _pocket(split: str) -> Stored:
    with np.load(path := BUNDLED / "fashion_mnist.npz") as arrays:
        images = np.pad(arrays[f"{split}_images"], ((0, 0), (2, 2), (2, 2)))
        return replace(array_files.stored(images, arrays[f"{split}_labels"], path), are_cut=True)
