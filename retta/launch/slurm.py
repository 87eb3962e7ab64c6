"""Jobs as one Slurm array."""

import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import submitit

from retta.errors import first_line
from retta.launch.launcher import Launcher
from retta.launch.task import Task, outcome_of, settled
from retta.runs.job import Failures, joined


def run_on_slurm(launcher: Launcher, tasks: Sequence[Task], logs: Path) -> Failures | None:
    """None if the jobs were only submitted."""
    parameters = dict(launcher.parameters)
    requeues = parameters.pop("slurm_max_num_timeout")
    try:
        executor = submitit.AutoExecutor(logs, cluster="slurm", slurm_max_num_timeout=requeues)
        executor.update_parameters(**parameters)
        submitted = executor.submit_array(list(tasks))
    except Exception as error:  # sbatch refused
        cause = f"The job could not be submitted: {first_line(error)}."
        outcomes = [dict.fromkeys(task.identities, cause) for task in tasks]
    else:
        array = submitted[0].job_id.partition("_")[0]
        print(f"Submitted as Slurm job {array}. See `retta status`.", file=sys.stderr)
        if not launcher.options.get("wait", True):
            return None
        _wait_for(array, launcher.options.get("poll_seconds", 20))
        outcomes = list(map(outcome_of, submitted, tasks))
    return joined(map(settled, tasks, outcomes))


def _wait_for(array: str, poll_seconds: float) -> None:
    """By the queue, since submitit would wait forever for a job that vanishes."""
    try:
        while _is_queued(array):
            time.sleep(poll_seconds)
    except KeyboardInterrupt:
        print(f"The jobs run on. To stop them: scancel {array}", file=sys.stderr)
        raise


def _is_queued(job_id: str) -> bool:
    answer = subprocess.run(
        ["squeue", "--noheader", "--jobs", job_id], capture_output=True, text=True
    )
    if answer.returncode:  # an old job is forgotten; any other error is the controller being busy
        return "Invalid job id" not in answer.stderr
    return bool(answer.stdout.strip())
