"""Statistics of the features of clean inputs."""

from collections.abc import Iterable

import torch
from torch import Tensor

from retta.errors import require
from retta.learner import norms
from retta.learner.learner import Learner
from retta.methods.parts.head import predict_with_features


def source_features(learner: Learner, batch: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits and features of a clean batch, as in training and outside the counts."""
    with learner.uncounted(), learner.stepping(), torch.no_grad():
        return predict_with_features(learner, batch, norms.stored)


def class_means(learner: Learner, labelled_batches: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """Return each class's mean features, as rows. A class with no input has zeros."""
    sums = counts = None
    for inputs, labels in labelled_batches:
        logits, features = source_features(learner, inputs)
        if sums is None or counts is None:
            sums = features.new_zeros(logits.shape[1], features.shape[1])
            counts = features.new_zeros(logits.shape[1])
        sums.index_add_(0, labels, features)
        counts.index_add_(0, labels, torch.ones_like(features[:, 0]))
    require(sums is not None, "Class means need clean inputs with labels, and there are none.")
    assert sums is not None and counts is not None
    return sums / counts.clamp(min=1)[:, None]
