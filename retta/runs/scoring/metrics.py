"""What is measured on a cell's predictions, in memory that does not grow with the stream."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from retta.data.samples import OUTLIER
from retta.learner.losses import energy, entropy

CALIBRATION_BINS = 15
PLANE_POINTS = 500
LEAST_FOR_SPREAD = 30  # fewer predictions than this say nothing about their spread
LAST_PART = 0.25  # of a stream, in which a collapse is looked for
_NEARLY_ALL = 0.95
_CLEARLY_WIDER = math.log(1.5)  # half as many effective classes again, which no sample's luck gives

Unadapted = Callable[[], Sequence[Tensor]]  # what the model predicts there without adaptation


class Metric(Protocol):
    """Each cell makes its own. The constructor may declare `classes` and the cell's `length`.

    One that has no `load_state_dict` is saved as a `Stateful` is, by its attributes.
    """

    def update(self, logits: Tensor, labels: Tensor) -> None:
        """Both are on the CPU, and the logits are float64.

        An input without a label has -1, and an outlier has -2.
        """

    def result(self) -> float | Mapping[str, Any] | None:
        """One number, or several by name."""


class Stateful:
    """The default way to save a metric: its state is its attributes, apart from functions."""

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not callable(value)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)


def top1(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return predictions and confidences. A logit that is not finite gives -1, which is wrong."""
    confidence, predicted = logits.softmax(1).max(1)
    finite = logits.isfinite().all(1)
    return predicted.where(finite, -1), confidence.where(finite, 0)


class Accuracy(Stateful):
    def __init__(self) -> None:
        self.seen, self.labelled, self.finite, self.top1, self.top5 = (_zeros() for _ in range(5))

    def update(self, logits: Tensor, labels: Tensor) -> None:
        predicted, labelled = top1(logits)[0], labels >= 0
        in_top5 = (logits.topk(min(5, logits.shape[1])).indices == labels[:, None]).any(1)
        self.seen += len(labels)
        self.labelled += labelled.sum()
        self.finite += (predicted >= 0).sum()
        self.top1 += (labelled & (predicted == labels)).sum()
        self.top5 += (in_top5 & (predicted >= 0)).sum()

    def result(self) -> dict[str, Any]:
        return {
            "samples": int(self.seen),
            "accuracy": _percent(self.top1, self.labelled),
            "top5_accuracy": _percent(self.top5, self.labelled),
            "non_finite": int(self.seen - self.finite),
        }


class Calibration(Stateful):
    """The expected calibration error: how far confidence is from accuracy, in equal bins."""

    def __init__(self) -> None:
        self.labelled, self.confidence_excess = _zeros(), _zeros(CALIBRATION_BINS)
        self.in_bin, self.correct_in_bin = _zeros(CALIBRATION_BINS), _zeros(CALIBRATION_BINS)

    def update(self, logits: Tensor, labels: Tensor) -> None:
        (predicted, confidence), labelled = top1(logits), labels >= 0
        bins = ((confidence * CALIBRATION_BINS).ceil().long() - 1).clamp(0, CALIBRATION_BINS - 1)
        correct = labelled & (predicted == labels)
        self.labelled += labelled.sum()
        self.confidence_excess.index_add_(0, bins, labelled * confidence - correct.double())
        self.in_bin.index_add_(0, bins, labelled.double())
        self.correct_in_bin.index_add_(0, bins, correct.double())

    def bins(self) -> dict[str, Any]:
        """Return the sums for a reliability diagram, if they cover every labelled input."""
        confidence = (self.confidence_excess + self.correct_in_bin).round(decimals=4)
        sums = {"inputs": self.in_bin, "correct": self.correct_in_bin, "confidence": confidence}
        is_whole = self.labelled and self.in_bin.sum() == self.labelled
        return {"bins": {key: sums[key].tolist() for key in sums}} if is_whole else {}

    def result(self) -> dict[str, Any]:
        return {"calibration_error": _percent(self.confidence_excess.abs().sum(), self.labelled)}


class Collapse(Stateful):
    """Whether adaptation narrowed the predictions, or they were constant without it.

    The last quarter's predictions must have under half the entropy of its labels, since under
    label shift those are narrow too. Only then is the unadapted model asked, and its predictions
    must be clearly wider. Without labels, they stand in for the labels as well.
    """

    def __init__(self, classes: int, length: int) -> None:
        self.length, self.seen = torch.tensor(length), _zeros()
        self.all_predictions, self.all_labels = _zeros(classes), _zeros(classes)
        self.late_predictions, self.late_labels = _zeros(classes), _zeros(classes)

    def update(self, logits: Tensor, labels: Tensor) -> None:
        predicted = top1(logits)[0].where(labels != OUTLIER, -1)  # no class is right for those
        is_late = (self.seen + torch.arange(len(labels))) / self.length >= 1 - LAST_PART
        for histogram, classes in (
            (self.all_predictions, predicted),
            (self.all_labels, labels),
            (self.late_predictions, predicted[is_late]),
            (self.late_labels, labels[is_late]),
        ):
            histogram += _counted(classes, len(histogram))
        self.seen += len(labels)

    def verdict(self, unadapted: Unadapted) -> dict[str, Any]:
        classes, is_labelled = len(self.all_labels), bool(self.late_labels.any())
        spread = _spread(self.late_predictions)
        is_constant = _share_of_commonest(self.all_predictions) >= _NEARLY_ALL and (
            self.all_predictions.sum() >= LEAST_FOR_SPREAD
            and _share_of_commonest(self.all_labels) < 0.9  # or one class may be the right answer
        )
        expected = _spread(self.late_labels) if is_labelled else math.log(classes)
        is_narrow = LAST_PART * self.seen >= LEAST_FOR_SPREAD and 2 * spread < expected > 0.5
        is_collapsed = False
        if is_narrow or is_constant:
            before = max((_spread(_counted(one, classes)) for one in unadapted()), default=0.0)
            is_collapsed = before > spread + _CLEARLY_WIDER and (is_labelled or before > 2 * spread)
        return {
            "collapsed": is_collapsed,
            "constant": bool(is_constant) and not is_collapsed,
            "effective_classes": math.exp(spread),
        }


class LogitSummary(Stateful):
    """What the figures need: the mean logit at each rank, and the stream's last points."""

    def __init__(self, classes: int) -> None:
        self.finite, self.sorted_logits, self.plane = _zeros(), _zeros(classes), _zeros(0, 2)

    def update(self, logits: Tensor, labels: Tensor) -> None:
        logits = logits[logits.isfinite().all(1)]
        self.finite += len(logits)
        self.sorted_logits += logits.sort(1, descending=True).values.sum(0)
        points = torch.stack([energy(logits), entropy(logits)], 1)
        self.plane = torch.cat([self.plane, points])[-PLANE_POINTS:]

    def result(self) -> dict[str, Any]:
        energies, entropies = self.plane.T.round(decimals=4).tolist()
        by_rank = (self.sorted_logits / self.finite).round(decimals=4).tolist()
        return {"mean_by_rank": by_rank, "energy": energies, "entropy": entropies}


class PredictionsHash(Stateful):
    """Equal for two runs only if every prediction is."""

    def __init__(self) -> None:
        self.digest = torch.zeros(32, dtype=torch.uint8)

    def update(self, logits: Tensor, labels: Tensor) -> None:
        chain = hashlib.sha256(self.digest.numpy().tobytes() + top1(logits)[0].numpy().tobytes())
        self.digest = torch.tensor(list(chain.digest()), dtype=torch.uint8)

    def result(self) -> dict[str, Any]:
        return {"predictions": self.digest.numpy().tobytes().hex()}


def _zeros(*shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.float64)


def _percent(count: Tensor, total: Tensor) -> float | None:
    return 100 * float(count) / float(total) if total else None


def _counted(classes: Tensor, size: int) -> Tensor:
    return classes[classes >= 0].bincount(minlength=size)


def _share_of_commonest(histogram: Tensor) -> float:
    return float(histogram.max() / histogram.sum().clamp(min=1))


def _spread(histogram: Tensor) -> float:
    return float(torch.special.entr(histogram / histogram.sum().clamp(min=1)).sum())
