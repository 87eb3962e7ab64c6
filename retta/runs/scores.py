"""Running scores of a stream, in memory that does not grow with it."""

import hashlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from retta.data.samples import UNLABELLED
from retta.losses import energy, entropy

CALIBRATION_BINS = 15
PLANE_POINTS = 500
_LEAST_FOR_COLLAPSE = 30  # fewer predictions than this say nothing about their spread


class Scores:
    """All state is in `self.sums`, so that a checkpoint can take it whole."""

    def __init__(self, classes: int, length: int) -> None:
        self.length = length
        shapes = {
            **dict.fromkeys(("seen", "labelled", "top1", "top5", "finite"), ()),
            "confidence_excess": (CALIBRATION_BINS,),
            "sorted_logits": (classes,),
            **dict.fromkeys(("early_predictions", "late_predictions", "late_labels"), (classes,)),
            "plane": (0, 2),
        }
        self.sums = {
            name: torch.zeros(shape, dtype=torch.float64) for name, shape in shapes.items()
        }
        self.sums["digest"] = torch.zeros(32, dtype=torch.uint8)

    def add(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, dict[str, Any]]:
        """Score a batch. Returns its predictions, their confidences and its row of the trace.

        An input with a logit that is not finite gets the prediction -1, and counts as wrong.
        """
        sums, logits = self.sums, logits.double()
        finite, labelled = logits.isfinite().all(1), labels != UNLABELLED
        confidence, predicted = logits.softmax(1).max(1)
        confidence, predicted = confidence.where(finite, 0), predicted.where(finite, -1)
        correct = labelled & (predicted == labels)
        in_top5 = (logits.topk(min(5, logits.shape[1])).indices == labels[:, None]).any(1)
        bins = ((confidence * CALIBRATION_BINS).ceil().long() - 1).clamp(0, CALIBRATION_BINS - 1)
        plane = torch.stack([energy(logits), entropy(logits)], 1)[finite]
        place = (sums["seen"] + torch.arange(len(labels))) / self.length
        early, late = finite & (place < 0.25), place >= 0.75

        for name, mask in (("labelled", labelled), ("top1", correct), ("finite", finite)):
            sums[name] += mask.sum()
        sums["seen"] += len(labels)
        sums["top5"] += (in_top5 & finite).sum()
        sums["confidence_excess"].index_add_(0, bins, confidence - correct.double())
        sums["sorted_logits"] += logits[finite].sort(1, descending=True).values.sum(0)
        for name, classes in (
            ("early_predictions", predicted[early]),
            ("late_predictions", predicted[late & finite]),
            ("late_labels", labels[late & labelled]),
        ):
            sums[name] += classes.bincount(minlength=logits.shape[1])
        sums["plane"] = torch.cat([sums["plane"], plane])[-PLANE_POINTS:]
        chain = hashlib.sha256(sums["digest"].numpy().tobytes() + predicted.numpy().tobytes())
        sums["digest"] = torch.tensor(list(chain.digest()), dtype=torch.uint8)

        mean_energy, mean_entropy = plane.mean(0).tolist()
        accuracy = 100 * float(correct.double().mean()) if labelled.any() else None
        row = {"accuracy": accuracy, "entropy": mean_entropy, "energy": mean_energy}
        return predicted, confidence, {"samples": len(labels)} | row

    def percent(self, name: str) -> float | None:
        labelled = float(self.sums["labelled"])
        return 100 * float(self.sums[name].abs().sum()) / labelled if labelled else None

    def summary(self) -> dict[str, Any]:
        return {
            "samples": int(self.sums["seen"]),
            "accuracy": self.percent("top1"),
            "top5_accuracy": self.percent("top5"),
            "calibration_error": self.percent("confidence_excess"),
            "non_finite": int(self.sums["seen"] - self.sums["finite"]),
            "collapsed": self._collapsed(),
            "effective_classes": float(_spread(self.sums["late_predictions"]).exp()),
        }

    def logits_summary(self) -> dict[str, Any]:
        """What the figures need: the mean logit at each rank, and the stream's last points."""
        energies, entropies = self.sums["plane"].T.round(decimals=4).tolist()
        by_rank = (self.sums["sorted_logits"] / self.sums["finite"]).round(decimals=4).tolist()
        return {"mean_by_rank": by_rank, "energy": energies, "entropy": entropies}

    def predictions_hash(self) -> str:
        return self.sums["digest"].numpy().tobytes().hex()

    def load(self, sums: Mapping[str, Tensor]) -> None:
        self.sums = {name: sums[name].clone() for name in self.sums}

    def _collapsed(self) -> bool:
        """Whether the last quarter's predictions have under half the entropy of its labels.

        Under label shift the labels are narrow too, so narrow predictions are no collapse.
        Without labels, the first quarter's predictions stand in for them.
        """
        expected = self.sums["late_labels" if self.sums["labelled"] else "early_predictions"]
        enough = expected.sum() >= _LEAST_FOR_COLLAPSE and _spread(expected) > 0.5
        return bool(enough and _spread(self.sums["late_predictions"]) < 0.5 * _spread(expected))


def _spread(histogram: Tensor) -> Tensor:
    return torch.special.entr(histogram / histogram.sum().clamp(min=1)).sum()
