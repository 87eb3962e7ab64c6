"""The user's own torch Datasets, one per domain."""

import hashlib
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset
from torchvision.datasets import DatasetFolder

from retta.data.domain import CLEAN, Domain
from retta.data.images import Crop, to_rgb
from retta.data.items import Item, read_item, stated_labels
from retta.data.labelling import in_short
from retta.data.natural import RESERVED, NaturalDataSet
from retta.data.samples import UNLABELLED, InputSpec, Samples, spread
from retta.errors import InputError, require, some_of
from retta.system.hashing import digest


class TorchDatasets(NaturalDataSet):
    """Map-style Datasets of (tensor, label). Tensors reach the model as they are.

    PIL images are resized and normalised like files. Items without a label are not scored.

    Args:
        datasets: by the name of each one's domain.
        clean: the name of the domain that the model was trained on.

    >>> day = TensorDataset(torch.zeros(5, 3, 8, 8), torch.tensor([0, 1, 1, 0, 1]))
    >>> TorchDatasets({"day": day}).open(Needs(2, None), Domain("day"), seed=0).labels
    array([0, 1, 1, 0, 1])
    """

    def __init__(self, datasets: Mapping[str, Dataset[Any]], clean: str | None = None) -> None:
        require(
            isinstance(datasets, Mapping) and datasets,
            'Give the data as a mapping of domain names to Datasets, such as {"day": dataset}.',
        )
        for name, dataset in datasets.items():
            _require_usable(name, dataset)
        name, dataset = next(iter(datasets.items()))
        form = _form(read_item(dataset, 0, name).input)
        self._readers = {name: _Reader(own, name, form) for name, own in datasets.items()}
        self.clean = None if clean is None else self.named(clean)
        first = self._readers[name]
        inputs = (first.item(index % len(first.dataset)).input for index in (0, 1))
        tensors = [own for own in inputs if isinstance(own, Tensor)]
        self.example = torch.stack(tensors) if tensors else None
        _warn_of_other_numberings(datasets)

    @property
    def available(self) -> Sequence[str]:
        return sorted(self._readers)

    def check(self, domains: Sequence[Domain]) -> None:
        for domain in domains:
            _ = self._reader(domain).survey

    def open(self, needs: InputSpec, domain: Domain, seed: int) -> Samples:
        reader = self._reader(domain)
        labels, contents = reader.survey
        require(
            labels.max() < needs.classes,
            f"The data set '{reader.domain}' has labels up to {labels.max()}, but the model's "
            f"classes are 0 to {needs.classes - 1}. Number the classes as the model does.",
        )
        classes = list(_numbering(reader.dataset))
        label_of = {name: label for label, name in enumerate(classes)}
        notes = [f"Classes: {in_short(label_of)}, by the Dataset's class_to_idx."] * bool(classes)
        if 0 < len(classes) < needs.classes:
            notes.append(
                f"The {len(classes)} classes of '{reader.domain}' are taken for the first of the "
                f"model's {needs.classes}. If they are not, give it a target_transform."
            )
        return Samples(
            reader.names,
            labels,
            partial(reader.read, needs.images() if self.example is None else None),
            fingerprint=digest(labels.tolist()),
            class_names=classes if len(classes) == needs.classes else (),
            contents=contents,
            assumptions=notes,
            label_of=label_of,
        )

    def class_names(self) -> Sequence[str]:
        return max((_numbering(reader.dataset) for reader in self._readers.values()), key=len)

    def source(self, needs: InputSpec) -> Samples | None:
        return self.open(needs, Domain(CLEAN), seed=0)

    def image_side(self) -> int | None:
        if self.example is not None:
            return None
        readers = self._readers.values()
        inputs = (own.item(i).input for own in readers for i in spread(len(own.dataset), 5))
        return median_low(min(own.size) for own in inputs if isinstance(own, Image.Image))

    def _reader(self, domain: Domain) -> "_Reader":
        name = self.clean if domain.name == CLEAN else domain.name
        if name is None:
            raise InputError(
                "This run needs the domain that the model was trained on. Name it as "
                f"data.clean=NAME, from: {some_of(self.available)}."
            )
        return self._readers[self.named(name)]


@dataclass
class _Reader:
    """One domain's Dataset."""

    dataset: Any
    domain: str
    form: str  # of the first input of the first domain, which all must share

    def item(self, index: int) -> Item:
        item = read_item(self.dataset, index, self.domain)
        require(
            _form(item.input) == self.form,
            f"Item {index} of the data set '{self.domain}' is {_form(item.input)}, but the first "
            f"input is {self.form}. Give all inputs one shape and type, with a transform.",
        )
        return item

    def read(self, crop: Crop | None, index: int) -> Tensor | Image.Image:
        own, label = self.item(int(index))
        require(
            self.survey[0][index] == (UNLABELLED if label is None else label),
            f"Item {index} of the data set '{self.domain}' has the label {label}, unlike its "
            "`targets` or the items sampled. Make them agree, and label all items or none.",
        )
        return crop(to_rgb(own)) if crop and isinstance(own, Image.Image) else own

    @cached_property
    def names(self) -> list[str]:
        """Streams are drawn from the sorted names, so these must sort as the indices do."""
        count = len(self.dataset)
        if isinstance(self.dataset, DatasetFolder):
            root = self.dataset.root
            paths = [
                Path(os.path.relpath(path, root)).as_posix() for path, _ in self.dataset.samples
            ]
            if len(paths) == count and paths == sorted(set(paths)):
                return paths
        return [f"{index:0{max(5, len(str(count)))}d}" for index in range(count)]

    @cached_property
    def survey(self) -> tuple[NDArray[np.int64], str]:
        """Every label, and a digest of the sampled inputs."""
        sampled, hashes = {}, []
        for index in spread(len(self.dataset)):
            own, sampled[index] = self.item(index)
            hashes.append(_hash(own))
        require(
            _hash(self.item(0).input) == hashes[0],
            f"Item 0 of the data set '{self.domain}' differs each time it is read, so no run could "
            "be repeated or resumed. Remove the transforms that keep a generator of their own.",
        )
        if isinstance(self.dataset, TensorDataset):
            hashes += map(_hash, self.dataset.tensors[0].split(1024))
        return self._labels(sampled), digest(hashes)

    def _labels(self, sampled: Mapping[int, int | None]) -> NDArray[np.int64]:
        count = len(self.dataset)
        if set(sampled.values()) == {None}:
            return np.full(count, UNLABELLED, np.int64)
        labels = stated_labels(self.dataset)
        if len(labels) != count or any(labels[i] != label for i, label in sampled.items()):
            labels = [sampled[i] if i in sampled else self.item(i).label for i in range(count)]
        for index, label in enumerate(labels):
            if label is None or not 0 <= label < 2**63:
                raise InputError(
                    f"Item {index} of the data set '{self.domain}' has the label {label}. Number "
                    "the classes from 0 as the model does, and label all items or none."
                )
        return np.array(labels, np.int64)


def _require_usable(name: object, dataset: Any) -> None:
    require(
        isinstance(name, str) and name.strip() and name not in RESERVED,
        f"{name!r} cannot name a domain. Use a string other than {' and '.join(RESERVED)}.",
    )
    require(
        not isinstance(dataset, DataLoader),
        f"'{name}' is a DataLoader, but retta orders and batches the inputs. Give its .dataset.",
    )
    require(
        not isinstance(dataset, IterableDataset | str | Mapping)
        and hasattr(dataset, "__getitem__")
        and hasattr(dataset, "__len__"),
        f"'{name}' is a {type(dataset).__name__}, whose items cannot be read by index. Give a "
        "Dataset with __len__ and __getitem__, or a list of (tensor, label).",
    )
    require(len(dataset), f"The data set '{name}' is empty. Fill it, or leave it out.")


def _numbering(dataset: Any) -> Sequence[str]:
    """The class names of a torchvision Dataset, unless its labels were renumbered."""
    if getattr(dataset, "target_transform", None) or not hasattr(dataset, "class_to_idx"):
        return []
    return sorted(dataset.class_to_idx, key=dataset.class_to_idx.get)


def _warn_of_other_numberings(datasets: Mapping[str, Any]) -> None:
    """An ImageFolder numbers the folders that it finds, so a missing one shifts the rest."""
    seen: dict[str, tuple[int, str]] = {}
    for domain, dataset in datasets.items():
        for label, name in enumerate(_numbering(dataset)):
            first, other = seen.setdefault(name, (label, domain))
            if first != label:
                warnings.warn(
                    f"The class '{name}' is {first} in '{other}' but {label} in '{domain}'. "
                    "Renumber one with a target_transform, or read the folders with data=domains.",
                    stacklevel=3,
                )
                return


def _form(own: Tensor | Image.Image) -> str:
    return f"{own.dtype} of shape {tuple(own.shape)}" if isinstance(own, Tensor) else "a PIL image"


def _hash(own: Tensor | Image.Image) -> str:
    if not isinstance(own, Tensor):
        own = torch.from_numpy(np.array(to_rgb(own)))
    flat = own.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
    return digest([_form(own), hashlib.sha256(flat.view(torch.uint8).numpy().data).hexdigest()])
