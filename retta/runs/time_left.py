"""How long a job has still to run."""

import time
from collections.abc import Callable, Sequence

from retta.data.domain import Domain
from retta.data.samples import Samples
from retta.runs.cells import LegCells


class TimeLeft:
    """The rest of a job is taken to go as fast as its inputs so far, the first step apart."""

    def __init__(self, open_domain: Callable[[Domain], Samples], samples: int | None) -> None:
        self._open, self._samples = open_domain, samples
        self._start: float | None = None
        self._done = self._size = self._later = 0.0

    def begin(self, leg: LegCells, later: Sequence[LegCells]) -> None:
        self._size, self._later = self._inputs(leg), sum(map(self._inputs, later))

    def step(self, steps: int) -> None:
        """One of the leg's `steps` is done."""
        if self._start is None:
            self._start = time.monotonic()
        else:
            self._done += self._size / steps

    def seconds_left(self, share_done: float) -> float | None:
        if self._start is None or not self._done:
            return None
        left = (1 - share_done) * self._size + self._later
        return left * (time.monotonic() - self._start) / self._done

    def _inputs(self, own: LegCells) -> int:
        domains = own.leg.domains
        turns = own.leg.turns or range(len(domains))
        return sum(self._samples or len(self._open(domains[turn])) for turn in turns)
