"""Handing a sweep's jobs to its launcher."""

import shutil
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import torch

from retta.errors import require
from retta.launch.launcher import Launcher
from retta.launch.task import Task, task_of
from retta.runs.devices import resolve_device
from retta.runs.experiment import Experiment
from retta.runs.job import Failures, Job, joined, run_job
from retta.runs.loggers import Logger
from retta.runs.preflight.preflight import announced
from retta.runs.resources import Resources
from retta.score.estimators import score_matching
from retta.system.optional import import_optional


def check_launcher(launcher: Launcher, experiments: Sequence[Experiment], dry_run: bool) -> None:
    if launcher.kind != "serial":
        import_optional("submitit", "This launcher")
    if launcher.kind != "slurm":
        for device in {experiment.device for experiment in experiments}:
            resolve_device(device)
    elif not dry_run:
        require(
            shutil.which("sbatch"), "sbatch is not on PATH. Launch from the cluster's login node."
        )
    require(
        launcher.request.gpus < 2
        or not launcher.jobs_per_gpu
        or all(":" not in e.device for e in experiments),
        "launcher.jobs_per_gpu gives each job one of the GPUs, so use device=cuda, with no number.",
    )
    if launcher.kind == "serial" and not dry_run:
        for device in {each.device for each in experiments if each.method.fuse is True}:
            x = torch.ones(2, 2, device=resolve_device(device))
            score_matching(torch.relu, x, x, fuse=True)  # no compiler? Say so now


def split(jobs: Sequence[Job]) -> list[Job]:
    """Make a job of each episode. It keeps the whole experiment, and so gives the same cells."""
    return [Job(experiment, [episode]) for experiment, episodes in jobs for episode in episodes]


def alike_together(jobs: Sequence[Job]) -> list[Job]:
    """Put the jobs of one method and model in a row, so that those of a pack end together."""
    alike = defaultdict(list)
    for job in jobs:
        alike[repr(job.experiment.settings["method"]), job.experiment.model].append(job)
    return [job for group in alike.values() for job in group]


def launch(
    launcher: Launcher, jobs: Sequence[Job], resources: Resources, group: str, keep_going: bool
) -> Failures | None:
    """Run the jobs. Return the causes of what failed, or None if they were only submitted."""
    to_tasks = partial(_tasks, launcher, resources, group)
    if launcher.kind == "slurm":
        from retta.launch.slurm import run_on_slurm

        return run_on_slurm(launcher, jobs, to_tasks)
    with announced(jobs, is_queued=False):
        if launcher.kind == "serial":
            return joined(run_job(job, resources, group, keep_going) for job in jobs)
        from retta.launch.local import run_locally

        return run_locally(launcher, to_tasks(jobs), {job.experiment.device for job in jobs})


def _tasks(launcher: Launcher, resources: Resources, group: str, jobs: Sequence[Job]) -> list[Task]:
    """Save what jobs in other processes need, in a new folder for their logs."""
    experiments = [job.experiment for job in jobs]
    for cache in {experiment.cache for experiment in experiments}:
        resources.files.save(cache)
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
    (logs := experiments[0].output / ".jobs" / name).mkdir(parents=True)
    tasks = [
        task_of(job, logs / f"experiment{number}.pkl", group, launcher.import_paths)
        for number, job in enumerate(jobs)
    ]
    # A job in another process meets its own device, and reports on it in its log.
    ways = {f"device={each.device} in {each.settings['precision']}" for each in experiments}
    Logger().say_once(f"Jobs run with {' or '.join(sorted(ways))}", resources.said)
    print(f"{len(jobs)} job(s), with logs in {logs}", file=sys.stderr)
    return tasks
