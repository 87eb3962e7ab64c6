"""What a data set gives the runner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from retta.data.corruptions import corrupt, revision_of, strength_for
from retta.data.domain import ALL as ALL
from retta.data.domain import ALL_CORRUPTIONS, CLEAN, GROUPS, TEST_CORRUPTIONS, Domain
from retta.data.images import IMAGENET_C_QUALITY, Crop, through_jpeg
from retta.data.spelling import alphanumeric
from retta.errors import InputError, require, require_choice, unknown
from retta.system.hashing import derive_seed

if TYPE_CHECKING:  # `retta corrupt` starts sooner without torch
    from torch import Tensor

UNLABELLED, OUTLIER = -1, -2  # in place of a label
SAMPLED = 300  # the inputs whose contents stand for those of a set


@dataclass(frozen=True)
class Samples:
    """Named, labelled inputs that are read one at a time."""

    names: Sequence[str]
    labels: NDArray[np.int64]
    read: Callable[[int], Any]  # an image, text or tensor; must pickle, for the loader's workers
    fingerprint: str  # of names, sizes and labels: it does not change when the data moves
    generated: bool = False  # corrupted by this package, and so not the released benchmark
    revision: int | None = None  # of a corruption made as they are read, which no digest shows
    partial: bool = False  # a part of a standard data set
    class_names: Sequence[str] = ()  # of the model's outputs
    contents: str = ""  # a digest of what sampled inputs hold; by default the fingerprint
    assumptions: Sequence[str] = ()  # a sentence for each thing that had to be guessed
    # The label that each class of the data got, by the data's own name for it.
    label_of: Mapping[str, int] = field(default_factory=dict)
    # What else a manifest says of each input, by the column's head. No digest covers it.
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "contents", self.contents or self.fingerprint)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def is_corrupted_as_read(self) -> bool:
        return isinstance(self.read, _Corrupting)


@dataclass(frozen=True)
class InputSpec:
    """What the model asks of its data."""

    classes: int
    crop: Crop | None  # None for text
    class_names: tuple[str, ...] = ()  # of its outputs, if the model states them

    def images(self) -> Crop:
        if self.crop is None:
            raise InputError("This data set holds images, but the model reads text.")
        return self.crop

    def whole_images(self) -> Crop:
        """Return the crop for images that were cut already. It scales, but cuts nothing off."""
        crop = self.images()
        return crop if crop.resize == crop.size else replace(crop, resize=crop.size, transform=None)

    def require_classes(self, classes: int) -> None:
        require(
            self.classes == classes,
            f"The data set has {classes} classes, but the model has {self.classes}. "
            "Choose a model that was trained for this data.",
        )


class DataSet(ABC):
    # The model's outputs that take part, if not all. Labels are then positions in this list.
    outputs: Sequence[int] | None = None
    # Whether its domains are folders or Datasets, and not corruptions.
    natural: bool = False
    # A batch of two inputs, if they are tensors that the model takes as they are.
    example: "Tensor | None" = None

    @cached_property
    def held(self) -> Sequence[str]:
        """Find the names of its natural domains, or of the corruptions that it holds ready-made."""
        return ()

    def named(self, name: str) -> str:
        """Return a natural domain's own spelling. real_world is easier to type than Real World."""
        alike = [each for each in self.held if alphanumeric(each) == alphanumeric(str(name))]
        if name not in self.held and len(alike) != 1:
            raise unknown("domain", name, self.held)
        return name if name in self.held else alike[0]

    def domains(self, names: Sequence[str], severity: int) -> list[Domain]:
        """Return the domains that `names` stand for, in order and with repeats."""
        held = self.held
        if self.natural:
            groups = {ALL: held, CLEAN: [CLEAN]}
            return [
                Domain(each) for name in names for each in groups.get(name) or [self.named(name)]
            ]
        require_choice("severity", severity, range(1, 6))
        others = [name for name in held if name not in ALL_CORRUPTIONS]
        for name in names:
            require_choice("corruption", name, (*others, *ALL_CORRUPTIONS, CLEAN, *GROUPS))
        groups = GROUPS | {name: [name] for name in others}
        names = [each for name in names for each in groups.get(name, [name])]
        if others and tuple(names) == TEST_CORRUPTIONS and not set(names) <= set(held):
            names = held  # "all" of another benchmark
        return [Domain(name, severity) for name in names]

    @abstractmethod
    def check(self, domains: Sequence[Domain]) -> None:
        """Raise unless all of it is there. This runs before any model is loaded."""

    @abstractmethod
    def open(self, needs: InputSpec, domain: Domain, seed: int) -> Samples: ...

    def source(self, needs: InputSpec) -> Samples | None:
        """Return clean inputs like the model's training data, for EATA."""
        return None

    def labelled_source(self, needs: InputSpec) -> Samples | None:
        """Return the same clean inputs, labelled as the stream is."""
        return self.source(needs)

    def source_size(self) -> int | None:
        """Return how many inputs `source` has, or None if it takes a model to tell."""
        return None

    def class_names(self) -> Sequence[str]:
        """Return its classes, in the order of its labels, for a model that has none of its own."""
        return ()

    def image_side(self) -> int | None:
        """Return the typical shorter side of its images, or None for text and for tensors."""
        return None


def evenly_spaced(count: int, most: int = SAMPLED) -> list[int]:
    """Return all indices of a small set, and `most` that lie evenly through a large one."""
    taken = min(count, most)
    return [step * (count - 1) // max(taken - 1, 1) for step in range(taken)]


def numbered_names(count: int) -> list[str]:
    """Name inputs by their indices. Streams are drawn from the sorted names, so they sort alike."""
    return [f"{index:0{max(5, len(str(count)))}d}" for index in range(count)]


def severity_of(domain: Domain) -> int:
    if domain.severity is None:
        raise InputError(f"The corruption {domain.name} needs a severity from 1 to 5.")
    return domain.severity


def corrupted(clean: Samples, needs: InputSpec, domain: Domain, seed: int) -> Samples:
    if domain.name == CLEAN:
        return clean
    require_choice("corruption that retta can generate", domain.name, ALL_CORRUPTIONS)
    crop = needs.images()
    width, height = crop(Image.new("RGB", (crop.size, crop.size))).size
    require(
        width == height,
        f"retta generates corruptions for square images, and this model takes {width} x {height} "
        "pixels. Use corruption=none or a set that is corrupted already, or set model.input.size.",
    )
    read = _Corrupting(clean, domain.name, severity_of(domain), seed)
    revision = revision_of(domain.name, crop.size)
    return replace(clean, read=read, generated=True, revision=revision)


def corrupt_named(
    image: Image.Image, name: str, corruption: str, severity: int, seed: int
) -> Image.Image:
    """Corrupt with noise that follows from the image's name, so order and workers play no part."""
    image_seed = derive_seed(seed, corruption, severity, str(PurePosixPath(name).with_suffix("")))
    return corrupt(image, corruption, severity, strength_for(image.width), image_seed)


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
