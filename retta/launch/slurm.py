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
from retta.launch.squeue import arrays_of, largest_array, states_of
from retta.launch.task import Task
from retta.runs.job import Failures, Job
from retta.runs.preflight import announced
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
    """None if the jobs were only submitted."""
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
    if launcher.options.get("wait", True):
        return refused | _wait_for(queued, launcher.options.get("poll_seconds", 20))
    return refused | dict.fromkeys(queued, "It is still in Slurm's queue.") if refused else None


def _still_queued(jobs: Sequence[Job]) -> Queued:
    """The episodes that an earlier command's job is running, or is going to."""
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
    while (
        ending := [j for j in states if states[j] == _COMPLETING]
    ) and time.monotonic() < deadline:
        time.sleep(2)
        states |= states_of(ending)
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
    """The jobs with work left. They keep their finished episodes, which name a logger's run."""
    rest = (Job(own, [e for e in episodes if e.folder not in queued]) for own, episodes in jobs)
    return [job for job in rest if not all(episode.is_finished() for episode in job.episodes)]


def _submit(launcher: Launcher, tasks: Sequence[Task]) -> tuple[Queued, Failures]:
    """In as few arrays as the cluster allows, which share launcher.array_width."""
    packs, logs, queued = launcher.packs(tasks), tasks[0].logs, Queued()
    arrays = math.ceil(len(packs) / largest_array()) if len(packs) > 1 else 1
    parameters = dict(launcher.parameters)
    requeues, warning = parameters.pop("slurm_max_num_timeout"), parameters["slurm_signal_delay_s"]
    parameters["slurm_array_parallelism"] = max(1, parameters["slurm_array_parallelism"] // arrays)
    refused = Failures()
    try:
        executor = submitit.AutoExecutor(logs, cluster="slurm", slurm_max_num_timeout=requeues)
        executor.update_parameters(**parameters)
        for array in (packs[first::arrays] for first in range(arrays)):
            with _outside_any_allocation():
                submitted = executor.submit_array(
                    [Pack(pack, warning) if len(pack) > 1 else pack[0] for pack in array]
                )
            for pack, job in zip(array, submitted, strict=True):
                for folder, work in (pair for task in pack for pair in task.identities.items()):
                    note_submission(folder, Submission(job.job_id, work, str(logs)))
                    queued[folder] = job.job_id
    except Exception as error:  # sbatch refused
        cause = f"The job could not be submitted: {first_line(error)}."
        refused = {own: cause for task in tasks for own in task.identities if own not in queued}
        for folder in refused:
            note_failure(folder, cause)
    if queued:
        print(f"Submitted as Slurm job {_named(queued)}. See `retta status`.", file=sys.stderr)
    return queued, refused


@contextmanager
def _outside_any_allocation() -> Iterator[None]:
    """Or a job would inherit the cores and memory of the one from which it was submitted."""
    kept = {k: v for k, v in os.environ.items() if k in _INHERITED or k.startswith("SBATCH_")}
    with submitit.helpers.clean_env():
        os.environ.update(kept)
        yield


def _wait_for(queued: Queued, poll_seconds: float) -> Failures:
    """By the queue, since submitit would wait forever for a job that vanishes."""
    ended = dict.fromkeys(queued.values(), GONE)
    try:
        while states_of(ended) != ended:
            time.sleep(poll_seconds)
    except KeyboardInterrupt:
        print(f"The jobs run on. To stop them: scancel {_named(queued)}", file=sys.stderr)
        raise
    found = {folder: read_status(folder, ended) for folder in queued}
    failures = {k: own.detail for k, own in found.items() if own and own.state == "failed"}
    for folder, cause in failures.items():
        note_failure(folder, cause)
    return failures


def _named(queued: Mapping[Path, str]) -> str:
    return " ".join(arrays_of(queued.values()))
