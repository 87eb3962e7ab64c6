"""Trying out the parts of a sweep before any job starts."""

import copy
import warnings
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from retta.data.domain import CLEAN, Domain
from retta.data.samples import UNLABELLED, Samples
from retta.errors import Complaints, require
from retta.learner.learner import Learner
from retta.methods.method import Method
from retta.models.classifier import Classifier
from retta.models.text import TextInput
from retta.runs.chance import check_chance
from retta.runs.class_words import require_same_order
from retta.runs.experiment import Experiment
from retta.runs.method_inputs import supplies
from retta.runs.probe import probed_indices
from retta.runs.resources import Resources
from retta.runs.scores import Scores
from retta.system.calls import call_offering


class Rehearsal:
    """Builds each distinct part of a sweep once, to meet its complaints now."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.lines: dict[str, None] = {}  # on what was assumed, and which layers each method adapts
        self._chance_checks: dict[tuple[object, ...], dict[str, Any] | None] = {}
        self._odd_batches: dict[tuple[object, ...], bool] = {}
        self._passed: dict[tuple[object, ...], bool] = {}
        self._copies: dict[int, tuple[Classifier, Classifier]] = {}

    def passes(self, experiment: Experiment, complaints: Complaints, has_data: bool) -> bool:
        """Whether it can be planned. What fails goes to `complaints`."""
        own, resources = experiment, self.resources
        where, method = (own.model, own.data), id(own.method)
        stream = _stream_key(own)

        def once(check: Callable[[Experiment], object], *key: object) -> bool:
            if (check, *key) not in self._passed:
                self._passed[check, *key] = complaints.passes(check, own)
            return self._passed[check, *key]

        once(_try_logger, own.logger)
        once(self._open_ledger, own.ledger)
        has_source = once(resources.check_source, own.data, method)
        if not once(resources.classifier, *resources.model_key(own)):
            return False
        once(self._try_metrics, own.model, id(own.metrics))
        has_stream = has_data and once(self._open_stream, *stream)
        if has_stream and own.probe:
            once(self._try_probe, *where, repr(own.probe))
        is_odd = self._odd_batches.get(stream)
        return has_source and once(self._build_method, *where, method, is_odd) and has_stream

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

    def _open_stream(self, own: Experiment) -> None:
        classifier = self.resources.classifier(own)
        opened = list(map(self.resources.opener(own), domains_met(own)))
        if zero_shot := classifier.zero_shot:
            require_same_order(zero_shot.class_names, opened[0].class_names)
        said = [classifier.assumptions, *(each.assumptions for each in opened)]
        self.lines |= {f"assumed: {line}": None for lines in said for line in lines}
        few = [_has_few_classes(own, samples) for samples in opened]  # which tries each order
        self._odd_batches[_stream_key(own)] = own.batch_size == 1 or any(few)

    def _build_method(self, own: Experiment) -> None:
        learner = (method := self.method(own)).learner
        self.lines[_adapted(own.settings["method"]["name"], learner)] = None
        gathers = own.batch_size == 1 and hasattr(getattr(method, "base", method), "window")
        if (
            learner.couples_inputs
            and self._odd_batches.get(_stream_key(own))
            and not (gathers or hasattr(method, "capacity"))
        ):
            warnings.warn(
                "BatchNorm takes poor statistics from batches that hold one image or few "
                "classes, as these do. Shuffle the stream into larger batches (scenario=mild), "
                "or use a GroupNorm or LayerNorm model, as the papers do for such streams.",
                stacklevel=2,
            )

    def _open_ledger(self, own: Experiment) -> None:
        if own.ledger:
            self.resources.ledger(own.ledger)

    def _try_probe(self, own: Experiment) -> None:
        probed_indices(own, self.resources.opener(own, outliers=False)(Domain(CLEAN)))

    def _try_metrics(self, own: Experiment) -> None:
        """On made-up predictions that hold every class, right and wrong."""
        if not own.metrics:
            return
        classes = self.resources.classifier(own).classes
        labels = torch.arange(classes).repeat(2)
        predicted = labels.roll(1).where(labels % 2 == 1, labels)
        scores = Scores(classes, len(labels), own.metrics)
        scores.update(torch.eye(classes, dtype=torch.float64)[predicted], labels)
        scores.load(*scores.state())
        scores.summary()


def _stream_key(own: Experiment) -> tuple[object, ...]:
    return own.model, own.data, id(own.scenario), tuple(own.domains), own.samples, own.batch_size


def _try_logger(experiment: Experiment) -> None:
    call_offering(experiment.logger, group="")


def domains_met(experiment: Experiment) -> list[Domain]:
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


def _adapted(name: str, learner: Learner) -> str:
    adapted = {key: p for key, p in learner.model.named_parameters() if p.requires_grad}
    # A parameter of the model itself, such as a ViT's class token, stands for its own layer.
    layers = list(dict.fromkeys(key.rpartition(".")[0] or key for key in adapted))
    count = sum(parameter.numel() for parameter in adapted.values())
    where = f" in {len(layers)} layers, {layers[0]} to {layers[-1]}" if layers else ""
    return f"{name} adapts {count:,} parameters{where}"
