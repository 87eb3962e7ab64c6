"""A dry run's estimates in words, and which jobs will not fit their device or their time."""

import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from retta import hardware
from retta.errors import some_of
from retta.launch.launcher import Launcher
from retta.runs.devices import describe
from retta.runs.estimate import Estimate, Unknown
from retta.units import duration, size

Estimates = Sequence[Estimate | Unknown | None]

# submitit's parameters that sbatch spells otherwise, and those that it is not given
_AS_SBATCH = {
    "name": "--job-name={}",
    "timeout_min": "--time={}",
    "mem_gb": "--mem={}GB",
    "tasks_per_node": "--ntasks-per-node={}",
    "signal_delay_s": "--signal=USR2@{}",
}
_NO_OPTIONS = (
    *("setup", "additional_parameters", "srun_args", "stderr_to_stdout"),
    *("array_parallelism", "max_num_timeout"),
)


def in_brief(own: Estimate | Unknown | None) -> str:
    if not isinstance(own, Estimate):
        return ""
    return f"  [{duration(own.seconds)}, {size(own.memory)} of memory, {size(own.disk)} on disk]"


def forecast(estimates: Estimates, launcher: Launcher, output: Path) -> list[str]:
    """The totals, and then a line for each kind of trouble, which names its jobs."""
    troubles, lines = defaultdict(list), []
    for number, own in enumerate(estimates, 1):
        for trouble in _troubles(own, launcher):
            troubles[trouble].append(str(number))
    if known := [own for own in estimates if isinstance(own, Estimate)]:
        seconds, disk = sum(own.seconds for own in known), sum(own.disk for own in known)
        machines = " and ".join(dict.fromkeys(describe(own.device) for own in known))
        lines.append(
            f"{len(known)} job(s) will take about {duration(seconds)} one after another, and "
            f"{size(disk)} on disk, from a few steps on {machines}."
        )
        nearest = next(path for path in (output, *output.parents) if path.exists())
        if disk > (free := shutil.disk_usage(nearest).free):
            lines.append(f"That will not fit: {output} has {size(free)} free.")
    return lines + [f"Job {some_of(jobs, 20)}: {trouble}" for trouble, jobs in troubles.items()]


def _troubles(own: Estimate | Unknown | None, launcher: Launcher) -> Iterator[str]:
    if isinstance(own, Unknown):
        advice = hardware.OUT_OF_MEMORY_ADVICE.partition(". ")[2]
        yield (
            f"will not fit, as {own.why}. {advice}"
            if own.is_too_big
            else f"no estimate, as {own.why}."
        )
    if not isinstance(own, Estimate) or launcher.kind != "slurm":
        return
    limits = launcher.parameters
    minutes, runs = limits["timeout_min"], 1 + limits["slurm_max_num_timeout"]
    if own.seconds > 60 * minutes:
        outcome = (
            "It will be requeued, and continue from its checkpoint."
            if own.seconds <= 60 * minutes * runs
            else f"Even {runs} such runs will not finish it. Raise launcher.minutes."
        )
        yield f"will not fit Slurm's time limit of {minutes} min. {outcome}"
    if own.device.type == "cpu" and own.memory > 2**30 * (limits.get("mem_gb") or float("inf")):
        yield f"will not fit the {limits['mem_gb']} GB asked of Slurm. Raise launcher.memory_gb."


def request(launcher: Launcher) -> list[str]:
    """What each Slurm job will ask for, in sbatch's words. Empty for another launcher."""
    if launcher.kind != "slurm":
        return []
    given = {key.removeprefix("slurm_"): value for key, value in launcher.parameters.items()}
    options = [
        _AS_SBATCH.get(key, f"--{key.replace('_', '-')}={{}}").format(shlex.quote(str(value)))
        for key, value in (given | given["additional_parameters"]).items()
        if value is not None and value is not False and key not in _NO_OPTIONS
    ]
    return [
        f"Each Slurm job asks for: {' '.join(own.removesuffix('=True') for own in options)}",
        *(f"It first runs: {line}" for line in given["setup"] or ()),
        f"Up to {given['array_parallelism']} run at a time, and each is requeued up to "
        f"{given['max_num_timeout']} times at its time limit.",
    ]
