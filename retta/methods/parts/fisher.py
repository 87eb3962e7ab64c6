"""How much each adapted weight matters on clean inputs."""

from collections.abc import Iterable

import torch
from torch import Tensor

from retta.errors import require
from retta.learner.learner import Learner
from retta.learner.losses import tcc


def fisher_information(learner: Learner, source_batches: Iterable[Tensor] | None) -> Tensor:
    """Average the squares of each batch's gradient of cross-entropy against its own guesses."""
    total, batches = torch.zeros_like(learner.drift()), 0
    for batch in () if source_batches is None else source_batches:
        with learner.uncounted(), learner.stepping():
            total = total + learner.gradient(tcc(learner.predict(batch)).mean(), len(batch)) ** 2
        batches += 1
    require(batches, "EATA needs clean source_batches for its Fisher term. Without any, use ETA.")
    return total / batches
