"""A dry run's estimates in words, and which jobs will not fit their device or their time."""

import math
import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from retta.errors import some_of
from retta.launch.launcher import Launcher
from retta.runs.devices import describe
from retta.runs.estimate import Estimate, Unknown
from retta.system import hardware
from retta.system.units import duration, size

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
    numbered = list(enumerate(estimates, 1))
    for number, own in numbered:
        for trouble in _troubles(own, launcher):
            troubles[trouble].append(str(number))
    packs = launcher.packs([(number, own) for number, own in numbered if own])
    for pack in packs:
        measured = {number: own for number, own in pack if isinstance(own, Estimate)}
        for trouble in _troubles_together(list(measured.values()), launcher):
            troubles[trouble] += map(str, measured)
    if launcher.kind == "slurm" and launcher.pack_size > 1 and packs:
        lines.append(
            f"{sum(map(len, packs))} job(s) will be packed into {len(packs)} Slurm job(s)."
        )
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
    elif own and launcher.kind == "slurm" and (outcome := _past_the_limit(own.seconds, launcher)):
        yield outcome


def _troubles_together(pack: Sequence[Estimate], launcher: Launcher) -> Iterator[str]:
    """Of jobs that run at once. At worst, those on one GPU take as long as they would in turn."""
    gpus, limits = max(1, launcher.gpus), launcher.parameters
    on_host = sum(own.memory for own in pack if own.device.type == "cpu")
    fewer = ", or lower launcher.jobs_per_gpu" if len(pack) > 1 else ""
    if launcher.kind == "slurm" and on_host > 2**30 * (limits.get("mem_gb") or math.inf):
        yield (
            f"will not fit the {limits['mem_gb']} GB asked of Slurm. "
            f"Raise launcher.memory_gb{fewer}."
        )
    shared = [pack[first::gpus] for first in range(gpus) if len(pack[first::gpus]) > 1]
    if any(map(_overfill_gpu, shared)):
        yield "will not fit a GPU like this one together. Lower launcher.jobs_per_gpu."
    if launcher.kind == "slurm" and shared:
        seconds = max(sum(own.seconds for own in group) for group in shared)
        if outcome := _past_the_limit(seconds, launcher):
            yield f"if sharing a GPU gains nothing, {outcome}"


def _overfill_gpu(group: Sequence[Estimate]) -> bool:
    on_gpu = [own for own in group if own.device.type == "cuda"]
    memory = sum(own.memory for own in on_gpu)
    return any(memory > torch.cuda.get_device_properties(own.device).total_memory for own in on_gpu)


def _past_the_limit(seconds: float, launcher: Launcher) -> str:
    """What becomes of a job that takes so long. Empty if it ends in time."""
    limits = launcher.parameters
    minutes, runs = limits["timeout_min"], 1 + limits["slurm_max_num_timeout"]
    if seconds <= 60 * minutes:
        return ""
    outcome = (
        "It will be requeued, and continue from its checkpoint."
        if seconds <= 60 * minutes * runs
        else f"Even {runs} such runs will not finish it. Raise launcher.minutes."
    )
    return f"will not fit Slurm's time limit of {minutes} min. {outcome}"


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
    packed = f"It runs {launcher.pack_size} jobs at once, which share all that."
    return [
        f"Each Slurm job asks for: {' '.join(own.removesuffix('=True') for own in options)}",
        *([packed] if launcher.pack_size > 1 else []),
        *(f"It first runs: {line}" for line in given["setup"] or ()),
        f"Up to {given['array_parallelism']} Slurm jobs run at a time, and each is requeued up to "
        f"{given['max_num_timeout']} times at its time limit.",
    ]
