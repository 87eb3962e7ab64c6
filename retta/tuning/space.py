"""What is searched: for each setting a list of values or an interval."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from retta.config.overrides import Choices, interval_of, spelling_of, value_of
from retta.errors import require, some_of

Candidate = Mapping[str, Any]  # a value for each setting that is searched

_WIDE = 10  # an interval whose ends are this many times apart is searched on a log scale
_NEAR_END = 0.13  # of an interval: a little more than the outermost of four even points
_MOST_EXAMPLES = 20  # a longer list of numbers is checked at its ends, like an interval


@dataclass(frozen=True)
class Values:
    values: Sequence[Any]

    @property
    def count(self) -> float:
        return len(self.values)

    @property
    def examples(self) -> Sequence[Any]:
        if self._by_size and len(self.values) > _MOST_EXAMPLES:
            return [self._by_size[0], self._by_size[-1]]
        return self.values

    def at(self, share: float) -> Any:
        """Return the value that lies that share of the way through."""
        ordered = self._by_size or self.values
        return ordered[min(int(share * len(ordered)), len(ordered) - 1)]

    def edge(self, value: Any) -> str | None:
        if not self._by_size:
            return None
        return {self._by_size[0]: "lower", self._by_size[-1]: "upper"}.get(value)

    @cached_property
    def _by_size(self) -> list[float] | None:
        are_numbers = all(type(value) in (int, float) for value in self.values)
        return sorted(self.values) if are_numbers else None

    def __str__(self) -> str:
        return some_of([_spelled(value) for value in self.values], _MOST_EXAMPLES)


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    is_log: bool
    is_whole: bool

    @property
    def count(self) -> float:
        return self.high - self.low + 1 if self.is_whole else math.inf

    @property
    def values(self) -> Sequence[int]:
        """The whole numbers in it."""
        return range(int(self.low), int(self.high) + 1)

    @property
    def examples(self) -> Sequence[float]:
        return [self.at(0), self.at(1)]

    def at(self, share: float) -> float:
        """Return the number that lies that share of the way through.

        It is rounded to a hundredth of the interval or finer, so that a paper can print it.
        """
        low, high = self._scaled(self.low), self._scaled(self.high)
        scaled = low + share * (high - low)
        value = math.exp(scaled) if self.is_log else scaled
        if self.is_whole:
            return min(max(round(value), self.low), self.high)
        span = value * min(high - low, 1) if self.is_log else high - low
        rounded = round(value, 2 - math.floor(math.log10(span)))
        return float(min(max(rounded, self.low), self.high))

    def edge(self, value: float) -> str | None:
        low, high = self._scaled(self.low), self._scaled(self.high)
        share = (self._scaled(value) - low) / (high - low)
        if share <= _NEAR_END:
            return "lower"
        return "upper" if share >= 1 - _NEAR_END else None

    def _scaled(self, value: float) -> float:
        return math.log(value) if self.is_log else value

    def __str__(self) -> str:
        ends = f"{self.low:g} to {self.high:g}"
        return f"{ends} on a log scale" if self.is_log else ends


Range = Values | Interval
Space = Mapping[str, Range]


def range_of(key: str, spellings: Sequence[str]) -> Range | None:
    """Return the range that an override gives, or None if it gives a single value."""
    interval = interval_of(spellings[0])
    if interval is None:
        distinct = {repr(value): value for value in map(value_of, spellings)}
        return Values(list(distinct.values())) if len(distinct) > 1 else None
    low, high, tags = interval
    require(
        -math.inf < low < high < math.inf,
        f"The interval of {key} must go from a smaller number to a larger one.",
    )
    require(tags <= {"log", "linear"}, f"An interval's tag is log or linear. Check that of {key}.")
    require(low > 0 or "log" not in tags, f"On a log scale, the interval of {key} must be above 0.")
    is_log = "log" in tags or ("linear" not in tags and low > 0 and high >= _WIDE * low)
    return Interval(low, high, is_log, isinstance(low, int))


def size_of(space: Space) -> float:
    return math.prod(values.count for values in space.values())


def as_choices(candidate: Candidate) -> Choices:
    """Spell a candidate's values as overrides do."""
    return {key: _spelled(value) for key, value in candidate.items()}


def _spelled(value: Any) -> str:
    is_word = isinstance(value, str) and value.isascii() and value.isidentifier()
    return value if is_word and value_of(value) == value else spelling_of(value)
