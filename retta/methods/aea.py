"""Choi et al., Adaptive Energy Alignment for Accelerating Test-Time Adaptation, ICLR 2025."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from retta.errors import require, require_range
from retta.learner import Learner
from retta.losses import energy, entropy
from retta.methods.method import Method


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

    def __post_init__(self) -> None:
        require_range("confidence_threshold", self.confidence_threshold, 0, 1)
        require(self._heads, "AEA needs a model that ends in a torch.nn.Linear layer.")

    def step(self, inputs: Tensor) -> Tensor:
        logits = self.learner.predict(inputs)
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
        require(
            len(self._class_products) == logits.shape[1],
            "AEA needs the model's last torch.nn.Linear layer to give its logits.",
        )
        confidence, predicted = logits.detach().softmax(1).max(1)
        confident = confidence >= self.confidence_threshold
        weights = confident * (confidence - self.confidence_threshold).exp()
        distance = 1 - F.cosine_similarity(logits, self._class_products[predicted])
        return (weights * distance).sum() / confident.sum().clamp(min=1)

    @property
    def _heads(self) -> list[nn.Linear]:
        return [layer for layer in self.learner.model.modules() if isinstance(layer, nn.Linear)]

    @cached_property
    @torch.no_grad()
    def _class_products(self) -> Tensor:
        """W·Wᵀ. W is read by calling the head, which may be cut to a subset of the classes."""
        head = self._heads[-1]
        axes = torch.eye(head.in_features, dtype=head.weight.dtype, device=head.weight.device)
        transposed = head(axes) - head(0 * axes[:1])
        return transposed.T @ transposed
