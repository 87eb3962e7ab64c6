"""Telling logits from the probabilities that a softmax or a sigmoid has made of them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from retta.errors import require


def may_be_squashed(rows: Tensor) -> bool:
    """Whether these could be probabilities or their logarithms. Logits seldom could."""
    are_chances = ((rows >= 0) & (rows <= 1)).all()
    are_logarithms = (rows <= 0).all() & (rows.shape[1] == 1 or _sums_to_one(rows.exp(), 0.05))
    return bool(are_chances | are_logarithms)


def is_squashed_from(scores: Tensor, rows: Tensor) -> bool:
    """Whether the rows are the softmax or the sigmoid of these scores, or its logarithm."""
    if scores.numel() != rows.numel() or not scores.is_floating_point():
        return False
    tolerance = 1e-3 if min(scores.itemsize, rows.itemsize) >= 4 else 0.05
    scores, rows = scores.reshape(rows.shape).double(), rows.double()
    made = [scores.sigmoid(), *[scores.softmax(1)] * (rows.shape[1] > 1)]
    return not torch.allclose(scores, rows, atol=1e-5) and any(
        torch.allclose(given, chances, rtol=tolerance, atol=tolerance / 100)
        for chances in made
        for given in (rows, rows.exp())
    )


def place_of_logits(rows: Tensor, earlier: Sequence[Tensor]) -> int | None:
    """Which of the earlier tensors, counted from the end, is behind the rows; None for itself."""
    place = None
    for back in range(-1, -len(earlier) - 1, -1):  # a model may apply a softmax twice
        if is_squashed_from(earlier[back], rows):
            place, rows = back, earlier[back].reshape(rows.shape)
    tolerance = max(1e-5, torch.finfo(rows.dtype).eps)
    are_chances = (rows >= 0).all() & _sums_to_one(rows, tolerance)
    require(
        rows.shape[1] == 1 or not (are_chances | _sums_to_one(rows.exp(), tolerance)),
        "The model gives probabilities or their logarithms, and they are not the softmax of one "
        "tensor of logits. The energy cannot be had from probabilities. Make the model return "
        "its logits; for an ensemble, the mean of its members' logits.",
    )
    return place


def _sums_to_one(rows: Tensor, tolerance: float) -> Tensor:
    return ((rows.double().sum(1) - 1).abs() <= tolerance).all()
