"""Holding back a request to stop until the work can be saved."""

import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)


class Interrupted(BaseException):
    """A signal ended the job. Not an Exception: it is no failure of the cell in hand."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


class Signals:
    """Holds stop signals until the job delivers them.

    A second Ctrl-C or SIGTERM is not held, since the step in hand may be stuck in a read.
    Within `echo_seconds` it is taken for the same request, which a wrapper has passed on.
    """

    def __init__(self, echo_seconds: float = 0.05) -> None:
        self.pending: list[int] = []
        self.stopping = False  # whether an exception in flight came from a signal's handler
        self._replaced: dict[int, Any] = {}
        self._echo_seconds, self._asked_at = echo_seconds, math.inf

    @contextmanager
    def held(self) -> Iterator[None]:
        if threading.current_thread() is threading.main_thread():
            self._replaced = {number: signal.signal(number, self._hold) for number in STOP_SIGNALS}
        try:
            yield
        finally:
            for number, handler in self._replaced.items():
                signal.signal(number, handler)

    def deliver(self) -> None:
        """Hand what has arrived to the handlers it was meant for.

        Submitit's requeues the job and exits on SIGUSR2, and lets it run on after SIGTERM.
        """
        while self.pending:
            number = self.pending.pop(0)
            handler = self._replaced[number]
            self.stopping = True
            if not callable(handler):
                raise Interrupted(number)
            try:
                handler(number, None)
            except Exception as error:  # out of requeues
                raise Interrupted(number) from error
            self.stopping = False

    def _hold(self, number: int, frame: Any) -> None:
        self.pending.append(number)
        handler = self._replaced.get(number)
        is_fatal = not callable(handler) or handler is signal.default_int_handler
        if number == signal.SIGUSR2 or not is_fatal:
            return
        if time.monotonic() - self._asked_at > self._echo_seconds:
            self.pending = [number]
            self.deliver()
        elif self._asked_at == math.inf:
            self._asked_at = time.monotonic()
            with suppress(OSError):  # and not by print, which may be what was interrupted
                os.write(2, b"Saving after this step. A second signal stops at once.\n")
