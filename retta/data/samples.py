"""What a data set gives the runner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from retta.catalogue import CLEAN
from retta.data.corruptions import corrupt, strength_for
from retta.data.images import IMAGENET_C_QUALITY, Crop, through_jpeg
from retta.errors import InputError, require
from retta.hashing import derive_seed

UNLABELLED = -1


@dataclass(frozen=True)
class Samples:
    """Named, labelled inputs that are read one at a time."""

    names: Sequence[str]
    labels: NDArray[np.int64]
    read: Callable[[int], Any]  # an image or a text; must pickle, for the loader's workers
    fingerprint: str  # changes when the data does, and not when it moves
    generated: bool = False  # corrupted by this package, and so not the released benchmark
    partial: bool = False  # a part of a standard data set
    class_names: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True)
class Needs:
    """What the model asks of its data."""

    classes: int
    crop: Crop | None  # None for text

    def images(self) -> Crop:
        if self.crop is None:
            raise InputError("This data set holds images, but the model reads text.")
        return self.crop

    def whole_images(self) -> Crop:
        """For images that were cropped already: scale them if need be, but cut nothing off."""
        return replace(self.images(), resize=self.images().size)

    def require_classes(self, classes: int) -> None:
        require(
            self.classes == classes,
            f"The data set has {classes} classes, but the model has {self.classes}. "
            "Choose a model that was trained for this data.",
        )


class DataSet(ABC):
    # The model's outputs that take part, if not all. Labels are then positions in this list.
    outputs: Sequence[int] | None = None

    @abstractmethod
    def check(self, corruptions: Sequence[str], severity: int) -> None:
        """Raise unless all of it is there. This runs before any model is loaded."""

    @abstractmethod
    def open(self, needs: Needs, corruption: str, severity: int, seed: int) -> Samples: ...

    def source(self, needs: Needs) -> Samples | None:
        """Clean inputs like the model's training data, for EATA."""
        return None


def corrupted(clean: Samples, corruption: str, severity: int, seed: int) -> Samples:
    if corruption == CLEAN:
        return clean
    return replace(clean, read=_Corrupting(clean, corruption, severity, seed), generated=True)


def corrupt_named(
    image: Image.Image, name: str, corruption: str, severity: int, seed: int
) -> Image.Image:
    """The noise follows from the image's name, so order, workers and other images play no part."""
    own_seed = derive_seed(seed, corruption, severity, str(PurePosixPath(name).with_suffix("")))
    return corrupt(image, corruption, severity, strength_for(image.width), own_seed)


@dataclass(frozen=True)
class _Corrupting:
    clean: Samples
    corruption: str
    severity: int
    seed: int

    def __call__(self, index: int) -> Image.Image:
        image, name = self.clean.read(index), self.clean.names[index]
        image = corrupt_named(image, name, self.corruption, self.severity, self.seed)
        as_released = strength_for(image.width) == "imagenet"
        return through_jpeg(image, IMAGENET_C_QUALITY) if as_released else image
