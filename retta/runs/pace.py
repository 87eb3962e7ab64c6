"""The estimate of time: what is to come goes as fast as the steps so far, the first one apart."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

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
        # The inputs, the seconds of waiting and those of stepping: of the first step, and since.
        self._first, self._later = np.zeros((2, 3))

    def timed(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield the batches. What the caller does before it takes the next one is the step."""
        asked_at = self._clock()
        for batch in batches:
            given_at = self._clock()
            yield batch
            done_at = self._clock()
            totals = self._later if self._first.any() else self._first
            inputs = len(batch.indices) + len(batch.damaged)
            totals += inputs, given_at - asked_at, done_at - given_at
            asked_at = done_at

    @property
    def is_warm(self) -> bool:
        return bool(self._later.any())

    def pace(self) -> Pace:
        """Return the pace after the first step, or else that of the first step."""
        inputs, reading, stepping = (self._later if self.is_warm else self._first).tolist()
        first_inputs, _, first_stepping = self._first.tolist()
        warm_up = max(0.0, first_stepping - first_inputs * stepping / inputs)
        return Pace(stepping / inputs, reading / inputs, warm_up)
