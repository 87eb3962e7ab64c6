"""Taking a user's torch Dataset apart: an item's input and label, and all labels at once."""

import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from retta.data.labels.entries import LABEL_HEADS
from retta.data.spelling import alphanumeric, class_order
from retta.errors import InputError, require, some_of
from retta.system.hashing import derive_seed

_INPUT_KEYS = ("pixelvalues", "image", "img", "input", "inputs", "x")  # best first


class DatasetItem(NamedTuple):
    input: Tensor | Image.Image
    label: int | None


def read_item(dataset: Any, index: int, domain: str) -> DatasetItem:
    """Read an item, alike at every call and in every process, even under random transforms."""
    with _seeded(derive_seed("item", index)):
        item = dataset[index]
    where = f"Item {index} of the data set '{domain}'"
    if isinstance(item, Mapping):
        value, label = item[_input_key(item, where)], item.get(_label_key(item))
    elif isinstance(item, tuple | list):
        value, label = [*item, None, None][:2]
    else:
        value, label = item, None
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        value = torch.from_numpy(value.copy())
    if not isinstance(value, Tensor | Image.Image):
        raise InputError(
            f"{where} holds a {type(value).__name__}. Return (tensor or PIL image, label), or "
            "a dict with the keys 'image' and 'label'."
        )
    require(
        not isinstance(value, Tensor) or value.dtype != torch.uint8,
        f"{where} is uint8, but the model gets tensors as they are. Convert it to floats, "
        "normalised as in the model's training.",
    )
    number = _whole_number(label)
    if label is not None and number is None:
        raise InputError(
            f"{where} has the label {label!r:.60}. Give the index of its class, as an integer."
        )
    return DatasetItem(value, number)


def _input_key(item: Mapping[Any, Any], where: str) -> Any:
    """Return the key of a dict's input: a usual one, or that of its only image or array."""
    arrays = [key for key, value in item.items() if _is_input(value) and key != _label_key(item)]
    usual = [key for name in _INPUT_KEYS for key in arrays if alphanumeric(str(key)) == name]
    require(
        usual or len(arrays) == 1,
        f"{where} has the keys {some_of(list(map(str, item)))}. Give its input, a tensor or a PIL "
        "image, the key 'image', and its class the key 'label'.",
    )
    return (usual or arrays)[0]


def _is_input(value: Any) -> bool:
    return isinstance(value, Image.Image) or (
        isinstance(value, Tensor | np.ndarray) and value.ndim > 0
    )


def _label_key(keys: Collection[Any]) -> Any:
    return next(
        (key for head in LABEL_HEADS for key in keys if alphanumeric(str(key)) == head), None
    )


def stated_classes(dataset: Any) -> list[Sequence[str]]:
    """Return, for each item, the classes that its Dataset numbers from 0, if it names them."""
    if isinstance(dataset, Subset):
        whole = stated_classes(dataset.dataset)
        return [whole[index] for index in dataset.indices]
    if isinstance(dataset, ConcatDataset):
        return [names for part in dataset.datasets for names in stated_classes(part)]
    if (key := _hub_label_key(dataset)) is not None:
        return [getattr(dataset.features[key], "names", ())] * len(dataset)
    listed = {
        name: label for label, name in enumerate(class_order(getattr(dataset, "classes", ())))
    }
    labels: dict[Any, int] = getattr(dataset, "class_to_idx", listed)
    is_plain = sorted(labels.values()) == list(range(len(labels)))  # or it was made for the model
    is_kept = is_plain and not getattr(dataset, "target_transform", None)
    return [[*map(str, sorted(labels, key=labels.__getitem__))] if is_kept else ()] * len(dataset)


def _hub_label_key(dataset: Any) -> Any:
    """Return the column of labels, if this is a Dataset of Hugging Face's datasets package."""
    is_hubs = type(dataset).__module__.startswith("datasets.arrow_dataset")
    return _label_key(dataset.features) if is_hubs else None


def stated_labels(dataset: Any) -> list[int | None]:
    """Return what a Dataset says its labels are, with no input decoded. It may be wrong, or []."""
    if isinstance(dataset, Subset):
        whole = stated_labels(dataset.dataset)
        return [whole[i] for i in dataset.indices] if len(whole) == len(dataset.dataset) else []  # type: ignore[arg-type]
    if isinstance(dataset, ConcatDataset):
        return [label for part in dataset.datasets for label in stated_labels(part)]
    if isinstance(dataset, TensorDataset):
        return [_whole_number(label) for labels in dataset.tensors[1:2] for label in labels]
    if (key := _hub_label_key(dataset)) is not None:
        return list(map(_whole_number, dataset.with_format(None)[key][:]))
    targets = getattr(dataset, "targets", None)
    if not isinstance(targets, list | tuple | np.ndarray | Tensor):
        return []
    numbers = list(map(_whole_number, targets))
    transform = getattr(dataset, "target_transform", None)
    if transform is None or None in numbers:
        return numbers
    with _seeded(0):
        return [_whole_number(transform(number)) for number in numbers]


def _whole_number(label: Any) -> int | None:
    if isinstance(label, Tensor | np.ndarray | np.generic) and np.prod(label.shape) == 1:
        label = label.item()
    return int(label) if isinstance(label, int) else None


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators that transforms draw from, and put them back afterwards."""
    python, numpy, cpu = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would reseed the GPUs too
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(cpu)
