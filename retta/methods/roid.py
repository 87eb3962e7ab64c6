"""Marsden et al., ROID, WACV 2024: weight ensembling, diversity weights and prior correction."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from retta.errors import require_count, require_range
from retta.losses import entropy, symmetric_cross_entropy
from retta.methods.parts.views import Augmenting, jitter


@dataclass(frozen=True)
class ROID(Augmenting):
    """Descend w·(SLR + SCE) on the more diverse inputs, then move a little toward the source.

    SLR is the soft likelihood ratio, and SCE the symmetric cross-entropy against an augmented
    view. The paper's optimizer has Nesterov momentum.

    Args:
        source_pull: the share of θ₀ that is mixed in after each step.
        prior_correction: whether logits are scaled by the batch's smoothed class frequencies.
        window: single inputs cannot be ranked, so this many are gathered for each update.
    """

    source_pull: float = 0.01
    prior_correction: bool = True
    window: int = 64

    def __post_init__(self) -> None:
        require_range("source_pull", self.source_pull, 0, 1)
        require_count("window", self.window, 2)

    def step(self, inputs: Tensor) -> Tensor:
        if len(inputs) == 1:
            return self._gather(inputs)
        logits = self._adapt(inputs)
        return logits * _smoothed_prior(logits.detach()) if self.prior_correction else logits

    def _adapt(self, inputs: Tensor) -> Tensor:
        learner = self.learner
        logits = learner.screen(inputs)
        p = logits.detach().softmax(1)
        mean_p = learner.memory.get("mean_probabilities", torch.ones_like(p[0]) / p.shape[1])
        diversity = _min_max(1 - F.cosine_similarity(p, mean_p[None]))
        certainty = _min_max(-entropy(logits.detach()))
        kept = learner.select(diversity >= diversity.mean())
        if len(kept) == 0:
            return logits
        own = learner.with_graph(inputs[kept], logits[kept])
        views = learner.predict(self.augmented(inputs[kept], jitter))
        losses = _likelihood_ratio(own) + symmetric_cross_entropy(own, views)
        loss = ((3 * diversity * certainty).exp()[kept] * losses).sum() / len(inputs)
        if learner.descend(learner.gradient(loss, 2 * len(kept))):
            learner.memory["mean_probabilities"] = 0.9 * mean_p + 0.1 * p.mean(0)
            learner.assign(learner.weights().lerp(learner.source_weights(), self.source_pull))
        return logits

    def _gather(self, single: Tensor) -> Tensor:
        memory = self.learner.memory
        with torch.no_grad():
            logits = self.learner.predict(single)
        if logits.isfinite().all():
            memory["window"] = torch.cat([memory.get("window", single[:0]), single]).contiguous()
            if len(memory["window"]) >= self.window:
                self._adapt(memory.pop("window"))
                self.learner.notes["kept"] /= self.window
        return logits


def _min_max(values: Tensor) -> Tensor:
    return (values - values.min()) / (values.max() - values.min()).clamp(min=1e-30)


def _likelihood_ratio(logits: Tensor) -> Tensor:
    p = logits.softmax(1).clamp(max=0.99)
    return -(p * (p / (1 - p) + 1e-5).log()).sum(1)


def _smoothed_prior(logits: Tensor) -> Tensor:
    prior = logits.softmax(1).mean(0)
    smoothing = 1 / min(logits.shape) / prior.max()
    return (prior + smoothing) / (1 + smoothing * len(prior))
