"""Iwasawa and Matsuo, Test-Time Classifier Adjustment (T3A), NeurIPS 2021."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from retta.errors import require_count
from retta.learner import norms
from retta.learner.learner import Learner
from retta.learner.losses import entropy
from retta.methods.method import Method
from retta.methods.parts.head import class_weights, head_of, predict_with_features

_KEPT = ("supports", "labels", "entropies")


@dataclass(frozen=True)
class T3A(Method):
    """Change no weight, but classify by each class's mean direction among confident features.

    These supports start as the rows of the last dense layer.

    Args:
        supports: M, how many each class keeps, those of lowest entropy. None keeps all.
    """

    learner: Learner
    supports: int | None = 100

    def __post_init__(self) -> None:
        require_count("supports", 1 if self.supports is None else self.supports)
        head_of(self.learner)

    @torch.no_grad()
    def step(self, inputs: Tensor) -> Tensor:
        learner, memory = self.learner, self.learner.memory
        logits, features = predict_with_features(learner, inputs, norms.stored)
        if "supports" not in memory:
            rows = class_weights(learner)
            self._add(rows, head_of(learner)(rows))
        if learner.is_finite:
            self._add(features, logits)
        centres = features.new_zeros(logits.shape[1], features.shape[1])
        centres.index_add_(0, memory["labels"], memory["supports"])
        return features @ F.normalize(centres).T

    def _add(self, features: Tensor, logits: Tensor) -> None:
        memory = self.learner.memory
        new = F.normalize(features), logits.argmax(1), entropy(logits)
        supports, labels, entropies = (
            torch.cat([memory.get(name, part[:0]), part])
            for name, part in zip(_KEPT, new, strict=True)
        )
        order = entropies.argsort(stable=True)
        ranked, by_class = labels[order].sort(stable=True)
        ranks = torch.arange(len(ranked), device=ranked.device) - torch.searchsorted(ranked, ranked)
        kept = order[by_class[(ranks < (self.supports or len(ranks))).nonzero().squeeze(1)]]
        memory |= dict(zip(_KEPT, (supports[kept], labels[kept], entropies[kept]), strict=True))
