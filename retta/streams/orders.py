"""An order says which inputs of one domain follow which.

It is a function from the domain's labels and a numpy generator to indices. It may also declare
`names`, the inputs' names, and `length`, the `samples` setting. A longer result is cut short.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from retta.data.samples import UNLABELLED
from retta.errors import require

Indices = NDArray[np.int64]
Order = Callable[..., Any]


def listed(labels: Indices, rng: Generator) -> Indices:
    """As the manifest or the Dataset has them."""
    return np.arange(len(labels))


def shuffled(labels: Indices, rng: Generator, names: Sequence[str]) -> Indices:
    return rng.permutation(_by_name(names))


def label_shift(
    labels: Indices, rng: Generator, names: Sequence[str], length: int | None, imbalance: float
) -> Indices:
    """Each class in turn dominates an equal share of the stream. Draws are with replacement."""
    require(UNLABELLED not in labels, "Label shift needs labels. Use scenario=mild.")
    by_name, length = _by_name(names), min(length or 2 * len(labels), 2 * len(labels))
    _, sizes = np.unique(labels, return_counts=True)
    count = len(sizes)
    current = rng.permutation(count)[np.arange(length) * count // length]
    stays = 1.0 if math.isinf(imbalance) else imbalance / (imbalance + count - 1)
    other = (current + rng.integers(1, max(count, 2), length)) % count
    drawn = np.where(rng.random(length) < stays, current, other)
    by_class, starts = by_name[np.argsort(labels[by_name], kind="stable")], sizes.cumsum() - sizes
    return by_class[starts[drawn] + rng.integers(sizes[drawn])]


ORDERS: dict[str, Order] = {"shuffled": shuffled, "label_shift": label_shift, "listed": listed}


def _by_name(names: Sequence[str]) -> Indices:
    """Starting from this, a stream does not depend on how its files were listed."""
    return np.array(sorted(range(len(names)), key=names.__getitem__))
