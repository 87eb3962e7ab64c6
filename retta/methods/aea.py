"""Choi et al., Adaptive Energy Alignment for Accelerating Test-Time Adaptation, ICLR 2025."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch.nn.functional as F
from torch import Tensor

from retta.errors import require_range
from retta.learner.learner import Learner
from retta.learner.losses import energy, entropy
from retta.methods.method import Method
from retta.methods.parts.head import class_weights, head_of, predict_with_features

_MOST_TABULATED = 2048  # classes; a table of their products grows as K²


@dataclass(frozen=True)
class AEA(Method):
    """Descend mean H + `energy_weight`·L_SFEA + `cosine_weight`·L_LCS.

    SFEA pulls energies down toward the mean of the batch's lower half. LCS turns the logits of
    confident inputs toward those that the predicted class's own weight vector would give.
    """

    learner: Learner
    energy_weight: float = 1.0
    cosine_weight: float = 25.0
    confidence_threshold: float = 0.99

    defaults_from = "aea"

    def __post_init__(self) -> None:
        require_range("energy_weight", self.energy_weight, 0)
        require_range("cosine_weight", self.cosine_weight, 0)
        require_range("confidence_threshold", self.confidence_threshold, 0, 1)
        head_of(self.learner)

    def step(self, inputs: Tensor) -> Tensor:
        logits, _ = predict_with_features(self.learner, inputs)
        loss = (
            entropy(logits).mean()
            + self.energy_weight * self._energy_alignment(logits)
            + self.cosine_weight * self._logit_cosine(logits)
        )
        self.learner.descend(self.learner.gradient(loss, len(inputs)))
        return logits

    def _energy_alignment(self, logits: Tensor) -> Tensor:
        energies = energy(logits)
        lower_half = energies.detach().topk(math.ceil(len(logits) / 2), largest=False).values
        return F.softplus(energies - lower_half.mean()).mean()

    def _logit_cosine(self, logits: Tensor) -> Tensor:
        confidence, predicted = logits.detach().softmax(1).max(1)
        confident = confidence >= self.confidence_threshold
        weights = confident * (confidence - self.confidence_threshold).exp()
        distance = 1 - F.cosine_similarity(logits, self._ideal_logits(predicted))
        return (weights * distance).sum() / confident.sum().clamp(min=1)

    def _ideal_logits(self, classes: Tensor) -> Tensor:
        """Return these rows of W·Wᵀ."""
        rows = self._class_weights
        if len(rows) > _MOST_TABULATED:
            return rows[classes] @ rows.T
        return self._class_products[classes]

    @cached_property
    def _class_products(self) -> Tensor:
        return self._class_weights @ self._class_weights.T

    @cached_property
    def _class_weights(self) -> Tensor:
        return class_weights(self.learner)
