"""The preflight's checks of one experiment: it builds each part, to meet its complaints now."""

import warnings
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from retta.data.domain import CLEAN, Domain
from retta.data.samples import UNLABELLED, Samples
from retta.errors import Complaints, InputError, some_of
from retta.learner import norms
from retta.methods.method import Method
from retta.methods.state import Unsaveable, is_built_in, outside_kept
from retta.runs.experiment import Experiment
from retta.runs.lane import Lane, trial_lane
from retta.runs.observers.predictor import features_of
from retta.runs.observers.probe import probed_indices
from retta.runs.preflight.chance import check_chance
from retta.runs.preflight.class_words import require_same_order
from retta.runs.resources import Resources
from retta.runs.scoring.scores import Scores
from retta.system.calls import call_offering


class Checks:
    """Tries each distinct part of a sweep only once."""

    def __init__(self, resources: Resources, complaints: Complaints) -> None:
        self._resources = resources
        self._complaints = complaints
        self.lines: list[str] = []  # on what was assumed, and which layers each method adapts
        self._chance_checks: dict[Hashable, dict[str, Any] | None] = {}
        self._has_poor_batches: dict[Hashable, bool] = {}
        self._passed: dict[Hashable, bool] = {}

    def passes(self, experiment: Experiment, has_data: bool) -> bool:
        """Return whether the experiment can be planned. What fails is added to the complaints."""
        resources, stream = self._resources, _stream_key(experiment)
        model, data, method = experiment.model, experiment.data, id(experiment.method)
        once = partial(self._once, experiment)
        once(_try_logger, experiment.logger)
        once(self._open_ledger, experiment.ledger)
        has_source = once(resources.check_source, data, method)
        if not once(resources.classifier, *resources.model_key(experiment)):
            return False
        once(self._try_metrics, model, id(experiment.metrics))
        has_stream = has_data and once(self._open_stream, stream)
        if has_stream and experiment.probe:
            once(self._try_probe, model, data, repr(experiment.probe))
        batches = self._has_poor_batches.get(stream), experiment.batch_size == 1
        lane = model, data, method, batches, _takes_own_steps(experiment), experiment.save_features
        has_lane = has_source and once(self._try_lane, *lane)
        return has_lane and has_stream

    def chance_check(self, experiment: Experiment) -> dict[str, Any] | None:
        if (key := (experiment.model, experiment.data)) not in self._chance_checks:
            self._chance_checks[key] = check_chance(experiment, self._resources)
        return self._chance_checks[key]

    def _once(
        self, experiment: Experiment, check: Callable[[Experiment], object], *depends_on: Hashable
    ) -> bool:
        if (key := (check, *depends_on)) not in self._passed:
            self._passed[key] = self._complaints.passes(check, experiment)
        return self._passed[key]

    def _open_stream(self, experiment: Experiment) -> None:
        classifier = self._resources.classifier(experiment)
        opened = list(map(self._resources.opener(experiment), domains_met(experiment)))
        if zero_shot := classifier.zero_shot:
            require_same_order(zero_shot.class_names, opened[0].class_names)
        for part in (classifier, *opened):
            self.lines += [f"assumed: {line}" for line in part.assumptions]  # type: ignore[attr-defined]
        few = [_has_few_classes(experiment, samples) for samples in opened]  # tries each order
        self._has_poor_batches[_stream_key(experiment)] = experiment.batch_size == 1 or any(few)

    def _try_lane(self, experiment: Experiment) -> None:
        with outside_kept(experiment.method.makers):
            self._examine(experiment, trial_lane(experiment, self._resources))

    def _examine(self, experiment: Experiment, lane: Lane) -> None:
        self.lines.append(_what_adapts(experiment.settings["method"]["name"], lane.method))
        if (
            lane.learner.couples_inputs
            and self._has_poor_batches.get(_stream_key(experiment))
            and lane.method.needs_diverse_batches(experiment.batch_size)
        ):
            warnings.warn(
                "BatchNorm takes poor statistics from batches that hold one image or few "
                "classes, as these do. Shuffle the stream into larger batches (scenario=mild), "
                "or use a GroupNorm or LayerNorm model, as the papers do for such streams.",
                stacklevel=2,
            )
        if experiment.save_features:
            example = lane.prepared(lane.classifier.input.example())
            features_of(lane.learner.model, norms.stored, example)
        if _takes_own_steps(experiment) and not is_built_in(lane.method):
            _try_undoing(lane)

    def _open_ledger(self, experiment: Experiment) -> None:
        if experiment.ledger:
            self._resources.ledger(experiment.ledger)

    def _try_probe(self, experiment: Experiment) -> None:
        clean = self._resources.opener(experiment, outliers=False)(Domain(CLEAN))
        probed_indices(experiment, clean)

    def _try_metrics(self, experiment: Experiment) -> None:
        """Score, save and load made-up predictions that hold every class, right and wrong."""
        if not experiment.metrics:
            return
        classes = self._resources.classifier(experiment).classes
        labels = torch.arange(classes).repeat(2)
        predicted = labels.roll(1).where(labels % 2 == 1, labels)
        scores = Scores(classes, len(labels), experiment.metrics)
        scores.update(torch.eye(classes, dtype=torch.float64)[predicted], labels)
        scores.load(*scores.state())
        scores.added_results()


def domains_met(experiment: Experiment) -> list[Domain]:
    episodes = experiment.scenario.episodes(experiment.domains)
    return list(dict.fromkeys(d for legs in episodes for leg, _ in legs for d in leg.domains))


def _stream_key(experiment: Experiment) -> Hashable:
    inputs = experiment.model, experiment.data, tuple(experiment.domains)
    return *inputs, id(experiment.scenario), experiment.samples, experiment.batch_size


def _try_logger(experiment: Experiment) -> None:
    call_offering(experiment.logger, group="")


def _takes_own_steps(experiment: Experiment) -> bool:
    """Return whether an observer may take steps, which must then be undone."""
    return bool(experiment.probe or experiment.save_weights or experiment.save_features)


def _try_undoing(lane: Lane) -> None:
    try:
        with lane.state.paused(), suppress(Exception):  # the job reports the step's own errors
            lane.method(lane.prepared(lane.classifier.input.example()))
    except Unsaveable as reason:
        raise InputError(
            f"{reason} Or leave out probe, save_weights and save_features, which take steps of "
            "their own."
        ) from reason


def _has_few_classes(experiment: Experiment, samples: Samples) -> bool:
    """Return whether a typical batch has one class, or at most half as many as a shuffled one."""
    rng, size = np.random.default_rng(0), experiment.batch_size
    labels = samples.labels[experiment.scenario.indices(samples, rng, experiment.samples)]

    def typical(labels: NDArray[np.int64]) -> float:
        starts = range(0, min(len(labels), 100 * size), size)
        return median(len(set(labels[start : start + size].tolist())) for start in starts)

    if UNLABELLED in labels or min(size, len(labels)) < 4:  # too few to tell
        return False
    return typical(labels) <= max(1, typical(rng.choice(samples.labels, len(labels))) / 2)


def _what_adapts(name: str, method: Method) -> str:
    """Say which layers a method adapts, and which norm layers it leaves out if it adapts others."""
    model, adapted = method.learner.model, set(method.learner.parameters.values())
    acted_on: list[Any] = norms.batch_norms(model) if method.only_statistics else [*adapted]
    if method.only_statistics:
        line = f"{name} takes the batch's statistics in {len(acted_on)} layer(s)"
    else:
        line = f"{name} adapts {_in_words(model, adapted)}"
    left_out = norms.norms_left_out(model, acted_on)
    if 0 < len(left_out) < len(norms.norms_left_out(model, [])):
        line += f". It leaves out {some_of(left_out, 4)}"
    return line


def _in_words(model: nn.Module, adapted: set[Tensor]) -> str:
    in_model = {key: weight for key, weight in model.named_parameters() if weight in adapted}
    # A parameter of the model itself, such as a ViT's class token, stands for its own layer.
    layers = list(dict.fromkeys(key.rpartition(".")[0] or key for key in in_model))
    count = sum(weight.numel() for weight in in_model.values())
    added = sum(weight.numel() for weight in adapted) - count
    if not layers:
        return f"{added:,} parameters of its own" if added else "0 parameters"
    first, *others = layers
    where = f"{len(layers)} layers, {first} to {others[-1]}" if others else f"the layer {first}"
    words = f"{count:,} parameters in {where}"
    return f"{words}, and {added:,} of its own" if added else words
