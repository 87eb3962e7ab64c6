"""The estimate of time: what is to come goes as fast as the steps so far, the first one apart."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from retta.streams.batches import Batch

Clock = Callable[[], float]  # in seconds


class Pace(NamedTuple):
    """All in seconds."""

    per_input: float
    reading_per_input: float
    warm_up: float = 0.0  # by which a process's first step is slower

    def seconds_for(self, inputs: float, workers: int = 0) -> float:
        """Return how long so many inputs take. Workers read while the model computes."""
        if workers:
            return inputs * max(self.per_input, self.reading_per_input / workers)
        return inputs * (self.per_input + self.reading_per_input)


class Timings:
    """Times the steps of a job, and the waits for their batches."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._first: _Totals | None = None
        self._later = _Totals(0, 0.0, 0.0)

    def timed(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield the batches. What the caller does before it takes the next one is the step."""
        asked_at = self._clock()
        for batch in batches:
            given_at = self._clock()
            yield batch
            done_at = self._clock()
            inputs = len(batch.indices) + len(batch.damaged)
            self._add(_Totals(inputs, given_at - asked_at, done_at - given_at))
            asked_at = done_at

    @property
    def is_warm(self) -> bool:
        return self._later.inputs > 0

    def pace(self) -> Pace:
        """Return the pace after the first step, or else that of the first step."""
        assert self._first is not None
        inputs, reading, stepping = self._later if self.is_warm else self._first
        warm_up = max(0.0, self._first.stepping - self._first.inputs * stepping / inputs)
        return Pace(stepping / inputs, reading / inputs, warm_up)

    def _add(self, step: "_Totals") -> None:
        if self._first is None:
            self._first = step
        else:
            self._later = _Totals(
                self._later.inputs + step.inputs,
                self._later.reading + step.reading,
                self._later.stepping + step.stepping,
            )


class _Totals(NamedTuple):
    inputs: int
    reading: float
    stepping: float
