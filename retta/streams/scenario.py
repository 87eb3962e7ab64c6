"""An order and a schedule together decide every stream of an experiment."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from retta.data import outliers
from retta.data.domain import Domain
from retta.data.samples import OUTLIER, Samples
from retta.errors import require, require_choice, require_count, require_range
from retta.streams.orders import ORDERS, Indices, Order, with_outliers
from retta.streams.schedules import SCHEDULES, Leg, Schedule
from retta.system.calls import call_offering
from retta.system.hashing import derive_seed

ORDER_OFFERS = ("names", "length", "imbalance")
_MOST_ROUNDS = 1000  # each cell is planned before the run starts


class Visit(NamedTuple):
    """A domain at its place in a schedule. Scoring it gives a cell."""

    domain: Domain
    after: str | None = None  # for a clean pass, the domain that it follows
    number: int = 1  # 2 when the same domain comes again

    @property
    def key(self) -> tuple[str | int | None, ...]:
        """Return what seeds its order. Severities share one, so that only the noise differs."""
        key = self.domain.name, self.after
        return (*key, self.number) if self.number > 1 else key

    @property
    def title(self) -> str:
        name = f"clean_after_{self.after}" if self.after else self.domain.name
        return f"{name}_visit{self.number}" if self.number > 1 else name


Visited = tuple[Leg, Sequence[Visit]]  # a leg, and a visit for each of its domains


@dataclass(frozen=True)
class Scenario:
    """How the inputs of an experiment's domains are made into streams.

    Args:
        order: one of `ORDERS` by name, or a function like them.
        imbalance: under label shift, how much likelier the current class is than any other.
        schedule: one of `SCHEDULES` by name, or a function like them.
        concentration, rounds: if set, they go to the order and the schedule that declare them.
        fresh_noise: whether a generated corruption is drawn anew when its domain comes again.
        outliers: where images of other classes lie, which then make up `outlier_share` of a stream.
    """

    order: Order | str = "shuffled"
    imbalance: float = 500_000
    schedule: Schedule | str = "episodic"
    concentration: float | None = None
    rounds: int | None = None
    outliers: Path | None = None
    outlier_share: float | None = None
    fresh_noise: bool = False

    def __post_init__(self) -> None:
        require_range("scenario.imbalance", self.imbalance, 1)
        if self.concentration is not None:
            require_range("scenario.concentration", self.concentration, 1e-100, 1e100)
        if self.rounds is not None:
            require_count("scenario.rounds", self.rounds)
            require_range("scenario.rounds", self.rounds, 1, _MOST_ROUNDS)
        if self.outlier_share is not None:
            require_range("scenario.outlier_share", self.outlier_share, 0.001, 0.999)
            require(
                self.outliers,
                f"This stream needs outliers. Give scenario.outliers=PATH: {outliers.FORMS}.",
            )
        for part, known in (("order", ORDERS), ("schedule", SCHEDULES)):
            if not callable(getattr(self, part)):
                require_choice(f"scenario.{part}", getattr(self, part), known)

    def episodes(self, domains: Sequence[Domain]) -> list[list[Visited]]:
        schedule = SCHEDULES[self.schedule] if isinstance(self.schedule, str) else self.schedule
        seen = Counter[tuple[Domain, str | None]]()

        def visit(domain: Domain, after: str | None) -> Visit:
            seen[domain, after] += 1
            return Visit(domain, after, seen[domain, after])

        return [
            [(leg, [visit(domain, leg.after) for domain in leg.domains]) for leg in legs]
            for legs in _as_legs(call_offering(schedule, list(domains), **self._given("rounds")))
        ]

    def noise_seed(self, seed: int, visit: Visit) -> int:
        """Return the seed of the corruption that is generated for a visit."""
        is_fresh = self.fresh_noise and visit.number > 1
        return derive_seed(seed, "noise", visit.number) if is_fresh else seed

    def places(
        self, visited: Visited, parts: Sequence[Samples], seed: int, length: int | None
    ) -> Indices:
        """Return the visit and the input at each place of a leg's stream, as two columns.

        `length` is that of each turn, without outliers. The method plays no part.
        """
        leg, visits = visited
        rngs = {v.key: np.random.default_rng(derive_seed(seed, "order", *v.key)) for v in visits}
        turns = leg.turns or range(len(visits))
        drawn = ((i, self.indices(parts[i], rngs[visits[i].key], length)) for i in turns)
        places = np.concatenate([np.stack([np.full_like(turn, i), turn], 1) for i, turn in drawn])
        if leg.mixed:  # each visit keeps its own order
            mixing = np.random.default_rng(derive_seed(seed, "mixing")).permutation(places[:, 0])
            places[np.argsort(mixing, kind="stable")] = places.copy()
        return places

    def indices(self, samples: Samples, rng: np.random.Generator, length: int | None) -> Indices:
        """Return one turn through these inputs. An order never sees the outliers among them."""
        count = int((samples.labels != OUTLIER).sum())
        known = self._ordered(samples.labels[:count], samples.names[:count], rng, length)
        if count == len(samples):
            return known
        return with_outliers(known, samples.labels, rng, self.outlier_share or 0.5)

    def _ordered(
        self, labels: Indices, names: Sequence[str], rng: np.random.Generator, length: int | None
    ) -> Indices:
        order = ORDERS[self.order] if isinstance(self.order, str) else self.order
        offers = dict(zip(ORDER_OFFERS, (names, length, self.imbalance), strict=True))
        given = call_offering(order, labels.copy(), rng, **offers, **self._given("concentration"))
        indices = np.empty(0)
        with suppress(TypeError, ValueError):
            indices = np.asarray(list(given) if hasattr(given, "__next__") else given)
        require(
            indices.ndim == 1
            and indices.size
            and indices.dtype.kind in "iu"
            and 0 <= indices.min() <= indices.max() < len(labels),
            f"An order must return a list of whole numbers from 0 to {len(labels) - 1}, which "
            f"are indices into its labels. This one returned {_briefly(given)}.",
        )
        require(
            (length or 0) <= len(indices),
            f"samples={length} is more than the {len(indices):,} that this stream has, from "
            f"{len(labels):,} inputs. Ask for fewer, or leave samples unset.",
        )
        return indices[:length].astype(np.int64)

    def _given(self, key: str) -> dict[str, Any]:
        """Return a setting as a keyword, or nothing if it is unset, so that a default holds."""
        return {} if (value := getattr(self, key)) is None else {key: value}


def _as_legs(given: Any) -> list[list[Leg]]:
    def items(value: Any) -> list[Any]:
        is_list = hasattr(value, "__iter__") and not isinstance(value, str | Domain)
        return list(value) if is_list else []

    def is_whole(leg: Any) -> bool:
        domains = items(leg.domains) if isinstance(leg, Leg) else []
        positions = set(range(len(domains)))
        has_domains = bool(domains) and all(isinstance(each, Domain) for each in domains)
        return has_domains and set(leg.turns or positions) == positions

    episodes = [
        [Leg([item]) if isinstance(item, Domain) else item for item in items(episode)]
        for episode in items(given)
    ]
    require(
        episodes and all(legs and all(map(is_whole, legs)) for legs in episodes),
        "A schedule must return a list of episodes, each a list of domains or of retta.Leg, as in "
        f"[[domains[0], domains[1]], [domains[0]]]. This one returned {_briefly(given)}.",
    )
    return episodes


def _briefly(value: object) -> str:
    return " ".join(repr(value).split())[:120]
