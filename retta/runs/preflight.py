"""Everything that is checked or prepared once, before any job starts."""

import copy
import shutil
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from retta.calls import call_offering
from retta.catalogue import CLEAN
from retta.data.samples import UNLABELLED, Samples
from retta.domain import Domain
from retta.errors import require
from retta.learner import Learner
from retta.methods.method import Method
from retta.models.classifier import Classifier
from retta.models.text import TextInput
from retta.runs.chance import check_chance
from retta.runs.claims import sign_of_life
from retta.runs.class_words import require_same_order
from retta.runs.experiment import Experiment
from retta.runs.job import Job
from retta.runs.plan import Planner
from retta.runs.probe import probed_indices
from retta.runs.resources import Resources
from retta.runs.scores import Scores
from retta.runs.supplies import supplies

_LEAST_FREE_BYTES = 2**20


def preflight(experiments: Sequence[Experiment], resources: Resources) -> list[Job]:
    """A job for each experiment, without the episodes that repeat an earlier one's."""
    streams = {(e.data, id(e.scenario), tuple(e.domains), e.probe): e for e in experiments}
    for experiment in streams.values():  # all the data, before any model
        resources.check(experiment, _domains_met(experiment))
    # Only a few models stay loaded, so each is dealt with in one go.
    models = list(dict.fromkeys(experiment.model for experiment in experiments))
    by_model = sorted(range(len(experiments)), key=lambda i: models.index(experiments[i].model))
    rehearsal, planner, planned = Rehearsal(resources), Planner(resources), {}
    for i in by_model:
        rehearsal.check(experiment := experiments[i])
        episodes = planner.plan(experiment)
        if not all(episode.is_finished() for episode in episodes):
            experiment = replace(experiment, chance_check=rehearsal.chance_check(experiment))
        planned[i] = Job(experiment, episodes)
    jobs = _without_repeats([planned[i] for i in range(len(experiments))])
    print(*rehearsal.lines, sep="\n", file=sys.stderr)
    if passed := planner.passed_over:
        print(
            f"{len(passed)} folder(s), such as {passed[0]}, hold work with these settings but "
            "on other data or code. They are kept, and this work gets new ones.",
            file=sys.stderr,
        )
    return jobs


@contextmanager
def announced(jobs: Sequence[Job], is_queued: bool) -> Iterator[None]:
    """Surrounds the launch. Unless the jobs are queued elsewhere, they start only within it."""
    for output in {job.experiment.output for job in jobs}:
        _require_room(output)
    with sign_of_life(jobs[0].experiment.output) as lock:
        for episode in (episode for job in jobs for episode in job.episodes):
            if not episode.is_finished():
                episode.announce(None if is_queued else lock)
        yield


class Rehearsal:
    """Builds each distinct part of a sweep once, to meet its complaints now."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.lines: dict[str, None] = {}  # on what was assumed, and which layers each method adapts
        self._chance_checks: dict[tuple[object, ...], dict[str, Any] | None] = {}
        self._odd_batches: dict[tuple[object, ...], bool] = {}
        self._seen: set[tuple[object, ...]] = set()
        self._copies: dict[int, tuple[Classifier, Classifier]] = {}

    def check(self, experiment: Experiment) -> None:
        own, resources = experiment, self.resources
        where = own.model, own.data
        stream = *where, id(own.scenario), tuple(own.domains), own.samples, own.batch_size
        if stream not in self._odd_batches:
            opened = list(map(resources.opener(own), _domains_met(own)))
            if zero_shot := resources.classifier(own).zero_shot:
                require_same_order(zero_shot.class_names, opened[0].class_names)
            said = [resources.classifier(own).assumptions, *(each.assumptions for each in opened)]
            self.lines |= {f"assumed: {line}": None for lines in said for line in lines}
            few = [_has_few_classes(own, samples) for samples in opened]  # which tries each order
            self._odd_batches[stream] = own.batch_size == 1 or any(few)
        odd_batches = self._odd_batches[stream]
        if self._is_new(*where, id(own.method), odd_batches):
            learner = (method := self.method(own)).learner
            self.lines[_adapted(own.settings["method"]["name"], learner)] = None
            gathers = own.batch_size == 1 and hasattr(getattr(method, "base", method), "window")
            if (
                learner.couples_inputs
                and odd_batches
                and not (gathers or hasattr(method, "capacity"))
            ):
                warnings.warn(
                    "BatchNorm takes poor statistics from batches that hold one image or few "
                    "classes, as these do. Shuffle the stream into larger batches (scenario=mild), "
                    "or use a GroupNorm or LayerNorm model, as the papers do for such streams.",
                    stacklevel=2,
                )
        if own.probe and self._is_new(*where, repr(own.probe)):
            probed_indices(own, resources.opener(own, outliers=False)(Domain(CLEAN)))
        if own.metrics and self._is_new(own.model, id(own.metrics)):
            _try_metrics(own, resources.classifier(own).classes)
        if self._is_new(own.logger):
            call_offering(own.logger, group="")

    def chance_check(self, experiment: Experiment) -> dict[str, Any] | None:
        if (key := (experiment.model, experiment.data)) not in self._chance_checks:
            self._chance_checks[key] = check_chance(experiment, self.resources)
        return self._chance_checks[key]

    def method(self, experiment: Experiment) -> Method:
        shared = self.resources.classifier(experiment)
        if id(shared) not in self._copies:  # one copy serves all the methods of a model
            self._copies = {id(shared): (shared, copy.deepcopy(shared))}
        classifier = self._copies[id(shared)][1]
        learner = experiment.method.learner(classifier.network, classifier.fixed_layers)
        offers = supplies(experiment, self.resources, classifier, learner)
        method = experiment.method.method(learner, offers)
        require(
            not (method.needs_images and isinstance(classifier.input, TextInput)),
            f"This method, {experiment.settings['method']['name']}, needs an image model. For "
            "text use method=tent, or ReTTA with base=filter and a score-matching estimator.",
        )
        return method

    def _is_new(self, *key: object) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new


def _domains_met(experiment: Experiment) -> list[Domain]:
    episodes = experiment.scenario.episodes(experiment.domains)
    return list(dict.fromkeys(d for legs in episodes for leg, _ in legs for d in leg.domains))


def _has_few_classes(experiment: Experiment, samples: Samples) -> bool:
    """Whether a typical batch has at most half as many classes as a shuffled one, or only one."""
    rng, size = np.random.default_rng(0), experiment.batch_size
    labels = samples.labels[experiment.scenario.indices(samples, rng, experiment.samples)]

    def typical(labels: NDArray[np.int64]) -> float:
        starts = range(0, min(len(labels), 100 * size), size)
        return median(len(set(labels[start : start + size].tolist())) for start in starts)

    if UNLABELLED in labels or min(size, len(labels)) < 4:  # too few to tell
        return False
    return typical(labels) <= max(1, typical(rng.choice(samples.labels, len(labels))) / 2)


def _without_repeats(jobs: Sequence[Job]) -> list[Job]:
    identities, folders, distinct = set[str](), set[Path](), []
    for experiment, episodes in jobs:
        fresh = []
        for episode in episodes:
            if (key := f"{experiment.output} {episode.identity}") not in identities:
                require(
                    episode.folder not in folders,
                    "Two jobs differ only in the data they read, or in their code. Run them "
                    "apart, each with its own data.name=NAME, scenario.name=NAME or "
                    "method.name=NAME.",
                )
                identities.add(key)
                folders.add(episode.folder)
                fresh.append(episode)
        distinct += [Job(experiment, fresh)] * bool(fresh)
    return distinct


def _adapted(name: str, learner: Learner) -> str:
    adapted = {key: p for key, p in learner.model.named_parameters() if p.requires_grad}
    # A parameter of the model itself, such as a ViT's class token, stands for its own layer.
    layers = list(dict.fromkeys(key.rpartition(".")[0] or key for key in adapted))
    count = sum(parameter.numel() for parameter in adapted.values())
    where = f" in {len(layers)} layers, {layers[0]} to {layers[-1]}" if layers else ""
    return f"{name} adapts {count:,} parameters{where}"


def _try_metrics(experiment: Experiment, classes: int) -> None:
    """On made-up predictions that hold every class, right and wrong."""
    labels = torch.arange(classes).repeat(2)
    logits = torch.eye(classes, dtype=torch.float64)[labels.roll(1).where(labels % 2 == 1, labels)]
    scores = Scores(classes, len(labels), experiment.metrics)
    scores.update(logits, labels)
    scores.load(*scores.state())
    scores.summary()


def _require_room(output: Path) -> None:
    nearest = next(path for path in (output, *output.parents) if path.exists())
    require(nearest.is_dir(), f"{nearest} is a file. Give a folder as output=DIR.")
    require(
        shutil.disk_usage(nearest).free >= _LEAST_FREE_BYTES,
        f"The disk of {output} is full. Free some space, or give another folder as output=DIR.",
    )
