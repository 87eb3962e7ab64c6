"""How well a model's scores tell known inputs from outliers. All figures are percentages."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from retta.data.samples import OUTLIER
from retta.learner.losses import energy, entropy
from retta.runs.scoring.metrics import top1

_FIGURES = ("auroc", "fpr95", "oscr")
_ROUNDING = 1e-4


class Detection:
    """Ranks inputs by their energy, or for the figures `*_entropy` by their entropy.

    A known input should have the lower one. An exact curve needs every score, so this keeps 18
    bytes for each input.
    """

    def __init__(self, length: int) -> None:
        self.seen, self.scores = 0, torch.zeros(length, 2, dtype=torch.float64)
        self.is_known, self.is_right = (torch.zeros(length, dtype=torch.bool) for _ in range(2))

    def update(self, logits: Tensor, labels: Tensor) -> None:
        rows = slice(self.seen, self.seen + len(labels))
        scores = -torch.stack([energy(logits), entropy(logits)], 1)
        self.scores[rows] = scores.where(scores.isfinite(), -torch.inf)
        self.is_known[rows] = labels != OUTLIER
        self.is_right[rows] = (labels >= 0) & (top1(logits)[0] == labels)
        self.seen += len(labels)

    def result(self) -> dict[str, float | None]:
        scores, is_known, is_right = (
            each[: self.seen].numpy() for each in (self.scores, self.is_known, self.is_right)
        )
        results: dict[str, float | None] = {}
        for suffix, column in zip(("", "_entropy"), scores.T, strict=True):
            # A method that returns log-probabilities, as LAME does, leaves only rounding of energy.
            is_telling = suffix or (np.abs(column) > _ROUNDING).any()
            has_both = is_known.any() and not is_known.all()
            figures = _figures(column, is_known, is_right) if is_telling and has_both else {}
            results |= {name + suffix: figures.get(name) for name in _FIGURES}
        return results


def _figures(
    scores: NDArray[np.float64], is_known: NDArray[np.bool_], is_right: NDArray[np.bool_]
) -> dict[str, float]:
    """Return the figures of a threshold that falls through the scores, accepting those above."""
    ranks = np.unique(-scores, return_inverse=True)[1]

    def accepted(counted: NDArray[np.bool_], among: NDArray[np.bool_]) -> NDArray[np.float64]:
        return np.append(0, np.bincount(ranks, counted).cumsum()) / among.sum()

    def area(heights: NDArray[np.float64]) -> float:
        return float(np.diff(outliers) @ (heights[1:] + heights[:-1]) / 2)

    known, outliers = accepted(is_known, is_known), accepted(~is_known, ~is_known)
    first = int(np.searchsorted(known, 0.95))
    edge = slice(first - 1, first + 1)
    shares = {
        "auroc": area(known),
        "fpr95": float(np.interp(0.95, known[edge], outliers[edge])),
        "oscr": area(accepted(is_right, is_known)),
    }
    return {name: 100 * share for name, share in shares.items()}
