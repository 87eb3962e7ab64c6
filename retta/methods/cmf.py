"""Continual Momentum Filtering on Parameter Space for Online Test-time Adaptation, ICLR 2024."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from retta.errors import require_count, require_range
from retta.methods.parts.diversity import DiversityWeighted
from retta.methods.parts.views import jitter

_VIT_B = 38_400  # scales and shifts; the process noise is given for so many


@dataclass(frozen=True)
class CMF(DiversityWeighted):
    """ROID, but the weights are drawn toward a Kalman filter's estimate φ, and not toward θ₀.

    Args:
        source_pull: 1 − a, the share of θ₀ that is mixed into φ after each step.
        prior_correction, window, augment: as for ROID.
        filter_pull: 1 − g, the share of φ that is mixed into the weights.
        process_noise: Q. The larger it is, the closer φ follows the weights.
    """

    source_pull: float = 0.01
    prior_correction: bool = True
    window: int = 64
    augment: Callable[..., Tensor] = jitter
    filter_pull: float = 0.01
    process_noise: float = 0.005

    defaults_from = "cmf"

    def __post_init__(self) -> None:
        require_range("source_pull", self.source_pull, 0, 1)
        require_range("filter_pull", self.filter_pull, 0, 1)
        require_range("process_noise", self.process_noise, 0)
        require_count("window", self.window, 2)

    def anchor(self) -> None:
        learner, memory = self.learner, self.learner.memory
        weights, source = learner.weights(), self.anchor_weights()
        kappa = self.process_noise * len(weights) / _VIT_B
        estimate = memory.get("estimate", source).lerp(source, self.source_pull)
        variance = (1 - self.source_pull) ** 2 * float(memory.get("variance", 0)) + kappa
        beta = max((1 - kappa) / (variance + 1 - kappa), 0.89)
        beta = 1 if beta >= 0.9999 else beta
        memory["variance"] = torch.tensor(beta * variance, dtype=torch.float64)
        memory["estimate"] = weights.lerp(estimate, beta)
        learner.assign(weights.lerp(memory["estimate"], self.filter_pull))
