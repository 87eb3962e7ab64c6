"""What is searched: for each setting a list of values or an interval."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from retta.config.overrides import interval_of, value_of
from retta.errors import require

_WIDE = 10  # an interval whose ends are this many times apart is searched on a log scale
_NEAR_END = 0.13  # of an interval: a little more than the outermost of four even points


@dataclass(frozen=True)
class Values:
    spellings: Sequence[str]

    @property
    def count(self) -> float:
        return len(self.spellings)

    @property
    def examples(self) -> Sequence[str]:
        return self.spellings

    def at(self, share: float) -> str:
        """The value that lies that share of the way through."""
        ordered = self._by_size() or self.spellings
        return ordered[min(int(share * len(ordered)), len(ordered) - 1)]

    def edge(self, spelling: str) -> str | None:
        ordered = self._by_size()
        return {ordered[0]: "lower", ordered[-1]: "upper"}.get(spelling) if ordered else None

    def _by_size(self) -> list[str]:
        """Empty unless all are numbers."""
        are_numbers = all(type(value_of(own)) in (int, float) for own in self.spellings)
        return sorted(self.spellings, key=value_of) if are_numbers else []

    def __str__(self) -> str:
        return ", ".join(self.spellings)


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
    def examples(self) -> Sequence[str]:
        return [self.at(0), self.at(1)]

    def at(self, share: float) -> str:
        """To a hundredth of the interval or finer, so that a paper can print it."""
        low, high = self._scaled(self.low), self._scaled(self.high)
        value = (math.exp if self.is_log else float)(low + share * (high - low))
        if self.is_whole:
            return str(round(value))
        span = value * min(high - low, 1) if self.is_log else high - low
        rounded = round(value, 2 - math.floor(math.log10(span)))
        return repr(float(min(max(rounded, self.low), self.high)))

    def edge(self, spelling: str) -> str | None:
        low, own, high = map(self._scaled, (self.low, value_of(spelling), self.high))
        share = (own - low) / (high - low)
        return "lower" if share <= _NEAR_END else "upper" if share >= 1 - _NEAR_END else None

    def _scaled(self, value: float) -> float:
        return math.log(value) if self.is_log else value

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}{' on a log scale' * self.is_log}"


Range = Values | Interval
Space = Mapping[str, Range]


def range_of(key: str, spellings: Sequence[str]) -> Range | None:
    """None for a single value."""
    if (interval := interval_of(spellings[0])) is None:
        distinct = {repr(value_of(own)): own for own in spellings}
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
    return math.prod(own.count for own in space.values())
