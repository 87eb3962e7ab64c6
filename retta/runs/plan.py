"""From a job to its cells, with every check that can be made before the work starts."""

import copy
import re
import shutil
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from retta import records
from retta.catalogue import CLEAN
from retta.data.samples import Samples
from retta.data.scenario import Stage
from retta.errors import InputError, require
from retta.hashing import digest, without_nulls
from retta.models.classifier import Classifier
from retta.runs import checkpoints
from retta.runs.claims import claim, lock_of, note_status
from retta.runs.fisher import source_samples
from retta.runs.job import Job, needs_of

_LEAST_FREE_BYTES = 2**20


@dataclass(frozen=True)
class Cell:
    """One stage of an episode, which leaves one record."""

    folder: Path
    stage: Stage
    settings: dict[str, Any]
    files_hash: str
    needed: Sequence[str]  # the files that it must leave
    generated: bool  # whether any corruption in its episode is
    partial: bool

    def record(self) -> records.Record | None:
        """The record, if the cell is finished."""
        complete = all((self.folder / name).exists() for name in self.needed)
        return records.read_record(self.folder / records.RESULT) if complete else None


@dataclass(frozen=True)
class Episode:
    """The cells between two resets. It is the unit that is claimed and checkpointed."""

    folder: Path
    title: str
    cells: Sequence[Cell]

    @property
    def identity(self) -> str:
        return digest([(without_nulls(cell.settings), cell.files_hash) for cell in self.cells])

    def is_finished(self) -> bool:
        return all(cell.record() for cell in self.cells)


def plan(job: Job) -> list[Episode]:
    classifier = job.load_classifier()
    source = source_samples(job, classifier)
    stages = job.scenario.episodes(job.corruptions)
    episodes = [_episode(job, classifier, source, run) for run in stages]
    for episode in episodes:
        require_same_data(episode)
    return episodes


def rehearse(job: Job) -> str:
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
    layers = list(dict.fromkeys(name.rpartition(".")[0] for name in learner.parameters))
    count = sum(parameter.numel() for parameter in learner.parameters.values())
    if not layers:
        return "adapts no parameters"
    return f"adapts {count:,} parameters in {len(layers)} layers, {layers[0]} to {layers[-1]}"


def announce(episode: Episode) -> None:
    """Make the episode's folder, so that `retta status` can show it as waiting."""
    episode.folder.mkdir(parents=True, exist_ok=True)
    results = [str((c.folder / records.RESULT).relative_to(episode.folder)) for c in episode.cells]
    with claim(lock_of(episode.folder)) as is_ours:
        if is_ours:
            note_status(
                episode.folder, title=episode.title, results=results, state="waiting", detail=""
            )


def require_room(output: Path) -> None:
    nearest = next(path for path in (output, *output.parents) if path.exists())
    require(nearest.is_dir(), f"{nearest} is a file. Give a folder as output=DIR.")
    require(
        shutil.disk_usage(nearest).free >= _LEAST_FREE_BYTES,
        f"The disk of {output} is full. Free some space, or give another folder as output=DIR.",
    )


def require_same_data(episode: Episode) -> None:
    """The folder's name covers the settings and the weights; this covers the data's content."""
    found = [(records.read_record(c.folder / records.RESULT), c) for c in episode.cells]
    changed = any(record and record["hashes"]["files"] != c.files_hash for record, c in found)
    if changed or checkpoints.identity_in(episode.folder) not in (None, episode.identity):
        raise InputError(
            f"{episode.folder} holds work on other data or settings than this command's. "
            "Delete that folder, choose another output=DIR, or tell the data apart with "
            "data.name=NAME."
        )


def _episode(
    job: Job, classifier: Classifier, source: Samples | None, stages: Sequence[Stage]
) -> Episode:
    corruptions = [stage.corruption for stage in stages if stage.corruption != CLEAN]
    settings: dict[str, Any] = dict(job.settings) | {
        "model": job.settings["model"]
        | {"weights": classifier.weights_hash, "input": classifier.input_settings()},
        "severity": job.severity if corruptions else None,
        "seed": job.seed,
        "stream": corruptions if len(stages) > 1 else None,
    }
    name = stages[0].corruption if len(stages) == 1 else "stream"
    title = f"{name}{f'-{job.severity}' if corruptions else ''}-seed{job.seed}"
    needed = [records.PREDICTIONS] * job.save_predictions + [records.WEIGHTS] * job.save_weights
    opened, generated, partial = [], False, False
    for stage in stages:
        samples = job.data.open(needs_of(classifier), stage.corruption, job.severity, job.seed)
        job.scenario.indices(samples, stage, job.seed, job.samples)  # refuses a bad length
        files = digest([samples.fingerprint, source.fingerprint]) if source else samples.fingerprint
        generated, partial = generated or samples.generated, partial or samples.partial
        opened.append((stage, settings | stage._asdict(), files))
    method = re.sub(r"[^\w.+-]", "_", str(settings["method"]["name"]))
    mark = digest([without_nulls(own) for _, own, _ in opened])[:10]
    folder = job.output / method / f"{title}-{mark}"
    cells = [
        Cell(
            folder / (f"{i:02d}-{cell[0].corruption}" * (len(stages) > 1)),
            *cell,
            needed,
            generated,
            partial,
        )
        for i, cell in enumerate(opened)
    ]
    return Episode(folder, f"{method} {title}", cells)
