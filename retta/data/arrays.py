"""Data sets held in arrays: the pocket benchmark, CIFAR and CIFAR-C."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from retta.data import cifar
from retta.data.cifar import SIDE
from retta.data.classes import BUNDLED
from retta.data.domain import CLEAN, Domain
from retta.data.folder import Folder, unlabelled
from retta.data.images import Crop
from retta.data.listing import FileLists
from retta.data.samples import UNLABELLED, DataSet, InputSpec, Samples, corrupted, severity_of
from retta.errors import Complaints, InputError, first_line, require

_GARMENTS = (
    *("t-shirt", "trouser", "pullover", "dress", "coat"),
    *("sandal", "shirt", "sneaker", "bag", "ankle boot"),
)


@dataclass
class Pocket(DataSet):
    """5,000 Fashion-MNIST test images, padded to 32 pixels and corrupted as they are read."""

    def check(self, domains: Sequence[Domain]) -> None:
        """It comes with the package."""

    def open(self, needs: InputSpec, domain: Domain, seed: int) -> Samples:
        needs.require_classes(10)
        return corrupted(_pocket("test", needs.whole_images()), needs, domain, seed)

    def source(self, needs: InputSpec) -> Samples:
        return _pocket("clean", needs.whole_images())

    def class_names(self) -> Sequence[str]:
        return _GARMENTS

    def image_side(self) -> int:
        return SIDE


@dataclass
class Cifar(DataSet):
    """CIFAR's test images, corrupted as they are read.

    Args:
        root: torchvision's folder, an .npz of images and labels, or an .npy of images.
        labels: the .npy of labels for that .npy.
        clean: a folder of images for EATA, in place of the training images that lie in `root`.
    """

    files: FileLists
    root: Path
    num_classes: int
    labels: Path | None = None
    clean: Path | None = None

    def check(self, domains: Sequence[Domain]) -> None:
        require(
            self.labels is None or self._file.suffix.lower() == ".npy",
            f"{self._file.name} has labels of its own. Leave out data.labels.",
        )
        assert self._test

    def open(self, needs: InputSpec, domain: Domain, seed: int) -> Samples:
        needs.require_classes(self.num_classes)
        names = cifar.class_names(self.num_classes)
        clean = array_samples(*self._test, needs.whole_images(), names)
        return corrupted(replace(clean, partial=len(clean) != 10_000), needs, domain, seed)

    def source(self, needs: InputSpec) -> Samples | None:
        if self.clean is None and (training := cifar.read_training(self._file, self.num_classes)):
            return array_samples(*training, needs.whole_images())
        return unlabelled(self.files, self.clean, needs)

    def class_names(self) -> Sequence[str]:
        return cifar.class_names(self.num_classes)

    def image_side(self) -> int:
        return SIDE

    @cached_property
    def _file(self) -> Path:
        if file := cifar.find_test_file(self.root, self.num_classes):
            return file
        raise InputError(
            f"CIFAR-{self.num_classes} is not at {self.root}. Give as data.root "
            f"{cifar.clean_forms(self.num_classes)}. Read CIFAR-C with "
            f"data=cifar{self.num_classes}_c, and a folder of images with data=folder."
        )

    @cached_property
    def _test(self) -> cifar.Arrays:
        return cifar.read_test(self._file, self.num_classes, self.labels)


@dataclass
class CifarC(DataSet):
    """One array per corruption, with its five severities one after another, and labels.npy.

    Args:
        clean: CIFAR itself, for EATA and for `corruption=none`, as `Cifar` or `Folder` reads it.
        classes: the model's classes, if `clean` has class folders that do not sort as they do.
    """

    files: FileLists
    root: Path
    num_classes: int
    clean: Path | None = None
    classes: Path | None = None

    def __post_init__(self) -> None:
        if (inside := self.root / f"CIFAR-{self.num_classes}-C").is_dir():
            self.root = inside

    def check(self, domains: Sequence[Domain]) -> None:
        corruptions = dict.fromkeys(domain.name for domain in domains if domain.name != CLEAN)
        with Complaints() as complaints:
            if any(domain.name == CLEAN for domain in domains):
                complaints.passes(lambda: self._clean_set.check(domains))
            labels = self._labels()
            for name in corruptions:
                complaints.passes(self._check_images, name, len(labels))

    def _labels(self) -> Any:
        labels = self._array("labels")
        require(
            labels.ndim == 1 and labels.size and labels.size % 5 == 0,
            f"{self.root / 'labels.npy'} must hold the labels of five severities. Fetch it again.",
        )
        require(
            0 <= labels.min() <= labels.max() < self.num_classes,
            f"{self.root} has labels up to {labels.max()}. Is it CIFAR-{self.num_classes}-C?",
        )
        return labels

    def _check_images(self, name: str, count: int) -> None:
        images, shape = self._array(name), (count, SIDE, SIDE, 3)
        require(
            images.shape == shape and images.dtype == np.uint8,
            f"{self.root / name}.npy is {images.dtype} {images.shape}, not uint8 {shape}.",
        )

    def open(self, needs: InputSpec, domain: Domain, seed: int) -> Samples:
        needs.require_classes(self.num_classes)
        if domain.name == CLEAN:
            clean = self._clean_set.open(replace(needs, crop=needs.whole_images()), domain, seed)
            return replace(clean, partial=False)
        images, labels = (of_severity(self._array(n), domain) for n in (domain.name, "labels"))
        names = cifar.class_names(self.num_classes)
        return array_samples(images, labels, needs.whole_images(), names)

    def source(self, needs: InputSpec) -> Samples | None:
        if self.clean and isinstance(own := self._clean_set, Cifar):
            return own.source(needs) or own.open(needs, Domain(CLEAN), 0)
        return unlabelled(self.files, self.clean, needs)

    def source_size(self) -> int | None:
        return None if self.clean else 0

    def class_names(self) -> Sequence[str]:
        return cifar.class_names(self.num_classes)

    def image_side(self) -> int:
        return SIDE

    @cached_property
    def _clean_set(self) -> DataSet:
        if self.clean is None:
            raise InputError(
                "This run needs clean images, and CIFAR-C has none. Give CIFAR's test images as "
                "data.clean=PATH: a folder of class folders, "
                f"{cifar.clean_forms(self.num_classes)}."
            )
        if cifar.find_test_file(self.clean, self.num_classes):
            return Cifar(self.files, self.clean, self.num_classes)
        return Folder(self.files, self.clean, classes=self.classes)

    def _array(self, name: str) -> Any:
        try:
            return np.load(self.root / f"{name}.npy", mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise InputError(
                f"Cannot read {self.root / name}.npy: {first_line(error)}. Check data.root, or "
                f"fetch the set with `retta download cifar{self.num_classes}_c`."
            ) from error


@cache
def _pocket(split: str, crop: Crop) -> Samples:
    with np.load(BUNDLED / "fashion_mnist.npz") as arrays:
        images = np.pad(arrays[f"{split}_images"], ((0, 0), (2, 2), (2, 2)))
        return array_samples(images, arrays[f"{split}_labels"], crop, _GARMENTS)


def of_severity(array: NDArray[Any], domain: Domain) -> NDArray[Any]:
    """CIFAR-C's layout has the five severities one after another."""
    require(len(array) % 5 == 0, f"{domain.name}.npy must hold five severities of equal length.")
    return np.split(array, 5)[severity_of(domain) - 1]


def array_samples(
    images: NDArray[np.uint8],
    labels: NDArray[Any] | None,
    crop: Crop,
    class_names: Sequence[str] = (),
) -> Samples:
    labels = np.full(len(images), UNLABELLED) if labels is None else labels
    content = hashlib.sha256(np.ascontiguousarray(images).data)
    content.update(labels.astype(np.int64).data)
    return Samples(
        [f"{index:05d}" for index in range(len(images))],
        labels.astype(np.int64),
        partial(_read, images, crop),
        content.hexdigest(),
        class_names=class_names,
    )


def _read(images: NDArray[np.uint8], crop: Crop, index: int) -> Image.Image:
    return crop(Image.fromarray(images[index]).convert("RGB"))
