"""The order in which a stream presents a data set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retta.catalogue import CLEAN
from retta.data.samples import UNLABELLED, Samples
from retta.errors import require, require_choice, require_count, require_range
from retta.hashing import derive_seed


class Stage(NamedTuple):
    """One pass over one corruption, which gives one result."""

    corruption: str
    after: str | None = None  # for a clean pass, the corruption it follows


@dataclass(frozen=True)
class Scenario:
    """
    Args:
        order: "shuffled", "label_shift", or "listed" for the order of a list or manifest.
        imbalance: under label shift, how much likelier the current class is than any other.
        lifelong: never reset, and pass over the clean set after each corruption.
    """

    order: str = "shuffled"
    imbalance: float = 500_000
    lifelong: bool = False

    def __post_init__(self) -> None:
        require_choice("scenario.order", self.order, ("shuffled", "label_shift", "listed"))
        require_range("scenario.imbalance", self.imbalance, 1)

    def episodes(self, corruptions: Sequence[str]) -> list[list[Stage]]:
        """The runs of stages between resets."""
        if not self.lifelong:
            return [[Stage(name)] for name in corruptions]
        require(CLEAN not in corruptions, "A lifelong stream adds its own clean passes.")
        return [[stage for name in corruptions for stage in (Stage(name), Stage(CLEAN, name))]]

    def indices(
        self, samples: Samples, stage: Stage, seed: int, length: int | None
    ) -> NDArray[np.int64]:
        """Which sample comes at each place of the stream. The method plays no part."""
        full = 2 * len(samples) if self.order == "label_shift" else len(samples)
        length = full if length is None else length
        require_count("samples", length)
        require(
            length <= full,
            f"samples={length} is more than the {full:,} that this stream has, from "
            f"{len(samples):,} inputs. Ask for fewer, or leave samples unset.",
        )
        if self.order == "listed":
            return np.arange(length)
        rng = np.random.default_rng(derive_seed(seed, "order", *stage))
        by_name = np.array(sorted(range(len(samples)), key=samples.names.__getitem__))
        if self.order == "shuffled":
            return rng.permutation(by_name)[:length]
        require(UNLABELLED not in samples.labels, "Label shift needs labels. Use scenario=mild.")
        return by_name[_label_shift(samples.labels[by_name], length, self.imbalance, rng)]


def _label_shift(
    labels: NDArray[np.int64], length: int, imbalance: float, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Each class in turn dominates an equal share of the stream. Draws are with replacement."""
    _, sizes = np.unique(labels, return_counts=True)
    count = len(sizes)
    current = rng.permutation(count)[np.arange(length) * count // length]
    stays = 1.0 if math.isinf(imbalance) else imbalance / (imbalance + count - 1)
    other = (current + rng.integers(1, max(count, 2), length)) % count
    drawn = np.where(rng.random(length) < stays, current, other)
    starts = sizes.cumsum() - sizes
    return np.argsort(labels, kind="stable")[starts[drawn] + rng.integers(sizes[drawn])]
