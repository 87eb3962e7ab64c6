"""Where jobs run: in this process, side by side on this machine, or on Slurm."""

import logging
import os
import queue
import shutil
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from retta.cli import slurm
from retta.cli.builder import build_logger
from retta.cli.composer import Composed, Composer
from retta.cli.remote import Task
from retta.cli.words import quoted
from retta.errors import first_line, require, require_count
from retta.hashing import digest
from retta.locks import claim
from retta.optional import import_optional
from retta.runs import devices, hardware
from retta.runs.cells import Episode
from retta.runs.claims import note_failure, read_status
from retta.runs.job import Job
from retta.runs.worker import Failures, run_job


class Planned(NamedTuple):
    composed: Composed
    job: Job
    episodes: Sequence[Episode]


def check_launcher(composed: Sequence[Composed], jobs: Sequence[Job]) -> None:
    options = composed[0].config["launcher"]
    require(
        all(each.config["launcher"] == options for each in composed),
        "A sweep has one launcher. Give each launcher setting a single value.",
    )
    for key, least in (("jobs", 1), ("gpus", 0), ("cpus", 1), ("minutes", 1), ("array_width", 1)):
        if options.get(key) is not None:
            require_count(f"launcher.{key}", options[key], least)
    if composed[0].launcher in ("LocalLauncher", "SlurmLauncher"):
        import_optional("submitit", "This launcher")
    if composed[0].launcher != "SlurmLauncher":
        for device in {job.device for job in jobs}:
            devices.resolve_device(device)
    elif not composed[0].config["dry_run"]:
        require(
            shutil.which("sbatch"), "sbatch is not on PATH. Launch from the cluster's login node."
        )


def launch(composer: Composer, planned: Sequence[Planned], group: str) -> Failures | None:
    """The causes of what failed, or None if the jobs were only submitted."""
    first = planned[0]
    if first.composed.launcher == "BasicLauncher":
        return {
            folder: cause
            for composed, job, episodes in planned
            for folder, cause in run_job(
                job, episodes, build_logger(composed.config, group)
            ).items()
        }
    logs = first.job.output / ".jobs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
    logs.mkdir(parents=True)
    # As an override, since each job composes its own configuration from those.
    place = f"hydra.sweep.dir={quoted(str(logs))}"
    config = composer.compose([*first.composed.overrides, place], RunMode.MULTIRUN)
    folders = [[episode.folder for episode in each.episodes] for each in planned]
    task = Task(folders, group, [str(folder) for folder in (*composer.user_folders, Path.cwd())])
    batch = _Batch(composer, config, planned, task, logs)
    print(f"{len(planned)} job(s), with logs in {logs}", file=sys.stderr)
    run = {"LocalLauncher": batch.run_locally, "SlurmLauncher": batch.run_on_slurm}
    return run.get(first.composed.launcher, batch.run_all)()


def group_name(composer: Composer, planned: Sequence[Planned]) -> str:
    """The same for every start of the same sweep."""
    folders = [str(episode.folder) for each in planned for episode in each.episodes]
    return f"{composer.name.replace('config', 'retta')}-{digest(folders)[:8]}"


class _Batch(NamedTuple):
    composer: Composer
    config: DictConfig
    planned: Sequence[Planned]
    task: Task
    logs: Path

    def run_all(self) -> Failures:
        return self._run(self._launcher(self.task), range(len(self.planned)))

    def run_locally(self) -> Failures:
        """Submitit would start every job at once and on the same GPU, so each waits for a slot."""
        gpus = _gpu_slots({each.job.device for each in self.planned})
        cores = hardware.usable_cores()
        width = min(self.config.launcher.get("jobs") or len(gpus) or cores, len(self.planned))
        lifeline, slots = self.logs / "launcher.lock", queue.SimpleQueue[Launcher]()
        for slot in range(width):
            environment = {"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)] if gpus else ""}
            slots.put(
                self._launcher(replace(self.task, environment=environment, lifeline=lifeline))
            )
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, cores // width)))

        def run_one(number: int) -> Failures:
            launcher = slots.get()
            try:
                return self._run(launcher, [number])
            finally:
                slots.put(launcher)
                print(f"job {number + 1} of {len(self.planned)} has ended", file=sys.stderr)

        with ThreadPoolExecutor(width) as pool, claim(lifeline, wait=True):
            outcomes = list(pool.map(run_one, range(len(self.planned))))
        return {folder: cause for outcome in outcomes for folder, cause in outcome.items()}

    def run_on_slurm(self) -> Failures | None:
        """Submitit waits forever for a job that vanishes, and no longer once one dies. So it runs
        in a thread, and the queue tells when the array has ended."""
        outcome, launcher = Future[Failures](), self._launcher(self.task)
        # Past Hydra's schema, which lacks srun's arguments and would interpolate shell lines.
        launcher.params |= slurm.request(self.config).parameters  # type: ignore[attr-defined]
        numbers = range(len(self.planned))
        # On a cluster without accounting it would fill standard output with warnings about sacct.
        logging.getLogger("submitit").addFilter(lambda record: record.levelno >= logging.ERROR)
        threading.Thread(
            target=lambda: outcome.set_result(self._run(launcher, numbers, settle=False)),
            daemon=True,
        ).start()
        while len(submitted := list(self.logs.rglob("*_submitted.pkl"))) < len(self.planned):
            if outcome.done():  # sbatch refused
                return self._settled(numbers, outcome.result())
            time.sleep(0.1)
        array = submitted[0].name.partition("_")[0]
        print(f"Submitted as Slurm job {array}. See `retta status`.", file=sys.stderr)
        if not self.config.launcher.get("wait", True):
            time.sleep(1)  # submitit writes the last job's file after its name appears
            return None
        try:
            while _is_queued(array):
                time.sleep(self.config.launcher.get("poll_seconds", 20))
        except KeyboardInterrupt:
            print(f"The jobs run on. To stop them: scancel {array}", file=sys.stderr)
            raise
        time.sleep(1.5)  # submitit polls once a second
        return self._settled(numbers, outcome.result() if outcome.done() else {})

    def _launcher(self, task: Task) -> Launcher:
        context = HydraContext(self.composer.hydra.config_loader, Callbacks(self.config))
        return Plugins.instance().instantiate_launcher(context, task, self.config)

    def _run(self, launcher: Launcher, numbers: Sequence[int], settle: bool = True) -> Failures:
        failures = Failures()
        try:
            returns = launcher.launch(
                [self.planned[n].composed.overrides for n in numbers], numbers[0]
            )
        except Exception as error:  # a job died, or was never accepted
            refused = not any(self.logs.rglob("*_submitted.pkl"))
            cause = f"The job could not be submitted: {first_line(error)}."
            failures = dict.fromkeys(self._folders(numbers), cause) if refused else {}
        else:
            for number, returned in zip(numbers, returns, strict=True):
                if returned.status == JobStatus.COMPLETED:
                    failures |= returned.return_value
                else:
                    cause = f"{first_line(returned._return_value)}."
                    failures |= dict.fromkeys(self._folders([number]), cause)
        return self._settled(numbers, failures) if settle else failures

    def _settled(self, numbers: Sequence[int], failures: Failures) -> Failures:
        """Give each unfinished episode of jobs that have ended a cause, here and on the disk."""
        causes = Failures()
        for folder in self._folders(numbers):
            status = read_status(folder)
            if status.state != "done":
                own = status.detail if status.state == "failed" else "Its job ended early"
                causes[folder] = failures.get(folder) or f"{own.rstrip('.')}. See {self.logs}"
                note_failure(folder, causes[folder])
        return causes

    def _folders(self, numbers: Sequence[int]) -> list[Path]:
        return [folder for number in numbers for folder in self.task.folders[number]]


def _gpu_slots(asked: set[str]) -> list[str]:
    """The values of CUDA_VISIBLE_DEVICES for jobs that run side by side."""
    if numbered := [device for device in asked if device.startswith("cuda:")]:
        return [",".join(_visible_gpus())] * len(numbered)  # so a number means what it does here
    return [] if asked == {"cpu"} else _visible_gpus()


def _visible_gpus() -> list[str]:
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


def _is_queued(job_id: str) -> bool:
    answer = subprocess.run(
        ["squeue", "--noheader", "--jobs", job_id], capture_output=True, text=True
    )
    if answer.returncode:  # an old job is forgotten; any other error is the controller being busy
        return "Invalid job id" not in answer.stderr
    return bool(answer.stdout.strip())
