"""Measuring the time and the memory that a lane takes, apart from the runner's work beside it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from retta.runs import devices
from retta.runs.pace import Clock
from retta.system import hardware


class Meter:
    """It is made just before its lane, and what the process holds by then is not the lane's."""

    def __init__(self, device: torch.device, clock: Clock) -> None:
        self._device = device
        self._clock = clock
        self._others = hardware.memory_in_use(device)  # bytes; None if the system cannot tell
        self.restart(0.0, 0)

    def restart(self, seconds: float, peak: int) -> None:
        """Measure on from these figures."""
        self._seconds = seconds
        self._peak = peak
        self._is_watching_memory = hardware.reset_peak_memory(self._device)
        self._running_since: float | None = self._clock()

    @property
    def seconds(self) -> float:
        if self._running_since is None:
            return self._seconds
        return self._seconds + self._clock() - self._running_since

    @property
    def peak(self) -> int:
        """The most bytes that the lane has needed at once, or 0 if that is not known."""
        if self._others is None or not self._is_watching_memory:
            return self._peak
        return max(self._peak, hardware.peak_in_use(self._device) - self._others)

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """Leave the block's time out. It is for work that needs less memory than a step."""
        if self._running_since is None:
            yield
            return
        devices.synchronize(self._device)
        self._seconds, self._running_since = self.seconds, None
        yield
        devices.synchronize(self._device)
        self._running_since = self._clock()

    @contextmanager
    def unmeasured(self) -> Iterator[None]:
        """Leave out the block's time, its memory, and the memory that stays taken after it."""
        with self.untimed():
            self._peak, self._is_watching_memory = self.peak, False
            before = hardware.memory_in_use(self._device)
            yield
            after = hardware.memory_in_use(self._device)
            if self._others is not None and before is not None and after is not None:
                self._others += after - before
            self._is_watching_memory = hardware.reset_peak_memory(self._device)
