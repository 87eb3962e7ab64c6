"""Several jobs in one Slurm allocation, each in a process of its own."""

import math
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import submitit

from retta.launch.task import Task, settled, threads_for
from retta.system import hardware
from retta.system.signals import STOP_SIGNALS

_SHARE_FOR_SAVING = 0.75  # of the warning; the rest is kept for joining the queue again


@dataclass(frozen=True)
class Pack:
    """Tasks that Slurm and submitit see as one job, and so signal and requeue as a whole."""

    tasks: Sequence[Task]
    warning_seconds: float

    def __call__(self) -> None:
        running: dict[subprocess.Popen[bytes], Task] = {}
        received: dict[int, float] = {}  # when each signal first came

        def pass_on(number: int, frame: Any) -> None:
            received.setdefault(number, time.monotonic())
            for process in running:
                process.send_signal(number)

        def is_overdue() -> bool:
            """Tell whether waiting longer for a stuck job would cost the others their requeue."""
            warned_at = received.get(signal.SIGUSR2, math.inf)
            return time.monotonic() > warned_at + _SHARE_FOR_SAVING * self.warning_seconds

        replaced = {number: signal.signal(number, pass_on) for number in STOP_SIGNALS}
        for place, task in enumerate(self.tasks):
            running[self._start(task, place)] = task
        while running and not is_overdue():
            time.sleep(0.1)
            for process in [each for each in running if each.poll() is not None]:
                task = running.pop(process)
                if process.returncode and not received:  # or it would count as still queued
                    settled(task, {})
        if signal.SIGUSR2 in received and callable(requeue := replaced[signal.SIGUSR2]):
            requeue(signal.SIGUSR2, None)

    def checkpoint(self) -> Any:
        """Return what submitit is to requeue."""
        return submitit.helpers.DelayedSubmission(self)

    def _start(self, task: Task, place: int) -> subprocess.Popen[bytes]:
        count = len(self.tasks)
        share = {hardware.SIDE_BY_SIDE: str(count), "OMP_NUM_THREADS": threads_for(count)}
        if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
            gpus = visible.split(",")
            share["CUDA_VISIBLE_DEVICES"] = gpus[place % len(gpus)]
        (file := task.experiment.with_suffix(".task")).write_bytes(pickle.dumps(task))
        return subprocess.Popen(
            [sys.executable, "-u", "-m", __name__, file], env=os.environ | share
        )


if __name__ == "__main__":
    # As under submitit, a job saves at SIGTERM and uses what time it has left.
    signal.signal(signal.SIGTERM, lambda *_: None)
    pickle.loads(Path(sys.argv[1]).read_bytes())()
