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

from retta.data.samples import OUTLIER, UNLABELLED
from retta.errors import require

Indices = NDArray[np.int64]
Order = Callable[..., Any]
_MOST_SLOTS = 100


def listed(labels: Indices, rng: Generator) -> Indices:
    """Keep the order of the manifest or the Dataset."""
    return np.arange(len(labels))


def shuffled(labels: Indices, rng: Generator, names: Sequence[str]) -> Indices:
    return rng.permutation(_by_name(names))


def label_shift(
    labels: Indices, rng: Generator, names: Sequence[str], length: int | None, imbalance: float
) -> Indices:
    """Let each class in turn dominate an equal share of the stream, drawing with replacement."""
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


def class_sorted(
    labels: Indices, rng: Generator, names: Sequence[str], length: int | None
) -> Indices:
    """Take class 0, then class 1, and so on. A shorter stream is a random sample, sorted."""
    require(UNLABELLED not in labels, "Sorting by class needs labels. Use scenario=mild.")
    chosen = shuffled(labels, rng, names)[:length]
    return chosen[np.argsort(labels[chosen], kind="stable")]


def dirichlet(
    labels: Indices,
    rng: Generator,
    names: Sequence[str],
    length: int | None,
    concentration: float = 0.1,
) -> Indices:
    """Share each class out over the slots by a draw from Dirichlet(δ, …, δ), as in RoTTA.

    The slots come in turn, and within one each class's piece comes whole, in a random order.
    """
    chosen = class_sorted(labels, rng, names, length)
    _, sizes = np.unique(labels[chosen], return_counts=True)
    slots = min(len(sizes), _MOST_SLOTS)
    shares = rng.dirichlet(np.full(slots, float(concentration)), len(sizes))
    cuts = np.rint(sizes[:, None] * shares.cumsum(1)).astype(int)
    pieces = np.diff(cuts, prepend=0)  # a row for each class
    times = np.arange(slots) + rng.random(pieces.shape)  # when each piece comes
    return chosen[np.argsort(times.repeat(pieces.ravel()), kind="stable")]


ORDERS: dict[str, Order] = {
    order.__name__: order for order in (shuffled, label_shift, listed, class_sorted, dirichlet)
}


def with_outliers(known: Indices, labels: Indices, rng: Generator, share: float) -> Indices:
    """Insert outliers at even steps among the known inputs, so that each batch has its share."""
    outliers = rng.permutation(np.flatnonzero(labels == OUTLIER))
    count = max(1, round(len(known) * share / (1 - share)))
    require(
        count <= len(outliers),
        f"This stream needs {count:,} outliers, and there are {len(outliers):,}. Lower samples, or "
        f"set scenario.outlier_share={len(outliers) / (len(outliers) + len(known)) - 5e-4:.3f}.",
    )
    return np.insert(known, np.arange(1, count + 1) * len(known) // count, outliers[:count])


def _by_name(names: Sequence[str]) -> Indices:
    """Sort the indices by name, so that a stream does not depend on how its files were listed."""
    return np.array(sorted(range(len(names)), key=names.__getitem__))
