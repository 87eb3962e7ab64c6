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
from retta.data.scenario import Leg, Stage
from retta.errors import InputError, require
from retta.files import size_of
from retta.hashing import digest, without_nulls
from retta.models.classifier import Classifier
from retta.runs import checkpoints
from retta.runs.claims import claim, lock_of, note_status
from retta.runs.fisher import source_samples
from retta.runs.job import Job, needs_of
from retta.runs.stream import Stream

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
        record = records.read_record(self.folder / records.RESULT)
        return record if record and self._whole_files(record) >= set(self.needed) else None

    def drop_unless_whole(self, name: str) -> None:
        """Remove a file that an earlier try left half written."""
        record = records.read_record(self.folder / records.RESULT)
        if not (record and name in self._whole_files(record)):
            (self.folder / name).unlink(missing_ok=True)

    def _whole_files(self, record: records.Record) -> set[str]:
        """The files that are as they were when the record was written."""
        sizes = record["file_sizes"].items()
        return {name for name, size in sizes if size_of(self.folder / name) == size}


@dataclass(frozen=True)
class Episode:
    """The cells between two resets. It is the unit that is claimed and checkpointed."""

    folder: Path
    title: str
    legs: Sequence[Sequence[Cell]]

    @property
    def cells(self) -> list[Cell]:
        return [cell for leg in self.legs for cell in leg]

    @property
    def identity(self) -> str:
        return digest([(without_nulls(cell.settings), cell.files_hash) for cell in self.cells])

    def is_finished(self) -> bool:
        return all(cell.record() for cell in self.cells)


def plan(job: Job) -> list[Episode]:
    classifier = job.load_classifier()
    source = source_samples(job, classifier)
    runs = job.scenario.episodes(job.corruptions, job.severity)
    episodes = [_episode(job, classifier, source, legs) for legs in runs]
    for episode in episodes:
        require_same_data(episode)
    return episodes


def open_stream(job: Job, classifier: Classifier, leg: Leg) -> Stream:
    needs = needs_of(classifier)
    sources = [job.data.open(needs, stage.corruption, stage.severity, job.seed) for stage in leg]
    order = job.scenario.stream(leg, sources, job.seed, job.samples)
    return Stream(sources, order, job.batch_size, classifier.input.encode, job.skip_damaged)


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
    adapted = {name: p for name, p in learner.model.named_parameters() if p.requires_grad}
    layers = list(dict.fromkeys(name.rpartition(".")[0] for name in adapted))
    count = sum(parameter.numel() for parameter in adapted.values())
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
    job: Job, classifier: Classifier, source: Samples | None, legs: Sequence[Leg]
) -> Episode:
    stages = [stage for leg in legs for stage in leg]
    sources = [samples for leg in legs for samples in open_stream(job, classifier, leg).sources]
    settings = [_settings(job, classifier, stages, stage) for stage in stages]
    name = stages[0].corruption if len(stages) == 1 else "stream"
    title = f"{name}{f'-{job.severity}' if settings[0]['severity'] else ''}-seed{job.seed}"
    method = re.sub(r"[^\w.+-]", "_", str(job.settings["method"]["name"]))
    folder = job.output / method / f"{title}-{digest(list(map(without_nulls, settings)))[:10]}"
    needed = [records.TRACE]
    needed += [records.PREDICTIONS] * job.save_predictions + [records.WEIGHTS] * job.save_weights
    generated, partial = any(s.generated for s in sources), any(s.partial for s in sources)

    def cell(stage: Stage) -> Cell:
        i = stages.index(stage)
        own = folder / f"{i:02d}-{stage.corruption}" if len(stages) > 1 else folder
        files = sources[i].fingerprint
        files = digest([files, source.fingerprint]) if source else files
        return Cell(own, stage, settings[i], files, needed, generated, partial)

    return Episode(folder, f"{method} {title}", [list(map(cell, leg)) for leg in legs])


def _settings(
    job: Job, classifier: Classifier, stages: Sequence[Stage], stage: Stage
) -> dict[str, Any]:
    """All that decides the result of `stage`, among the others of its episode."""
    corruptions = list(dict.fromkeys(each.corruption for each in stages if not each.after))
    loaded = {"weights": classifier.weights_hash, "input": classifier.input_settings()}
    return {**job.settings, **stage._asdict()} | {
        "model": job.settings["model"] | loaded,
        "severity": None if corruptions == [CLEAN] else stage.severity,
        "seed": job.seed,
        "stream": corruptions if len(stages) > 1 else None,
        "peak_severity": job.severity if job.scenario.schedule == "gradual" else None,
    }
