"""Making batches in worker processes, which outlive a stop signal but never their loop."""

import pickle
import signal
import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.util import Finalize
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from retta.system.signals import STOP_SIGNALS

KILLED_WORKER_ADVICE = (
    "A process that decodes its inputs was killed, most often for lack of memory or of room in "
    "/dev/shm. Run it again with more memory or fewer workers; workers=0 uses none."
)

_SECONDS_TO_LEAVE = 0.5  # a worker that takes longer is busy for nothing, or stuck in a read

Batch = TypeVar("Batch", bound=Iterable[Any])


def decoded(batches: Dataset[Batch], steps: range, workers: int, pin: bool) -> Iterator[Batch]:
    """Yield the batches of these steps. A worker's error is raised as if there were no workers."""
    loader = DataLoader(
        _Reporting(batches) if workers else batches,
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        worker_init_fn=_ignore_stop_signals,
        pin_memory=pin,
        generator=torch.Generator(),  # or the loader would draw from the caller's
    )
    loading = iter(loader)
    if not workers:
        yield from loading
        return
    # A traceback can keep this generator open, so it also runs at exit, before the wait for them.
    end_workers = Finalize(None, _end_workers, [loading], exitpriority=100)
    try:
        for batch in loading:
            if isinstance(batch, Exception):
                raise batch
            yield batch
    finally:
        end_workers()


def is_killed_worker(error: BaseException) -> bool:
    """Tell whether torch reports a dead worker, which it does from a signal handler, anywhere."""
    return isinstance(error, RuntimeError) and str(error).startswith("DataLoader worker (pid")


@dataclass(frozen=True)
class _Reporting(Dataset[Any]):
    """Return a batch's exception in its place, since torch would replace the message."""

    batches: Dataset[Any]

    def __getitem__(self, step: int) -> Any:
        try:
            batch = self.batches[step]
            for part in batch:
                if isinstance(part, Tensor):  # if the queue met a full /dev/shm, it would drop it
                    part.share_memory_()
        except Exception as error:
            return _portable(error)
        return batch


def _portable(error: Exception) -> Exception:
    """Return a copy that can cross to another process, with its traceback as a note."""
    copy: Exception = RuntimeError(f"{type(error).__name__}: {error}")
    with suppress(Exception):
        copy = pickle.loads(pickle.dumps(error))
    copy.add_note(f"In a decoding worker:\n{''.join(traceback.format_exception(error))}")
    return copy


def _ignore_stop_signals(worker: int) -> None:
    """Keep a worker alive for the step in hand: Slurm and terminals signal every process."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _end_workers(loading: Any) -> None:
    """Ask the workers to leave, and then kill them. They ignore the SIGTERM that torch sends."""

    def kill() -> None:
        for worker in loading._workers:
            worker.kill()

    (patience := threading.Timer(_SECONDS_TO_LEAVE, kill)).start()
    try:
        with suppress(RuntimeError):  # that one was killed
            loading._shutdown_workers()
    finally:
        patience.cancel()
        kill()
