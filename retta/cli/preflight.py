"""Everything that is checked or prepared once, before any job starts."""

import copy
import shutil
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch

from retta.cli.builder import build_job, build_logger
from retta.cli.composer import Composed, Composer
from retta.cli.launchers import Planned, check_launcher
from retta.data.listing import FileLists
from retta.errors import require
from retta.hashing import digest
from retta.runs.devices import resolve_device
from retta.runs.job import Job
from retta.runs.plan import plan
from retta.score.estimators import score_matching

_LEAST_FREE_BYTES = 2**20


def preflight(composer: Composer, jobs: Sequence[Composed], files: FileLists) -> list[Planned]:
    """The jobs with their episodes, less those that repeat another's."""
    built = [build_job(composed, files) for composed in jobs]  # all the data, before any model
    check_launcher(jobs, built)
    distinct = {digest(job.settings): job for job in built}
    print(*dict.fromkeys(map(_rehearse, distinct.values())), sep="\n", file=sys.stderr)
    planned, identities = list[Planned](), dict[Path, str]()
    for composed, job in zip(jobs, built, strict=True):
        build_logger(composed.config, composer.name)
        episodes = plan(job)
        fresh = [episode for episode in episodes if episode.folder not in identities]
        for episode in episodes:
            require(
                identities.setdefault(episode.folder, episode.identity) == episode.identity,
                "Two jobs differ only in the data they read. Run them apart, each with its own "
                "data.name=NAME.",
            )
        if fresh:
            planned.append(Planned(composed, job, fresh))
    return planned


def prepare_output(unfinished: Sequence[Planned], files: FileLists) -> None:
    _prepare_devices(unfinished)
    for _, job, episodes in unfinished:
        _require_room(job.output)
        for episode in episodes:
            if not episode.is_finished():
                episode.announce()
    for cache in {job.cache for _, job, _ in unfinished}:
        files.save(cache)


def _prepare_devices(unfinished: Sequence[Planned]) -> None:
    """A job in another process meets its own device, and reports on it in its log."""
    elsewhere = set()
    for composed, job, _ in unfinished:
        config = composed.config
        if composed.launcher != "BasicLauncher":
            elsewhere.add(f"device={job.device} in {config['precision']}")
        elif config["fuse"] is True and config["method"].get("ssm"):  # no compiler? Say so now
            x = torch.ones(2, 2, device=resolve_device(job.device))
            score_matching(torch.relu, x, x, fuse=True)
    if elsewhere:
        print(f"Jobs run with {' or '.join(sorted(elsewhere))}", file=sys.stderr)


def _rehearse(job: Job) -> str:
    """Build the method, to meet its complaints now. Returns a line on which layers it adapts."""
    learner = job.make_learner(copy.deepcopy(job.load_classifier()))
    shared = {"fisher": torch.zeros_like(learner.drift())} if job.fisher_samples else {}
    job.make_method(learner, **shared)
    odd_batches = job.batch_size == 1 or job.scenario.order == "label_shift"
    if learner.couples_inputs and odd_batches:
        warnings.warn(
            "BatchNorm takes poor statistics from a batch of one image or one class. "
            "The papers run these scenarios on GroupNorm and LayerNorm models.",
            stacklevel=2,
        )
    adapted = {name: p for name, p in learner.model.named_parameters() if p.requires_grad}
    # A parameter of the model itself, such as a ViT's class token, stands for its own layer.
    layers = list(dict.fromkeys(name.rpartition(".")[0] or name for name in adapted))
    count = sum(parameter.numel() for parameter in adapted.values())
    name = job.settings["method"]["name"]
    where = f" in {len(layers)} layers, {layers[0]} to {layers[-1]}" if layers else ""
    return f"{name} adapts {count:,} parameters{where}"


def _require_room(output: Path) -> None:
    nearest = next(path for path in (output, *output.parents) if path.exists())
    require(nearest.is_dir(), f"{nearest} is a file. Give a folder as output=DIR.")
    require(
        shutil.disk_usage(nearest).free >= _LEAST_FREE_BYTES,
        f"The disk of {output} is full. Free some space, or give another folder as output=DIR.",
    )
