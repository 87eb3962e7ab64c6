"""Jobs side by side on this machine."""

import os
import sys
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import submitit
import torch

from retta.launch.launcher import Launcher
from retta.launch.task import Task, settled, threads_for
from retta.runs.job import Failures
from retta.system import hardware
from retta.system.locks import claim


class _Started(NamedTuple):
    number: int
    task: Task
    job: Any  # submitit's


def run_locally(launcher: Launcher, tasks: Sequence[Task], devices: Collection[str]) -> Failures:
    """Run each task when a slot is free. Submitit would start them all at once, on one GPU."""
    environments = slots(launcher, devices, len(tasks))
    executor = submitit.LocalExecutor(tasks[0].logs)
    given = {key: value for key, value in launcher.local_parameters.items() if value is not None}
    executor.update_parameters(**given)
    waiting = list(enumerate(tasks, 1))
    running: dict[int, _Started] = {}
    failures = Failures()
    with claim(lifeline := tasks[0].logs / "launcher.lock", wait=True):
        while waiting or running:
            for slot, environment in enumerate(environments):
                if slot in running and running[slot].job.done():
                    number, task, job = running.pop(slot)
                    failures |= settled(task, _failures_of(job))
                    print(f"job {number} of {len(tasks)} has ended", file=sys.stderr)
                if slot not in running and waiting:
                    number, task = waiting.pop(0)
                    task = replace(task, environment=environment, lifeline=lifeline)
                    running[slot] = _Started(number, task, _submit(executor, task))
            time.sleep(0.1)
    return failures


def slots(launcher: Launcher, devices: Collection[str], jobs: int) -> list[dict[str, str]]:
    """Return the environment of each job that runs at one time: its GPU and its share of cores."""
    gpus = _gpus_to_share(devices)
    limits = [launcher.jobs] if launcher.jobs else []
    if launcher.jobs_per_gpu:
        limits.append(launcher.jobs_per_gpu * max(1, len(gpus)))
    width = min(min(limits, default=len(gpus) or hardware.usable_cores()), jobs)
    share = {hardware.SIDE_BY_SIDE: str(width), "OMP_NUM_THREADS": threads_for(width)}
    return [
        share | {"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)] if gpus else ""}
        for slot in range(width)
    ]


def _submit(executor: submitit.LocalExecutor, task: Task) -> Any:
    """Start the task with its number of threads, which torch reads as it is imported."""
    with submitit.helpers.clean_env(["OMP_NUM_THREADS"]):
        os.environ["OMP_NUM_THREADS"] = task.environment["OMP_NUM_THREADS"]
        try:
            return executor.submit(task)
        finally:
            del os.environ["OMP_NUM_THREADS"]


def _failures_of(job: Any) -> Failures:
    """Return what the task returned. One that was killed, or that could not start, says nothing."""
    if not job.paths.result_pickle.exists() or job.exception():
        return {}
    return job.result()


def _gpus_to_share(devices: Collection[str]) -> list[str]:
    """Return the values of CUDA_VISIBLE_DEVICES that the jobs take in turn."""
    if set(devices) == {"cpu"}:
        return []
    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = named.split(",")[:count] if named else [str(index) for index in range(count)]
    if numbered := [device for device in devices if device.startswith("cuda:")]:
        return [",".join(visible)] * len(numbered)  # so a number means what it does here
    return visible
