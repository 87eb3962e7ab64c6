"""Does the unadapted model beat chance? If not, something is set up wrongly."""

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from retta.data.domain import CLEAN, Domain
from retta.data.images import DamagedImage
from retta.data.samples import UNLABELLED, Samples
from retta.errors import InputError
from retta.models.classifier import Classifier
from retta.runs.experiment import Experiment
from retta.runs.resources import Resources

_FEWEST_INPUTS, _MOST_INPUTS, _BATCH = 16, 320, 32
_MOST_DOMAINS = 3
_LUCK = 1e-3  # how rarely guessing may reach a score that passes
_LEAST_GAIN = 0.1  # of the way from chance to 100%; a severe corruption can leave less than that
_PLAIN_GAIN = 0.5  # passes even where the inputs are too few to rule out luck
_MILD = ("brightness", "saturate", "jpeg_compression", "fog")
_MADE_TO_FOOL = ("imagenet_a",)  # its images were chosen because ResNet-50 gets them wrong


class Guesses(NamedTuple):
    labels: NDArray[np.int64]
    predicted: NDArray[np.int64]
    classes: int

    @property
    def accuracy(self) -> float:
        return float((self.labels == self.predicted).mean())

    @property
    def chance(self) -> float:
        """The accuracy of the same predictions in another order, so a constant gains nothing."""
        reordered = float((self.labels[:, None] == self.predicted).mean())
        return max(1 / self.classes, reordered if len(set(self.labels)) > 1 else 0)

    @property
    def gain(self) -> float:
        return (self.accuracy - self.chance) / (1 - self.chance)

    @property
    def luck(self) -> float:
        """The probability that guessing is right at least as often."""
        n, p = len(self.labels), self.chance
        right = range(int((self.labels == self.predicted).sum()), n + 1)
        return sum(math.comb(n, k) * p**k * (1 - p) ** (n - k) for k in right)


def check_chance(experiment: Experiment, resources: Resources) -> dict[str, Any] | None:
    """Return the record's `chance_check`, or None with too little to judge by. Warn on failure."""
    if experiment.settings["data"].get("subset") in _MADE_TO_FOOL:
        return None
    classifier = resources.copy_of_classifier(experiment, torch.device("cpu"))
    failed = []
    for domain, samples in islice(_at_hand(experiment, resources), _MOST_DOMAINS):
        if (verdict := _verdict(classifier, domain, samples)) and verdict["passed"]:
            return verdict
        failed += [verdict] if verdict else []
        if domain.name == CLEAN:
            break
    if failed:
        warnings.warn(_complaint(experiment, failed[0]), stacklevel=2)
    return failed[0] if failed else None


def _at_hand(experiment: Experiment, resources: Resources) -> Iterator[tuple[Domain, Samples]]:
    """Yield the labelled domains that can be opened, the mildest first."""
    domains = experiment.domains
    names = dict.fromkeys([*_MILD, *(domain.name for domain in domains if domain.severity)])
    corrupted = [Domain(name, level) for level in range(1, 6) for name in names if name != CLEAN]
    data = resources.data(experiment.data)
    for domain in [Domain(CLEAN), *(domains if data.natural else corrupted)]:
        try:
            with warnings.catch_warnings(action="ignore"):
                data.check([domain])
                samples = resources.opener(experiment, outliers=False)(domain)
        except InputError:
            continue
        if (samples.labels != UNLABELLED).sum() >= _FEWEST_INPUTS:
            yield domain, samples


def _verdict(classifier: Classifier, domain: Domain, samples: Samples) -> dict[str, Any] | None:
    """Judge the model on one domain. A sound one passes in the first batch, which ends it."""
    least_gain = 0 if domain.severity else _LEAST_GAIN
    guesses, passed = None, False
    with suppress(Exception):  # the job meets the same fault, and reports it in its place
        for guesses in _guesses(classifier, samples):
            if passed := guesses.luck < _LUCK and guesses.gain > least_gain:
                break
    if guesses is None or len(guesses.labels) < _FEWEST_INPUTS:
        return None
    return {
        "domain": f"{domain.name}-{domain.severity}" if domain.severity else domain.name,
        "samples": len(guesses.labels),
        "accuracy": 100 * guesses.accuracy,
        "chance": 100 * guesses.chance,
        "passed": passed or guesses.gain >= _PLAIN_GAIN,
    }


def _guesses(classifier: Classifier, samples: Samples) -> Iterator[Guesses]:
    """Yield all the guesses so far, after each batch."""
    chosen, taken, predicted = _evenly_by_class(samples.labels), list[int](), list[int]()
    for start in range(0, len(chosen), _BATCH):
        read = {}
        for index in chosen[start : start + _BATCH]:
            with suppress(DamagedImage):
                read[index] = samples.read(index)
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            inputs = classifier.prepare(classifier.input.encode(list(read.values())))
            logits = classifier.network(inputs)
        taken, predicted = [*taken, *read], predicted + logits.argmax(1).tolist()
        yield Guesses(samples.labels[taken], np.array(predicted), logits.shape[1])


def _evenly_by_class(labels: NDArray[np.int64]) -> list[int]:
    """Return one input of each class, then a second of each, and so on."""
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(labels != UNLABELLED))
    by_class = np.argsort(labels[shuffled], kind="stable")
    in_order = labels[shuffled][by_class]
    turns = np.empty_like(by_class)
    turns[by_class] = np.arange(len(by_class)) - np.searchsorted(in_order, in_order)
    return shuffled[np.argsort(turns, kind="stable")][:_MOST_INPUTS].tolist()


def _complaint(experiment: Experiment, verdict: dict[str, Any]) -> str:
    is_clean = verdict["domain"] == CLEAN
    kind = "clean" if is_clean else verdict["domain"]
    advice = "Check" if is_clean else "Unless they are that hard, check"
    return (
        f"The unadapted model is not clearly above chance on {experiment.settings['data']['name']}"
        f": it gets {verdict['accuracy']:.1f}% of {verdict['samples']} {kind} inputs right, and "
        f"guessing gets {verdict['chance']:.1f}%. {advice} the input size (model.input.size), "
        "the normalisation (model.input.mean and std), the class order (data.classes) and the "
        "weights."
    )
