"""Taking a user's torch Dataset apart: an item's input and label, and all labels at once."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from retta.errors import InputError, require
from retta.system.hashing import derive_seed


class Item(NamedTuple):
    input: Tensor | Image.Image
    label: int | None


def read_item(dataset: Any, index: int, domain: str) -> Item:
    """The same at every call and in every process, even under random transforms."""
    with _seeded(derive_seed("item", index)):
        item = dataset[index]
    where = f"Item {index} of the data set '{domain}'"
    own, label, *_ = (*item, None, None) if isinstance(item, tuple | list) else (item, None)
    if isinstance(own, np.ndarray) and own.dtype.kind in "fiub":
        own = torch.from_numpy(own.copy())
    if not isinstance(own, Tensor | Image.Image):
        raise InputError(
            f"{where} holds a {type(own).__name__}. Return (tensor, label), or (PIL image, label)."
        )
    require(
        not isinstance(own, Tensor) or own.dtype != torch.uint8,
        f"{where} is uint8, but the model gets tensors as they are. Convert it to floats, "
        "normalised as in the model's training.",
    )
    number = _whole_number(label)
    if label is not None and number is None:
        raise InputError(
            f"{where} has the label {label!r:.60}. Give the index of its class, as an integer."
        )
    return Item(own, number)


def stated_labels(dataset: Any) -> list[int | None]:
    """What a Dataset says its labels are, with no input decoded. It may be wrong, or empty."""
    if isinstance(dataset, Subset):
        whole = stated_labels(dataset.dataset)
        return [whole[i] for i in dataset.indices] if len(whole) == len(dataset.dataset) else []  # type: ignore[arg-type]
    if isinstance(dataset, ConcatDataset):
        return [label for part in dataset.datasets for label in stated_labels(part)]
    if isinstance(dataset, TensorDataset):
        return [_whole_number(label) for labels in dataset.tensors[1:2] for label in labels]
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
