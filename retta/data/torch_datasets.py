"""The user's own torch Datasets, one per domain."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset
from torchvision.datasets import DatasetFolder

from retta.data.dataset import Stored, StoredDataSet
from retta.data.domain import ALL, CLEAN, Domain
from retta.data.images import Size, to_rgb, turned, typical_side
from retta.data.items import DatasetItem, read_item, stated_classes, stated_labels
from retta.data.labels.entries import Labels
from retta.data.labels.matching import Labelled, are_outputs, in_model, in_short
from retta.data.samples import UNLABELLED, InputSpec, Samples, evenly_spaced, numbered_names
from retta.data.spelling import WORDNET_ID
from retta.errors import InputError, require, some_of
from retta.system.hashing import digest


class TorchDatasets(StoredDataSet):
    """Map-style Datasets of (tensor, label), or dicts of them. Tensors are not changed.

    `datasets` are by the name of their domain, and `clean` names the model's own.

    >>> day = TensorDataset(torch.zeros(5, 3, 8, 8), torch.tensor([0, 1, 1, 0, 1]))
    >>> TorchDatasets({"day": day}).open(InputSpec(2, None), Domain("day"), seed=0).labels
    array([0, 1, 1, 0, 1])
    """

    natural = True

    def __init__(self, datasets: Mapping[str, Dataset[Any]], clean: str | None = None) -> None:
        require(
            isinstance(datasets, Mapping) and datasets,
            'Give the data as a mapping of domain names to Datasets, such as {"day": dataset}.',
        )
        for name, dataset in datasets.items():
            _require_usable(name, dataset)
        name, dataset = next(iter(datasets.items()))
        form = _form(read_item(dataset, 0, name).input)
        self._readers = {name: _Reader(each, name, form) for name, each in datasets.items()}
        self.clean = None if clean is None else self.named(clean)
        first = self._readers[name]
        inputs = (first.item(index % len(first.dataset)).input for index in (0, 1))
        tensors = [value for value in inputs if isinstance(value, Tensor)]
        self.example = torch.stack(tensors) if tensors else None

    @cached_property
    def held(self) -> Sequence[str]:
        return sorted(self._readers)

    def find(self, domain: Domain) -> Stored:
        if (name := self.clean if domain.name == CLEAN else domain.name) is None:
            raise InputError(
                "This run needs the domain that the model was trained on. Name it as "
                f"data.clean=NAME, from: {some_of(self.held)}."
            )
        reader = self._readers[self.named(name)]
        numbers, contents = reader.survey
        # Each Dataset numbers only its own classes, so their names are what counts.
        pairs = list(zip(reader.classes, numbers, strict=False))
        if len(pairs) == len(numbers) and all(0 <= number < len(names) for names, number in pairs):
            found = [names[number] for names, number in pairs]
            labels = Labels(found, Path(name), True, stated=self._order, every=self.class_names())
        else:
            labels = Labels(["" if n == UNLABELLED else str(n) for n in numbers], Path(name))
        return Stored(
            reader.names,
            labels,
            reader.read,
            lambda labels: (digest(labels.tolist()), contents),
            reader.sizes,
            are_images=self.example is None,
        )

    def samples(self, stored: Stored, needs: InputSpec) -> Samples:
        labels, order = stored.labels, self._order
        if not labels.are_folders:
            result = Labelled([int(each or UNLABELLED) for each in labels.found], needs.class_names)
        elif _keeps_its_numbers(order, needs):
            label_of = {name: label for label, name in enumerate(order)}
            note = (
                f"Classes: {in_short(label_of)}. They are taken for the first of the model's "
                f"{needs.classes}, in that order. If they are not, give each Dataset a "
                "target_transform."
            )
            names = order if len(order) == needs.classes else ()
            result = Labelled([label_of[name] for name in labels.found], names, label_of, [note])
        else:
            return super().samples(stored, needs)
        require(
            max(result.labels) < needs.classes,
            f"The data set '{labels.where}' has labels up to {max(result.labels)}, but the model's "
            f"classes are 0 to {needs.classes - 1}. Number the classes as the model does.",
        )
        return stored.samples(needs, result)

    def source(self, needs: InputSpec) -> Samples | None:
        return self.open(needs, Domain(CLEAN), seed=0)

    def labelled_source(self, needs: InputSpec) -> Samples | None:
        return self.source(needs)

    def source_size(self) -> None:
        return None

    def class_names(self) -> Sequence[str]:
        return self._order or sorted({name for names in self._class_lists for name in names})

    def image_side(self) -> int | None:
        return typical_side([size for reader in self._readers.values() for size in reader.sizes(5)])

    @cached_property
    def _class_lists(self) -> list[Sequence[str]]:
        lists = (names for reader in self._readers.values() for names in reader.classes)
        return list({id(names): names for names in lists}.values())

    @cached_property
    def _order(self) -> Sequence[str]:
        """Return the classes as the Dataset that has them all orders them, if one does."""
        longest = max(self._class_lists, key=len, default=())
        return longest if all({*names} <= {*longest} for names in self._class_lists) else ()


@dataclass
class _Reader:
    """One domain's Dataset."""

    dataset: Any
    domain: str
    form: str  # of the first input of the first domain, which all must share

    def item(self, index: int) -> DatasetItem:
        item = read_item(self.dataset, index, self.domain)
        require(
            _form(item.input) == self.form,
            f"Item {index} of the data set '{self.domain}' is {_form(item.input)}, but the first "
            f"input is {self.form}. Give all inputs one shape and type, with a transform.",
        )
        return item

    def read(self, index: int) -> Tensor | Image.Image:
        value, label = self.item(int(index))
        require(
            self.survey[0][index] == (UNLABELLED if label is None else label),
            f"Item {index} of the data set '{self.domain}' has the label {label}, unlike its "
            "`targets` or the items sampled. Make them agree, and label all items or none.",
        )
        return _upright(value) if isinstance(value, Image.Image) else value

    def sizes(self, most: int) -> list[Size]:
        inputs = (self.item(index).input for index in evenly_spaced(len(self.dataset), most))
        return [value.size for value in inputs if isinstance(value, Image.Image)]

    @cached_property
    def classes(self) -> list[Sequence[str]]:
        return stated_classes(self.dataset)

    @cached_property
    def names(self) -> list[str]:
        """Return the files' paths if they sort as the indices do, or else the indices."""
        count = len(self.dataset)
        if isinstance(self.dataset, DatasetFolder):
            root = self.dataset.root
            paths = [
                Path(os.path.relpath(path, root)).as_posix() for path, _ in self.dataset.samples
            ]
            if len(paths) == count and paths == sorted(set(paths)):
                return paths
        return numbered_names(count)

    @cached_property
    def survey(self) -> tuple[list[int], str]:
        """Read every label, and a sample of the inputs."""
        sampled, hashes = {}, []
        for index in evenly_spaced(len(self.dataset)):
            value, sampled[index] = self.item(index)
            hashes.append(_hash(value))
        require(
            _hash(self.item(0).input) == hashes[0],
            f"Item 0 of the data set '{self.domain}' differs each time it is read, so no run could "
            "be repeated or resumed. Remove the transforms that keep a generator of their own.",
        )
        if isinstance(self.dataset, TensorDataset):
            hashes += map(_hash, self.dataset.tensors[0].split(1024))
        return self._labels(sampled), digest(hashes)

    def _labels(self, sampled: Mapping[int, int | None]) -> list[Any]:
        count = len(self.dataset)
        if set(sampled.values()) == {None}:
            return [UNLABELLED] * count
        labels = stated_labels(self.dataset)
        if len(labels) != count or any(labels[i] != label for i, label in sampled.items()):
            labels = [sampled[i] if i in sampled else self.item(i).label for i in range(count)]
        for index, label in enumerate(labels):
            if label is None or not 0 <= label < 2**63:
                raise InputError(
                    f"Item {index} of the data set '{self.domain}' has the label {label}. Number "
                    "the classes from 0 as the model does, and label all items or none."
                )
        return labels


def _keeps_its_numbers(order: Sequence[str], needs: InputSpec) -> bool:
    """Tell whether a Dataset's own labels hold, where the usual rules give others or none."""
    if not order or in_model(order, needs):
        return False
    is_imagenets = needs.classes == 1000
    if are_outputs(order, needs.classes):  # a user's own model learnt them with 10 before 2
        return not (is_imagenets or needs.class_names)
    return len(order) != needs.classes and not (is_imagenets and any(map(WORDNET_ID.match, order)))


def _require_usable(name: object, dataset: Any) -> None:
    require(
        isinstance(name, str) and name.strip() and name not in (ALL, CLEAN),
        f"{name!r} cannot name a domain. Use a string other than {ALL} and {CLEAN}.",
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


def _upright(image: Image.Image) -> Image.Image:
    return turned(to_rgb(image), image)


def _form(value: Tensor | Image.Image) -> str:
    return (
        f"{value.dtype} of shape {tuple(value.shape)}"
        if isinstance(value, Tensor)
        else "a PIL image"
    )


def _hash(value: Tensor | Image.Image) -> str:
    if not isinstance(value, Tensor):
        value = torch.from_numpy(np.array(_upright(value)))
    flat = value.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
    return digest([_form(value), hashlib.sha256(flat.view(torch.uint8).numpy().data).hexdigest()])
