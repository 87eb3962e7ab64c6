"""Zhang et al., MEMO: Test Time Robustness via Adaptation and Augmentation, NeurIPS 2022."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from retta.errors import require_count, require_range
from retta.learner import norms
from retta.learner.losses import marginal_entropy
from retta.methods.method import OnStoredStatistics
from retta.methods.parts.augmix import augmix
from retta.methods.parts.views import Augmenting


@dataclass(frozen=True)
class MEMO(Augmenting, OnStoredStatistics):
    """For each image alone: step on the entropy of its views' mean prediction, predict, and undo.

    The paper adapts every parameter: `Learner(model, adapt="all", optimizer=torch.optim.SGD)`.

    Args:
        prior_strength: the weight of BatchNorm's stored statistics against the views'.
        augment: maps one image's `pixels` in [0, 1], a `count` and a `generator` to the views.
            None is AugMix.
    """

    views: int = 64
    prior_strength: float = 16.0
    augment: Callable[..., Tensor] | None = None

    defaults_from = "memo"

    def __post_init__(self) -> None:
        require_count("views", self.views)
        require_range("prior_strength", self.prior_strength, 0)

    @property
    def is_online(self) -> bool:
        return False

    def update_period(self, batch_size: int) -> int:
        return 1

    def unused_settings(self, batch_size: int) -> dict[str, str]:
        if self.learner.couples_inputs:
            return {}
        return {"prior_strength": "this model has no BatchNorm layer."}

    def step(self, inputs: Tensor) -> Tensor:
        return torch.cat([self._episode(image) for image in inputs.split(1)])

    def _episode(self, image: Tensor) -> Tensor:
        learner, statistics = self.learner, norms.blended(self.prior_strength)
        views = self.augmented(image[0], partial(self.augment or augmix, count=self.views))
        logits = learner.predict(views, statistics)
        learner.descend(learner.gradient(marginal_entropy(logits), self.views))
        with torch.no_grad():
            adapted = learner.predict(image, statistics)
        learner.restore_weights()  # as in the authors' code, the optimizer keeps its moments
        learner.counts["episodes"] += 1
        return adapted
