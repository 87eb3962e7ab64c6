"""From a job to its cells and their folders."""

import re
from collections.abc import Sequence
from typing import Any

from retta import records
from retta.catalogue import CLEAN
from retta.data.samples import Samples
from retta.data.scenario import Leg, Stage
from retta.domain import Domain
from retta.hashing import digest, without_nulls
from retta.models.classifier import Classifier
from retta.runs.cells import Cell, Episode
from retta.runs.fisher import source_samples
from retta.runs.job import Job, needs_of
from retta.runs.stream import Stream


def plan(job: Job) -> list[Episode]:
    classifier = job.load_classifier()
    source = source_samples(job, classifier)
    runs = job.scenario.episodes(job.corruptions, job.severity)
    episodes = [_episode(job, classifier, source, legs) for legs in runs]
    for episode in episodes:
        episode.require_same_data()
    return episodes


def open_stream(job: Job, classifier: Classifier, leg: Leg) -> Stream:
    needs = needs_of(classifier)
    sources = [job.data.open(needs, Domain(s.corruption, s.severity), job.seed) for s in leg]
    order = job.scenario.stream(leg, sources, job.seed, job.samples)
    return Stream(sources, order, job.batch_size, classifier.input.encode, job.skip_damaged)


def stream_length(job: Job, classifier: Classifier) -> int:
    """The inputs in the whole job, finished or not, taking its first leg as typical."""
    legs = [leg for legs in job.scenario.episodes(job.corruptions, job.severity) for leg in legs]
    return len(legs) * len(open_stream(job, classifier, legs[0]).order)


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
