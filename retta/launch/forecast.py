"""A dry run's estimates in words, and which jobs will not fit their device or their time."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from retta.errors import some_of
from retta.launch.launcher import Launcher
from retta.launch.request import Request
from retta.runs.devices import describe
from retta.runs.preflight.estimate import Estimate, Unknown
from retta.system import hardware
from retta.system.units import duration, size

Estimates = Sequence[Estimate | Unknown | None]


def in_brief(estimate: Estimate | Unknown | None) -> str:
    if not isinstance(estimate, Estimate):
        return ""
    memory, disk = size(estimate.memory), size(estimate.disk)
    return f"  [{duration(estimate.seconds)}, {memory} of memory, {disk} on disk]"


def forecast(estimates: Estimates, launcher: Launcher, output: Path) -> list[str]:
    """Return the totals, and then a line for each kind of trouble, which names its jobs."""
    unfinished = [(str(number), each) for number, each in enumerate(estimates, 1) if each]
    packs = launcher.packs(unfinished)
    troubles = defaultdict(list)
    for number, estimate in unfinished:
        if trouble := _trouble_alone(estimate, launcher):
            troubles[trouble].append(number)
    for pack in packs:
        measured = {number: each for number, each in pack if isinstance(each, Estimate)}
        for trouble in _troubles_together(list(measured.values()), launcher):
            troubles[trouble] += measured.keys()
    lines = []
    if launcher.kind == "slurm" and launcher.pack_size > 1 and packs:
        lines.append(f"{len(unfinished)} job(s) will be packed into {len(packs)} Slurm job(s).")
    lines += _totals([each for each in estimates if isinstance(each, Estimate)], output)
    return lines + [f"Job {some_of(jobs, 20)}: {trouble}" for trouble, jobs in troubles.items()]


def request(launcher: Launcher) -> list[str]:
    """Say what each Slurm job will ask for, in sbatch's words. Another launcher has no lines."""
    if launcher.kind != "slurm":
        return []
    asked = launcher.request
    lines = [f"Each Slurm job asks for: {asked.command_line()}"]
    if launcher.pack_size > 1:
        lines.append(f"It runs {launcher.pack_size} jobs at once, which share all that.")
    lines += [f"It first runs: {line}" for line in asked.setup]
    lines.append(
        f"Up to {asked.array_width} Slurm jobs run at a time, and each is requeued up to "
        f"{asked.requeues} times at its time limit."
    )
    return lines


def _totals(estimates: Sequence[Estimate], output: Path) -> Iterator[str]:
    if not estimates:
        return
    seconds = sum(estimate.seconds for estimate in estimates)
    disk = sum(estimate.disk for estimate in estimates)
    machines = " and ".join(dict.fromkeys(describe(estimate.device) for estimate in estimates))
    yield (
        f"{len(estimates)} job(s) will take about {duration(seconds)} one after another, and "
        f"{size(disk)} on disk, from a few steps on {machines}."
    )
    nearest = next(path for path in (output, *output.parents) if path.exists())
    if disk > (free := shutil.disk_usage(nearest).free):
        yield f"That will not fit: {output} has {size(free)} free."


def _trouble_alone(estimate: Estimate | Unknown, launcher: Launcher) -> str | None:
    if isinstance(estimate, Estimate):
        is_limited = launcher.kind == "slurm"
        return _past_the_limit(estimate.seconds, launcher.request) if is_limited else None
    if estimate.is_too_big:
        return f"will not fit, as {estimate.why}. {hardware.LESS_MEMORY_ADVICE}"
    return f"no estimate, as {estimate.why}."


def _troubles_together(pack: Sequence[Estimate], launcher: Launcher) -> Iterator[str]:
    """Yield those of jobs that run at once. At worst, jobs on one GPU take turns."""
    asked = launcher.request
    on_host = sum(estimate.memory for estimate in pack if estimate.device.type == "cpu")
    if asked.memory_gb and on_host > 2**30 * asked.memory_gb:
        fewer = ", or lower launcher.jobs_per_gpu" if len(pack) > 1 else ""
        yield (
            f"will not fit the {asked.memory_gb} GB asked of Slurm. "
            f"Raise launcher.memory_gb{fewer}."
        )
    gpus = max(1, asked.gpus)
    by_gpu = [pack[first::gpus] for first in range(gpus)]
    sharing = [group for group in by_gpu if len(group) > 1]
    if any(map(_overfill_gpu, sharing)):
        yield "will not fit a GPU like this one together. Lower launcher.jobs_per_gpu."
    if launcher.kind == "slurm" and sharing:
        seconds = max(sum(estimate.seconds for estimate in group) for group in sharing)
        if outcome := _past_the_limit(seconds, asked):
            yield f"if sharing a GPU gains nothing, {outcome}"


def _overfill_gpu(group: Sequence[Estimate]) -> bool:
    on_gpu = [estimate for estimate in group if estimate.device.type == "cuda"]
    memory = sum(estimate.memory for estimate in on_gpu)
    cards = (torch.cuda.get_device_properties(estimate.device) for estimate in on_gpu)
    return any(memory > card.total_memory for card in cards)


def _past_the_limit(seconds: float, asked: Request) -> str | None:
    """Say what becomes of a job that takes so long, unless it ends in time."""
    if seconds <= 60 * asked.minutes:
        return None
    runs = 1 + asked.requeues
    if seconds <= 60 * asked.minutes * runs:
        outcome = "It will be requeued, and continue from its checkpoint."
    else:
        outcome = f"Even {runs} such runs will not finish it. Raise launcher.minutes."
    return f"will not fit Slurm's time limit of {asked.minutes} min. {outcome}"
