"""Boudiaf et al., Parameter-free Online Test-time Adaptation (LAME), CVPR 2022."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from retta.errors import require_choice, require_count
from retta.learner import norms
from retta.learner.learner import Learner
from retta.methods.method import OnStoredStatistics
from retta.methods.parts.head import head_of, predict_with_features


@dataclass(frozen=True)
class LAME(OnStoredStatistics):
    """Change no weight, but move each prediction toward those of inputs with like features.

    It returns the logarithms of the corrected probabilities Y.

    Args:
        affinity: "rbf", "knn" or "linear".
        neighbours: k, for the first two.
        symmetric: whether the affinities are averaged with their transpose. Only "knn" is not
            symmetric already.
    """

    learner: Learner
    affinity: str = "rbf"
    neighbours: int = 5
    symmetric: bool = False

    version = 1
    defaults_from = "lame"
    uses_lr = False

    def __post_init__(self) -> None:
        require_choice("affinity", self.affinity, ("knn", "rbf", "linear"))
        require_count("neighbours", self.neighbours)
        head_of(self.learner)

    def unused_settings(self, batch_size: int) -> dict[str, str]:
        unused = {}
        if self.affinity == "linear":
            unused["neighbours"] = "method.affinity=linear joins every pair of inputs."
        if self.affinity != "knn":
            unused["symmetric"] = "it goes with method.affinity=knn."
        return unused

    @torch.no_grad()
    def step(self, inputs: Tensor) -> Tensor:
        logits, features = predict_with_features(self.learner, inputs, norms.stored)
        affinities = self._affinities(F.normalize(features))
        log_p = (logits.softmax(1) + 1e-10).log()
        y, previous = log_p.softmax(1), log_p.new_zeros(())
        for iteration in range(100):
            scores = log_p + affinities @ y
            y = scores.softmax(1)
            bound = (y * (y.clamp(min=1e-20).log() - scores)).sum()
            if iteration >= 2 and (bound - previous).abs() <= 1e-8 * previous.abs():
                break
            previous = bound
        return scores.log_softmax(1)

    def _affinities(self, features: Tensor) -> Tensor:
        if self.affinity == "linear":
            return features @ features.T
        count = len(features)
        distances = torch.cdist(features, features, compute_mode="donot_use_mm_for_euclid_dist")
        if self.affinity == "rbf":
            sigma = distances.topk(min(self.neighbours, count), largest=False).values[:, -1].mean()
            return (-0.5 * (distances / sigma.clamp(min=1e-12)).square()).exp()
        others = distances.fill_diagonal_(torch.inf)
        nearest = others.topk(min(self.neighbours, count - 1), largest=False).indices
        joined = torch.zeros_like(distances).scatter_(1, nearest, 1)
        return (joined + joined.T) / 2 if self.symmetric else joined
