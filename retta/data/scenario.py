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

SCHEDULES = ("episodic", "continual", "lifelong", "mixed", "gradual")


class Stage(NamedTuple):
    """One corruption at one severity, which gives one result."""

    corruption: str
    severity: int
    after: str | None = None  # for a clean pass, the corruption it follows

    @property
    def name(self) -> tuple[str, str | None]:
        """What seeds it. Severities share their order, so that only the noise differs."""
        return self.corruption, self.after

    @property
    def title(self) -> str:
        return f"clean_after_{self.after}" if self.after else self.corruption


# The stages whose inputs make one unbroken stream of batches. Most legs have a single stage.
Leg = Sequence[Stage]


@dataclass(frozen=True)
class Scenario:
    """
    Args:
        order: of one stage's inputs: "shuffled", "label_shift", or "listed" as in a manifest.
        imbalance: under label shift, how much likelier the current class is than any other.
        schedule: "episodic" resets before each corruption. The others never do: "continual"
            takes the corruptions in turn, "lifelong" puts the clean set after each, "gradual"
            takes each from severity 1 up and down again, and "mixed" interleaves them.
    """

    order: str = "shuffled"
    imbalance: float = 500_000
    schedule: str = "episodic"

    def __post_init__(self) -> None:
        require_choice("scenario.order", self.order, ("shuffled", "label_shift", "listed"))
        require_range("scenario.imbalance", self.imbalance, 1)
        require_choice("scenario.schedule", self.schedule, SCHEDULES)

    def severities(self, severity: int) -> range:
        return range(1 if self.schedule == "gradual" else severity, severity + 1)

    def episodes(self, corruptions: Sequence[str], severity: int) -> list[list[Leg]]:
        """The runs of legs between resets."""
        require(
            CLEAN not in corruptions or self.schedule not in ("lifelong", "gradual"),
            f"A {self.schedule} stream needs corruptions. Leave out corruption=none.",
        )
        legs: list[Leg] = []
        for name in corruptions:
            legs.append([Stage(name, level) for level in self.severities(severity)])
            if self.schedule == "lifelong":
                legs.append([Stage(CLEAN, severity, after=name)])
        if self.schedule == "mixed":
            return [[[stage for leg in legs for stage in leg]]]
        return [[leg] for leg in legs] if self.schedule == "episodic" else [legs]

    def stream(
        self, leg: Leg, sources: Sequence[Samples], seed: int, length: int | None
    ) -> NDArray[np.int64]:
        """For each place of the stream, which stage and which of its samples, as two columns.

        `length` is that of each visit to a stage. The method plays no part.
        """
        rngs = {s.name: np.random.default_rng(derive_seed(seed, "order", *s.name)) for s in leg}
        visits = list(range(len(leg)))
        if self.schedule == "gradual":
            visits += reversed(visits[:-1])
        drawn = ((i, self._indices(sources[i], length, rngs[leg[i].name])) for i in visits)
        order = np.concatenate([np.stack([np.full_like(own, i), own], 1) for i, own in drawn])
        if self.schedule == "mixed":  # each stage keeps its own order
            turns = np.random.default_rng(derive_seed(seed, "mixing")).permutation(order[:, 0])
            order[np.argsort(turns, kind="stable")] = order.copy()
        return order

    def _indices(
        self, samples: Samples, length: int | None, rng: np.random.Generator
    ) -> NDArray[np.int64]:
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
