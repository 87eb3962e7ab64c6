"""Images of none of the model's classes, for open-set streams."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from retta.data import cifar
from retta.data.arrays import array_samples, of_severity
from retta.data.domain import ALL_CORRUPTIONS, CLEAN, Domain
from retta.data.folder import unlabelled_in
from retta.data.listing import FileLists
from retta.data.samples import OUTLIER, InputSpec, Samples, corrupted
from retta.errors import require
from retta.system.hashing import digest

FORMS = (
    "a folder of images, an .npy or .npz file of them, SVHN's test_32x32.mat, torchvision's CIFAR "
    "folder, or a corrupted set that is laid out like CIFAR-C or ImageNet-C"
)


@dataclass
class Outliers:
    """They get the stream's corruption: a ready-made one if `root` holds such, or else ours."""

    files: FileLists
    root: Path

    def check(self, domains: list[Domain]) -> None:
        require(self.root.exists(), f"There is no {self.root}. Give as scenario.outliers {FORMS}.")
        for domain in domains if self._is_corrupted else ():
            require(
                self._ready_made(domain).exists(),
                f"The outliers in {self.root} are corrupted already, and lack "
                f"{'clean images' if domain.is_natural or domain.name == CLEAN else domain.name}. "
                "Give clean ones as scenario.outliers, or choose other corruptions.",
            )
        if not self._is_corrupted and self._array is None:
            self.files.images(self.root)

    def open(self, needs: InputSpec, domain: Domain, seed: int) -> Samples:
        if not self._is_corrupted:
            clean = (
                unlabelled_in(self.files, self.root, needs.images())
                if self._array is None
                else array_samples(self._array, None, needs.whole_images())
            )
            return clean if domain.is_natural else corrupted(clean, needs, domain, seed)
        if (path := self._ready_made(domain)).is_dir():
            return unlabelled_in(self.files, path, needs.whole_images())
        images = of_severity(cifar.as_images(cifar.load(path)[0], path), domain)
        return array_samples(images, None, needs.whole_images())

    @cached_property
    def _is_corrupted(self) -> bool:
        domains = (Domain(name, level) for name in ALL_CORRUPTIONS for level in range(1, 6))
        return any(self._ready_made(domain).exists() for domain in domains)

    def _ready_made(self, domain: Domain) -> Path:
        array = self.root / f"{domain.name}.npy"
        return array if array.exists() else self.root / domain.name / str(domain.severity)

    @cached_property
    def _array(self) -> Any:
        paths = {cifar.find_test_file(self.root, classes) for classes in (10, 100)} - {None}
        require(len(paths) < 2, f"{self.root} holds both CIFAR sets. Give the folder of one.")
        return next((cifar.as_images(cifar.load(p)[0], p) for p in paths if p), None)


def joined(known: Samples, outliers: Samples) -> Samples:
    """The outliers come last, and have the label `OUTLIER`."""
    return replace(
        known,
        names=[*known.names, *(f"outliers/{name}" for name in outliers.names)],
        labels=np.concatenate([known.labels, np.full(len(outliers), OUTLIER)]),
        read=partial(_read, known, outliers),
        fingerprint=digest([known.fingerprint, outliers.fingerprint]),
        contents=digest([known.contents, outliers.contents]),
        generated=known.generated or outliers.generated,
        revision=known.revision or outliers.revision,
    )


def _read(known: Samples, outliers: Samples, index: int) -> Any:
    return known.read(index) if index < len(known) else outliers.read(index - len(known))
