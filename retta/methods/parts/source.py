"""Statistics of the features of clean inputs, measured or read from a file."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from retta.errors import InputError, first_line, require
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


def feature_variance(learner: Learner, batches: Iterable[Tensor]) -> Tensor:
    """Return each feature's unbiased variance."""
    features = [source_features(learner, batch)[1] for batch in batches]
    require(sum(map(len, features)) > 1, "A variance needs two or more clean inputs.")
    return torch.cat(features).var(0)


def read_vector(given: Tensor | str | Path, name: str, length: int) -> Tensor:
    """Return a setting's numbers, which are given as they are or as a .npy file."""
    try:
        is_path = isinstance(given, str | Path)
        vector = torch.as_tensor(np.load(Path(str(given)).expanduser()) if is_path else given)
    except (OSError, EOFError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"The {name} cannot be read: {first_line(error)}. Save it with numpy.save."
        ) from error
    require(
        vector.squeeze().shape == (length,) and vector.isfinite().all(),
        f"The {name} must be {length} finite numbers for this model, and has the shape "
        f"{list(vector.shape)}.",
    )
    return vector.flatten()
