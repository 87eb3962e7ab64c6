"""Images of none of the model's classes, for open-set streams."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from retta.data import array_files
from retta.data.arrays import find_cifar
from retta.data.dataset import Stored
from retta.data.domain import ALL_CORRUPTIONS, CLEAN, Domain
from retta.data.folder import images_in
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
    """Outliers with the stream's corruption: ready-made if `root` holds such, or else ours."""

    files: FileLists
    root: Path

    def check(self, domains: list[Domain]) -> None:
        require(self.root.exists(), f"There is no {self.root}. Give as scenario.outliers {FORMS}.")
        for domain in domains if self._clean is None else ():
            require(
                self._ready_made(domain).exists(),
                f"The outliers in {self.root} are corrupted already, and lack "
                f"{'clean images' if domain.is_natural or domain.name == CLEAN else domain.name}. "
                "Give clean ones as scenario.outliers, or choose other corruptions.",
            )

    def open(self, needs: InputSpec, domain: Domain, seed: int) -> Samples:
        if self._clean:
            clean = self._clean.samples(needs)
            return clean if domain.is_natural else corrupted(clean, needs, domain, seed)
        if (path := self._ready_made(domain)).is_dir():
            stored = images_in(self.files, path, upright=False)
        else:
            stored = array_files.read(path, severity=domain.severity, labelled=False)
        return replace(stored, are_cut=True).samples(needs)

    def _ready_made(self, domain: Domain) -> Path:
        array = self.root / f"{domain.name}.npy"
        return array if array.exists() else self.root / domain.name / str(domain.severity)

    @cached_property
    def _clean(self) -> Stored | None:
        """Find the images, unless they are corrupted already."""
        domains = (Domain(name, level) for name in ALL_CORRUPTIONS for level in range(1, 6))
        if any(self._ready_made(domain).exists() for domain in domains):
            return None
        files = {file for classes in (10, 100) if (file := find_cifar(self.root, classes))}
        require(len(files) < 2, f"{self.root} holds both CIFAR sets. Give the folder of one.")
        if files:
            return replace(array_files.read(files.pop(), labelled=False), are_cut=True)
        return images_in(self.files, self.root, upright=True)


def joined(known: Samples, outliers: Samples) -> Samples:
    """Add the outliers after the known inputs, with the label `OUTLIER`."""
    return replace(
        known,
        names=[*known.names, *(f"outliers/{name}" for name in outliers.names)],
        labels=np.concatenate([known.labels, np.full(len(outliers), OUTLIER)]),
        read=partial(_read, known, outliers),
        fingerprint=digest([known.fingerprint, outliers.fingerprint]),
        contents=digest([known.contents, outliers.contents]),
        generated=known.generated or outliers.generated,
        revision=known.revision or outliers.revision,
        columns={head: [*cells, *[""] * len(outliers)] for head, cells in known.columns.items()},
    )


def _read(known: Samples, outliers: Samples, index: int) -> Any:
    return known.read(index) if index < len(known) else outliers.read(index - len(known))
