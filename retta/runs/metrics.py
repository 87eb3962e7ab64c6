"""What is measured on a cell's predictions, in memory that does not grow with the stream."""

import hashlib
from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch import Tensor

from retta.data.samples import UNLABELLED
from retta.losses import energy, entropy

CALIBRATION_BINS = 15
PLANE_POINTS = 500
_LEAST_FOR_COLLAPSE = 30  # fewer predictions than this say nothing about their spread


class Metric(Protocol):
    """Each cell makes its own. The constructor may declare `classes` and the cell's `length`.

    A checkpoint saves its attributes, or its `state_dict` if it has `load_state_dict` too.
    """

    def update(self, logits: Tensor, labels: Tensor) -> None:
        """Both are on the CPU, and the logits are float64. An input without a label has -1."""

    def result(self) -> float | Mapping[str, Any] | None:
        """One number, or several by name."""


def top1(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Predictions and their confidences. A logit that is not finite gives -1, which is wrong."""
    confidence, predicted = logits.softmax(1).max(1)
    finite = logits.isfinite().all(1)
    return predicted.where(finite, -1), confidence.where(finite, 0)


class Accuracy:
    def __init__(self) -> None:
        self.seen, self.labelled, self.finite, self.top1, self.top5 = (_zeros() for _ in range(5))

    def update(self, logits: Tensor, labels: Tensor) -> None:
        predicted, labelled = top1(logits)[0], labels != UNLABELLED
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


class Calibration:
    """The expected calibration error: how far confidence is from accuracy, in equal bins."""

    def __init__(self) -> None:
        self.labelled, self.confidence_excess = _zeros(), _zeros(CALIBRATION_BINS)

    def update(self, logits: Tensor, labels: Tensor) -> None:
        (predicted, confidence), labelled = top1(logits), labels != UNLABELLED
        bins = ((confidence * CALIBRATION_BINS).ceil().long() - 1).clamp(0, CALIBRATION_BINS - 1)
        correct = labelled & (predicted == labels)
        self.labelled += labelled.sum()
        self.confidence_excess.index_add_(0, bins, confidence - correct.double())

    def result(self) -> dict[str, Any]:
        return {"calibration_error": _percent(self.confidence_excess.abs().sum(), self.labelled)}


class Collapse:
    """Whether the last quarter's predictions have under half the entropy of its labels.

    Under label shift the labels are narrow too, so narrow predictions are no collapse.
    Without labels, the first quarter's predictions stand in for them.
    """

    def __init__(self, classes: int, length: int) -> None:
        self.length, self.seen, self.late_labels = length, _zeros(), _zeros(classes)
        self.early_predictions, self.late_predictions = _zeros(classes), _zeros(classes)

    def update(self, logits: Tensor, labels: Tensor) -> None:
        predicted = top1(logits)[0]
        place = (self.seen + torch.arange(len(labels))) / self.length
        for histogram, classes in (
            (self.early_predictions, predicted[place < 0.25]),
            (self.late_predictions, predicted[place >= 0.75]),
            (self.late_labels, labels[place >= 0.75]),
        ):
            histogram += classes[classes >= 0].bincount(minlength=len(histogram))
        self.seen += len(labels)

    def result(self) -> dict[str, Any]:
        expected = self.late_labels if self.late_labels.any() else self.early_predictions
        enough = expected.sum() >= _LEAST_FOR_COLLAPSE and _spread(expected) > 0.5
        spread = _spread(self.late_predictions)
        return {
            "collapsed": bool(enough and spread < 0.5 * _spread(expected)),
            "effective_classes": float(spread.exp()),
        }


class LogitSummary:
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


class PredictionsHash:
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


def _spread(histogram: Tensor) -> Tensor:
    return torch.special.entr(histogram / histogram.sum().clamp(min=1)).sum()
