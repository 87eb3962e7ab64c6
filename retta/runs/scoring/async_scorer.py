"""Scoring a step while a GPU computes the next."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from retta.runs.scoring.leg_scorer import Step


class AsyncScorer:
    """Calls `score` with each step's results on the host, in order and at most one step late.

    It takes a thread: a method waits for the device within its step, and between two steps the
    device would have nothing to do. A CPU needs its cores for the model, so it scores at once.
    """

    def __init__(self, score: Callable[[Step], None], device: torch.device) -> None:
        self._score, self._device = score, device
        self._thread = ThreadPoolExecutor(1) if runs_apart(device) else None
        self._latest: Future[None] | None = None

    def add(self, step: Step) -> None:
        if self._thread is None:
            self._score(step)
            return
        self.catch_up()
        on_host = replace(
            step,
            logits=None if step.logits is None else _to_host(step.logits),
            notes={k: _to_host(v) if isinstance(v, Tensor) else v for k, v in step.notes.items()},
            columns={name: _to_host(column) for name, column in step.columns.items()},
        )
        wait_for_copies = _mark(self._device)

        def score() -> None:
            wait_for_copies()
            self._score(on_host)

        self._latest = self._thread.submit(score)

    def catch_up(self) -> None:
        """Wait until every step is scored, and raise what the scoring raised."""
        latest, self._latest = self._latest, None
        if latest:
            latest.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self._thread:
            self._thread.shutdown()
        if error is None:
            self.catch_up()


def runs_apart(device: torch.device) -> bool:
    return device.type != "cpu"


def _to_host(tensor: Tensor) -> Tensor:
    """Start the copy, into pinned memory, without waiting for it."""
    return tensor.detach().to("cpu", non_blocking=True, copy=True)


def _mark(device: torch.device) -> Callable[[], None]:
    """Return a function that waits for the device's work so far, and for none that comes later."""
    if device.type != "cuda":
        return lambda: None
    return torch.cuda.current_stream(device).record_event().synchronize
