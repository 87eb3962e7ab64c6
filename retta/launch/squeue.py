"""What Slurm says of its jobs and its limits."""

import os
import re
import subprocess
from collections.abc import Collection, Iterable

from retta.runs.status import GONE

_USUAL_ARRAY_SIZE = 1001


def states_of(jobs: Collection[str]) -> dict[str, str]:
    """Return each job's state, such as "pending" or GONE, or nothing if Slurm gives no answer."""
    if not jobs:
        return {}
    listed = f"--jobs={','.join(arrays_of(jobs))}"
    answer = _ask("squeue", "--noheader", "--array", "--format=%i %T", listed)
    # An old job is forgotten; any other error is the controller being busy.
    if answer.returncode and "Invalid job id" not in answer.stderr:
        return {}
    lines = (line.partition(" ") for line in answer.stdout.splitlines())
    found = {job: state.lower() for job, _, state in lines}
    return {job: found.get(job, GONE) for job in jobs}


def arrays_of(jobs: Iterable[str]) -> list[str]:
    return sorted({job.partition("_")[0] for job in jobs})


def largest_array() -> int:
    """Return how many jobs the cluster takes in one array."""
    config = _ask("scontrol", "show", "config").stdout
    limits = re.findall(r"(?:MaxArraySize|max_array_tasks) *= *(\d+)", config)
    return max(1, min(map(int, limits), default=_USUAL_ARRAY_SIZE))


def _ask(*command: str) -> subprocess.CompletedProcess[str]:
    """Run a command without the user's defaults, such as SQUEUE_PARTITION, which hide jobs."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if name == "SLURM_CONF" or not name.startswith(("SQUEUE_", "SLURM_"))
    }
    try:
        return subprocess.run(command, capture_output=True, text=True, env=environment)
    except FileNotFoundError as error:  # as on a machine that only shares the cluster's disk
        return subprocess.CompletedProcess(command, 1, "", str(error))
