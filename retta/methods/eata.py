"""Niu et al., Efficient Test-Time Model Adaptation without Forgetting, ICML 2022."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, InitVar, dataclass, field

import torch.nn.functional as F
from torch import Tensor

from retta.errors import require_range
from retta.learner.losses import max_entropy
from retta.methods.method import Objective, SelectiveMethod, weighted_entropy
from retta.methods.parts.fisher import fisher_information


@dataclass(frozen=True)
class ETA(SelectiveMethod):
    """Descend exp(E₀ − H)·H on inputs that are confident and unlike the recent predictions.

    Args:
        entropy_threshold: E₀, as a fraction of ln K.
        max_similarity: the largest cosine between an input's probabilities and their running
            mean. The default is the paper's 0.05 at 1,000 classes. It scales by 1/√K, as the
            cosine of a confident prediction with a uniform mean does.
    """

    _: KW_ONLY
    entropy_threshold: float = 0.4
    max_similarity: float | None = None

    defaults_from = "eta"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("entropy_threshold", self.entropy_threshold, 0)
        require_range("max_similarity", self.max_similarity or 0, 0)

    def step(self, inputs: Tensor, objective: Objective = weighted_entropy) -> Tensor:
        learner = self.learner
        logits = learner.screen(inputs)
        h, p = self.entropy_of(logits.detach()), logits.detach().softmax(1)
        margin = self.entropy_threshold * max_entropy(logits)
        mean_p = learner.memory.get("mean_probabilities")
        kept = learner.select((h < margin) & self._is_new(p, mean_p))
        if len(kept) == 0:
            return logits
        selection = self.selection(inputs, logits, kept, weights=(margin - h[kept]).exp())
        if learner.descend(objective(learner, selection) + self.regulariser_gradient()):
            batch_p = p[kept].mean(0)
            mean_p = batch_p if mean_p is None else 0.9 * mean_p + 0.1 * batch_p
            learner.memory["mean_probabilities"] = mean_p
        return logits

    def regulariser_gradient(self) -> Tensor | float:
        return 0.0

    def _is_new(self, p: Tensor, mean_p: Tensor | None) -> Tensor | bool:
        if mean_p is None:
            return True
        scaled = 0.05 * math.sqrt(1000 / p.shape[1])
        limit = scaled if self.max_similarity is None else self.max_similarity
        return F.cosine_similarity(p, mean_p[None]) < limit


@dataclass(frozen=True)
class EATA(ETA):
    """ETA with the penalty `fisher_weight`·Σ F·(θ − θ₀)² against forgetting.

    Args:
        source_batches: clean, unlabelled batches of the test batch size, from which F is taken.
        fisher: F itself, if `fisher_information` has already been run.
    """

    source_batches: InitVar[Iterable[Tensor] | None] = None
    _: KW_ONLY
    fisher_weight: float = 2000.0
    fisher: Tensor | None = field(default=None, repr=False)

    defaults_from = "eata"
    without_source = "ETA (method=eta, or base=eta) is EATA without them."

    def __post_init__(self, source_batches: Iterable[Tensor] | None) -> None:
        super().__post_init__()
        require_range("fisher_weight", self.fisher_weight, 0)
        if self.fisher is None:
            object.__setattr__(self, "fisher", fisher_information(self.learner, source_batches))

    def regulariser_gradient(self) -> Tensor:
        assert self.fisher is not None
        return 2 * self.fisher_weight * self.fisher * self.learner.drift()
