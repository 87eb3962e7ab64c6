"""Iwasawa and Matsuo, Test-Time Classifier Adjustment (T3A), NeurIPS 2021."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import InitVar, dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from retta.errors import require_count
from retta.learner import norms
from retta.learner.learner import Learner
from retta.learner.losses import entropy
from retta.learner.passes import Predictor
from retta.methods.method import OnStoredStatistics
from retta.methods.parts.head import class_weights, head_of, predict_with_features
from retta.methods.parts.layers import replacing
from retta.methods.parts.source import class_means

_KEPT = ("supports", "labels", "entropies")
_ROWS_AT_ONCE = 1024  # the logits of all the head's rows would be K × K


@dataclass(frozen=True)
class T3A(OnStoredStatistics):
    """Change no weight, but classify by each class's mean direction among confident features.

    These supports start as the rows of the last dense layer.

    Args:
        supports: M, how many each class keeps, those of lowest entropy. None keeps all.
        source_samples: not in the paper. With a number, the runner gives so many clean inputs as
            `labelled_source_batches`, and each class starts with their mean as one more support.
    """

    learner: Learner
    supports: int | None = 100
    source_samples: int | None = None
    labelled_source_batches: InitVar[Iterable[tuple[Tensor, Tensor]] | None] = None

    defaults_from = "t3a"
    uses_lr = False
    without_source = "With method.source_samples=null, T3A needs none."

    def __post_init__(self, labelled: Iterable[tuple[Tensor, Tensor]] | None) -> None:
        require_count("supports", 1 if self.supports is None else self.supports)
        head_of(self.learner)
        if self.source_samples is not None:
            require_count("source_samples", self.source_samples)
            learner = self.learner
            means = learner.once("t3a/means", lambda: class_means(learner, labelled or ()))
            met = means.any(1).nonzero().squeeze(1)
            learner.memory |= {"source_means": means[met], "source_labels": met}

    @classmethod
    def source_count(cls, arguments: Mapping[str, Any]) -> int:
        return arguments.get("source_samples") or 0

    @contextmanager
    def predicting(self, inputs: Tensor) -> Iterator[Predictor]:
        """Put the classes' directions into the head, unless it drops some of its classes."""
        head, weights = head_of(self.learner), {}
        if "supports" in self.learner.memory and len(class_weights(self.learner)) == len(
            head.weight
        ):
            weights["weight"] = self._directions(len(head.weight))
            if head.bias is not None:
                weights["bias"] = torch.zeros_like(head.bias)
        with replacing(head, weights):
            yield self.learner.model, norms.stored

    @torch.no_grad()
    def step(self, inputs: Tensor) -> Tensor:
        learner, memory = self.learner, self.learner.memory
        logits, features = predict_with_features(learner, inputs, norms.stored)
        if "supports" not in memory:
            for rows in class_weights(learner).split(_ROWS_AT_ONCE):
                self._add(rows, head_of(learner)(rows))
        if learner.is_finite:
            self._add(features, logits)
        return features @ self._directions(logits.shape[1]).T

    def _directions(self, classes: int) -> Tensor:
        memory = self.learner.memory
        centres = memory["supports"].new_zeros(classes, memory["supports"].shape[1])
        centres.index_add_(0, memory["labels"], memory["supports"])
        if "source_means" in memory:
            centres.index_add_(0, memory["source_labels"], F.normalize(memory["source_means"]))
        return F.normalize(centres)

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
