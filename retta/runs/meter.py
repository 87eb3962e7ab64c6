"""Measuring the time and the memory that a lane takes, apart from the runner's work beside it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from retta.runs import devices
from retta.runs.pace import Clock
from retta.system import hardware


class Meter:
    """Measures a lane. Make it first: what the process holds by then is not the lane's."""

    def __init__(self, device: torch.device, clock: Clock) -> None:
        self._device = device
        self._clock = clock
        self._others = hardware.memory_in_use(device)  # bytes; None if the system cannot tell
        self.restart(0.0, 0)

    def restart(self, seconds: float, peak: int) -> None:
        """Measure on from these figures."""
        self._seconds = seconds
        self._peak = peak
        self._has_peak = hardware.reset_peak_memory(self._device)
        self._since = self._clock()
        self._is_running = True

    @property
    def seconds(self) -> float:
        return self._seconds + self._clock() - self._since if self._is_running else self._seconds

    @property
    def peak(self) -> int:
        """The most bytes that the lane has needed at once, or 0 if that is not known."""
        return max(self._peak, self._peak_so_far()) if self._is_running else self._peak

    @contextmanager
    def unmeasured(self, leaves_memory: bool = False) -> Iterator[None]:
        """Leave out the block's time and memory. If it `leaves_memory` taken, that as well."""
        devices.synchronize(self._device)
        self._seconds, self._peak = self.seconds, self.peak
        self._is_running = False
        before = hardware.memory_in_use(self._device) if leaves_memory else None
        yield
        devices.synchronize(self._device)
        if leaves_memory or self._peak_so_far() > self._peak:
            after = hardware.memory_in_use(self._device)  # which also hands back what is free
            if self._others is not None and before is not None and after is not None:
                self._others += after - before
            self.restart(self._seconds, self._peak)
        self._since, self._is_running = self._clock(), True

    def _peak_so_far(self) -> int:
        if self._others is None or not self._has_peak:
            return 0
        return hardware.peak_in_use(self._device) - self._others
