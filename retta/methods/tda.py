"""Karmanov et al., Efficient Test-Time Adaptation of Vision-Language Models (TDA), CVPR 2024."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from retta.errors import require_count, require_range
from retta.learner import norms
from retta.learner.losses import entropy, marginal_entropy
from retta.methods.parts.crops import Cropping, surest_first
from retta.methods.parts.head import head_of, predict_with_features

_UNSURE = 0.2, 0.5  # the band of H / log₂K, with H in nats as in the authors' code
_PLAUSIBLE = 0.03  # the least probability of a class that an unsure image counts against
_MOST_DENSE = 2048  # classes; a vote for every class in every entry grows as K²


@dataclass(frozen=True)
class TDA(Cropping):
    """Change no weight, but correct the logits by an image's likeness to earlier ones.

    Each class has a positive cache of its surest images, and a negative one of its surest among
    the unsure. An entry fᵢ moves the logits of an image f by α·exp(−β(1 − f·fᵢ)): a positive one
    up for its class, and a negative one down for every class that it found plausible.
    """

    views: int = 1
    alpha: float = 2.0
    beta: float = 5.0
    capacity: int = 3
    negative_alpha: float = 0.117
    negative_beta: float = 1.0
    negative_capacity: int = 2

    defaults_from = "tda"
    uses_lr = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("alpha", "beta", "negative_alpha", "negative_beta"):
            require_range(name, getattr(self, name), 0)
        for name in ("capacity", "negative_capacity"):
            require_count(name, getattr(self, name))
        head_of(self.learner)

    @torch.no_grad()
    def step(self, inputs: Tensor, originals: Iterable[Tensor] | None = None) -> Tensor:
        if self.views == 1:
            z, f = self._predict(inputs)
            p, h = z.softmax(1), entropy(z)
        else:
            means = map(self._mean_of_surest, self.views_of(inputs, originals))
            z, f, p, h = map(torch.stack, zip(*means, strict=True))
        if not self.learner.is_finite:
            self.learner.counts["skipped_non_finite"] += 1
            return z
        y, (low, high) = z.argmax(1, keepdim=True), (math.log2(z.shape[1]) * b for b in _UNSURE)
        if_unsure = h.where((low < h) & (h < high), torch.inf)
        one_hot, plausible = (
            torch.zeros_like(z).scatter(1, y, 1),
            ((p > _PLAUSIBLE) & (p < 1)).to(z),
        )
        for i in range(len(z)):
            self._offer("positive", self.capacity, y[i], h[i], f[i], one_hot[i])
            self._offer("negative", self.negative_capacity, y[i], if_unsure[i], f[i], plausible[i])
            z[i] += self.alpha * self._recall("positive", self.beta, f[i])
            z[i] -= self.negative_alpha * self._recall("negative", self.negative_beta, f[i])
        return z

    def _predict(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        logits, features = predict_with_features(self.learner, inputs, norms.stored)
        return logits, F.normalize(features)

    def _mean_of_surest(self, views: Tensor) -> tuple[Tensor, ...]:
        z, f = self._predict(views)
        kept = surest_first(z)[: self.kept]
        z, f = z[kept], f[kept]
        return z.mean(0), f.mean(0), z.softmax(1).mean(0), marginal_entropy(z)

    def _offer(self, cache: str, size: int, y: Tensor, h: Tensor, f: Tensor, votes: Tensor) -> None:
        """Replace class y's least sure entry, if this one is surer. Empty ones have H = ∞."""
        memory, entry = self.learner.memory, {"entropy": h, "features": f, "votes": votes}
        if len(votes) > _MOST_DENSE:
            entry["votes"], entry["classes"] = votes.topk(int(1 / _PLAUSIBLE))
        if f"{cache}_entropy" not in memory:
            for part, value in entry.items():
                empty = torch.inf if part == "entropy" else 0
                memory[f"{cache}_{part}"] = value.new_full((len(votes), size, *value.shape), empty)
        worst, slot = memory[f"{cache}_entropy"][y].max(1)
        for part, value in entry.items():
            stored = memory[f"{cache}_{part}"]
            stored[y, slot] = value.where(h < worst[0], stored[y, slot])

    def _recall(self, cache: str, beta: float, f: Tensor) -> Tensor:
        memory = self.learner.memory
        keys, votes = memory[f"{cache}_features"], memory[f"{cache}_votes"].flatten(0, 1)
        likeness = (beta * (keys @ f - 1)).exp().flatten()
        if len(keys) <= _MOST_DENSE:
            return likeness @ votes
        classes, cast = memory[f"{cache}_classes"].flatten(), (likeness[:, None] * votes).flatten()
        return f.new_zeros(len(keys)).index_add_(0, classes, cast)
