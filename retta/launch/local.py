"""Jobs side by side on this machine."""

import os
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import submitit
import torch

from retta.errors import first_line
from retta.launch.launcher import Launcher
from retta.launch.task import Task, settled, threads_for
from retta.runs.job import Failures
from retta.system import hardware
from retta.system.locks import claim


def run_locally(launcher: Launcher, tasks: Sequence[Task], devices: set[str]) -> Failures:
    """Submitit would start every job at once and on the same GPU, so each waits for a slot."""
    gpus, logs = _gpu_slots(devices), tasks[0].logs
    packed = launcher.jobs_per_gpu and launcher.jobs_per_gpu * max(1, len(gpus))
    limits = [limit for limit in (launcher.options.get("jobs"), packed) if limit]
    width = min(min(limits, default=len(gpus) or hardware.usable_cores()), len(tasks))
    threads, share = threads_for(width), {hardware.SIDE_BY_SIDE: str(width)}
    executor = submitit.AutoExecutor(logs, cluster="local")
    executor.update_parameters(**launcher.parameters)
    waiting, running, failures = list(enumerate(tasks, 1)), dict[int, Any](), Failures()
    with claim(lifeline := logs / "launcher.lock", wait=True):
        while waiting or running:
            for slot in range(width):
                if slot in running and running[slot][2].done():
                    number, task, submitted = running.pop(slot)
                    failures |= settled(task, _outcome_of(submitted, task))
                    print(f"job {number} of {len(tasks)} has ended", file=sys.stderr)
                if slot not in running and waiting:
                    number, task = waiting.pop(0)
                    visible = {"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)] if gpus else ""}
                    task = replace(task, environment=share | visible, lifeline=lifeline)
                    running[slot] = number, task, _submit(executor, task, threads)
            time.sleep(0.1)
    return failures


def _submit(executor: Any, task: Task, threads: str) -> Any:
    """torch reads its number of threads as it is imported, which is before a task runs."""
    with submitit.helpers.clean_env(["OMP_NUM_THREADS"]):
        os.environ["OMP_NUM_THREADS"] = threads
        try:
            return executor.submit(task)
        finally:
            del os.environ["OMP_NUM_THREADS"]


def _outcome_of(submitted: Any, task: Task) -> Failures:
    """What a submitit job that has ended says of itself. A killed one says nothing."""
    try:
        return submitted.result() if submitted.paths.result_pickle.exists() else {}
    except Exception as error:  # submitit's own, with its traceback in the log
        cause = [line for line in str(error).splitlines() if "Error" in line][-1:]
        return dict.fromkeys(task.identities, f"{(cause or [first_line(error)])[0]}.")


def _gpu_slots(asked: set[str]) -> list[str]:
    """The values of CUDA_VISIBLE_DEVICES for jobs that run side by side."""
    if numbered := [device for device in asked if device.startswith("cuda:")]:
        return [",".join(_visible_gpus())] * len(numbered)  # so a number means what it does here
    return [] if asked == {"cpu"} else _visible_gpus()


def _visible_gpus() -> list[str]:
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return named.split(",")[:count] if named else [str(index) for index in range(count)]
