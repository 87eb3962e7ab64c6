"""Marsden et al., ROID, WACV 2024: weight ensembling, diversity weights and prior correction."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from retta.errors import require_count, require_range
from retta.methods.parts.diversity import DiversityWeighted
from retta.methods.parts.views import jitter


@dataclass(frozen=True)
class ROID(DiversityWeighted):
    """Descend w·(SLR + SCE) on the more diverse inputs, then move a little toward the source.

    SLR is the soft likelihood ratio, and SCE the symmetric cross-entropy against an augmented
    view. The paper's optimizer has Nesterov momentum.

    Args:
        source_pull: the share of θ₀ that is mixed in after each step.
        prior_correction: whether logits are scaled by the batch's smoothed class frequencies.
        window: single inputs cannot be ranked, so there is one update for this many. BatchNorm
            takes its statistics from as many of the latest.
        augment: maps `pixels` in [0, 1] and a `generator` to the views.
    """

    source_pull: float = 0.01
    prior_correction: bool = True
    window: int = 64
    augment: Callable[..., Tensor] = jitter

    version = 1
    defaults_from = "roid"

    def __post_init__(self) -> None:
        require_range("source_pull", self.source_pull, 0, 1)
        require_count("window", self.window, 2)

    def anchor(self) -> None:
        learner = self.learner
        learner.assign(learner.weights().lerp(self.anchor_weights(), self.source_pull))
