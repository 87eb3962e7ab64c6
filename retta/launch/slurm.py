"""Jobs in Slurm's queue: submitting those that are not there, and waiting for them all."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import submitit

from retta.errors import first_line, require
from retta.launch.launcher import Launcher
from retta.launch.pack import Pack
from retta.launch.request import Request
from retta.launch.squeue import arrays_of, largest_array, states_of
from retta.launch.task import Task
from retta.runs.job import Failures, Job
from retta.runs.preflight.preflight import announced
from retta.runs.status import (
    GONE,
    Submission,
    note_failure,
    note_submission,
    read_status,
    submission_of,
)
from retta.system.locks import claim

Queued = dict[Path, str]  # the Slurm job's id, by the episode's folder

_COMPLETING, _COMPLETING_SECONDS = "completing", 90
_INHERITED = ("SLURM_CONF", "SUBMITIT_PREEMPT_SIGNAL")


def run_on_slurm(
    launcher: Launcher, jobs: Sequence[Job], tasks_of: Callable[[Sequence[Job]], list[Task]]
) -> Failures | None:
    """Return the causes of what failed, or None if the jobs were only submitted."""
    refused = Failures()
    with claim(jobs[0].experiment.output / ".jobs" / "submitting.lock", wait=True):
        if queued := _still_queued(jobs):
            print(
                f"{len(set(queued.values()))} Slurm job(s) of {_named(queued)} are still queued "
                "or running, and are not submitted again.",
                file=sys.stderr,
            )
        if fresh := _not_queued(jobs, queued):
            with announced(fresh, is_queued=True):
                submitted, refused = _submit(launcher, tasks_of(fresh))
            queued |= submitted
    if launcher.waits:
        return refused | _wait_for(queued, launcher.poll_seconds)
    return refused | dict.fromkeys(queued, "It is still in Slurm's queue.") if refused else None


def _still_queued(jobs: Sequence[Job]) -> Queued:
    """Find the episodes that an earlier command's job is running, or is going to."""
    noted = {
        episode.folder: submission.job
        for job in jobs
        for episode in job.episodes
        if (submission := submission_of(episode.folder)) and submission.work == episode.identity
        if not episode.is_finished()
    }
    states = states_of(set(noted.values()))
    # Until its processes have ended, a job that was cancelled looks like one that is requeued.
    deadline = time.monotonic() + _COMPLETING_SECONDS
    while _COMPLETING in states.values() and time.monotonic() < deadline:
        time.sleep(2)
        states |= states_of([job for job in states if states[job] == _COMPLETING])
    require(
        states or not noted,
        f"squeue does not say whether Slurm job {_named(noted)} has ended, so nothing was "
        "submitted. Run the command again when squeue answers.",
    )
    return {
        folder: job
        for folder, job in noted.items()
        if states[job] not in (GONE, _COMPLETING)
        if (status := read_status(folder, states)) and status.state != "failed"
    }


def _not_queued(jobs: Sequence[Job], queued: Queued) -> list[Job]:
    """Return the jobs with work left. They keep their finished episodes, which name a W&B run."""
    rest = (
        Job(experiment, [episode for episode in episodes if episode.folder not in queued])
        for experiment, episodes in jobs
    )
    return [job for job in rest if not all(episode.is_finished() for episode in job.episodes)]


def _submit(launcher: Launcher, tasks: Sequence[Task]) -> tuple[Queued, Failures]:
    """Submit the tasks in as few arrays as the cluster allows, which share launcher.array_width."""
    request = launcher.request
    packs = launcher.packs(tasks)
    logs = tasks[0].logs
    arrays = math.ceil(len(packs) / largest_array()) if len(packs) > 1 else 1
    queued = Queued()
    refused = Failures()
    try:
        executor = _executor(request, logs, width=max(1, request.array_width // arrays))
        for array in (packs[first::arrays] for first in range(arrays)):
            with _outside_any_allocation():
                submitted = executor.submit_array(
                    [
                        Pack(pack, request.warning_seconds) if len(pack) > 1 else pack[0]
                        for pack in array
                    ]
                )
            for pack, job in zip(array, submitted, strict=True):
                for folder, work in (pair for task in pack for pair in task.identities.items()):
                    note_submission(folder, Submission(job.job_id, work, str(logs)))
                    queued[folder] = job.job_id
    except Exception as error:  # sbatch refused
        cause = f"The job could not be submitted: {first_line(error)}."
        folders = (folder for task in tasks for folder in task.identities)
        refused = {folder: cause for folder in folders if folder not in queued}
        for folder in refused:
            note_failure(folder, cause)
    if queued:
        print(f"Submitted as Slurm job {_named(queued)}. See `retta status`.", file=sys.stderr)
    return queued, refused


def _executor(request: Request, logs: Path, width: int) -> submitit.SlurmExecutor:
    options = request.sbatch_options()
    cpus = options.get("cpus-per-task")  # srun does not inherit it on every Slurm
    executor = submitit.SlurmExecutor(logs, max_num_timeout=request.requeues)
    executor.update_parameters(
        # Spelled as submitit spells its defaults, so that these replace them.
        additional_parameters={name.replace("-", "_"): value for name, value in options.items()},
        srun_args=[f"--cpus-per-task={cpus}"] if cpus else [],
        time=request.minutes,
        signal_delay_s=request.warning_seconds,
        array_parallelism=width,
        setup=list(request.setup),
        stderr_to_stdout=request.stderr_to_stdout,
    )
    return executor


@contextmanager
def _outside_any_allocation() -> Iterator[None]:
    """Hide the caller's allocation, whose cores and memory a new job would inherit."""
    kept = {k: v for k, v in os.environ.items() if k in _INHERITED or k.startswith("SBATCH_")}
    with submitit.helpers.clean_env():
        os.environ.update(kept)
        yield


def _wait_for(queued: Queued, poll_seconds: float) -> Failures:
    """Wait until the jobs have left the queue. Submitit waits forever for one that vanishes."""
    ended = dict.fromkeys(queued.values(), GONE)
    try:
        while states_of(ended) != ended:
            time.sleep(poll_seconds)
    except KeyboardInterrupt:
        print(f"The jobs run on. To stop them: scancel {_named(queued)}", file=sys.stderr)
        raise
    found = {folder: read_status(folder, ended) for folder in queued}
    failures = {
        folder: status.detail
        for folder, status in found.items()
        if status and status.state == "failed"
    }
    for folder, cause in failures.items():
        note_failure(folder, cause)
    return failures


def _named(queued: Mapping[Path, str]) -> str:
    return " ".join(arrays_of(queued.values()))
