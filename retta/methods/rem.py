"""Han et al., Ranked Entropy Minimization for Continual Test-Time Adaptation (REM), ICML 2025."""

from dataclasses import dataclass
from itertools import combinations

import torch
import torch.nn.functional as F
from torch import Tensor

from retta import Learner, Method, kit


@dataclass(frozen=True)
class REM(Method):
    """Hide more and more of the object, and ask for the same prediction with a rising entropy.

    A ViT's patches are removed in the order of its class token's attention. The paper's learner
    leaves the top quarter of the blocks frozen, and has Adam at 1e-3.

    Args:
        passes: n, the one on the whole image included.
        hidden_share: m, the share of the patches that each further pass removes.
        rank_weight: λ, of the loss on entropies that are out of order.
        margin: μ, by which each entropy should lie above the one before, as a fraction of ln K.
    """

    learner: Learner
    passes: int = 3
    hidden_share: float = 0.1
    rank_weight: float = 1.0
    margin: float = 0.0

    defaults_from = "rem"

    def __post_init__(self) -> None:
        kit.require_count("passes", self.passes, 2)
        kit.require_range("hidden_share", self.hidden_share, 0, 1 / (self.passes - 1))
        kit.require_range("rank_weight", self.rank_weight, 0)
        kit.require_range("margin", self.margin, 0)
        kit.ViT.of(self.learner, "REM")

    @property
    def needs_images(self) -> bool:
        return True

    def step(self, inputs: Tensor) -> Tensor:
        learner, vit = self.learner, kit.ViT.of(self.learner, "REM")
        last_qkv = f"{vit.blocks[-1]}.attn.qkv"
        with kit.layer_outputs(learner.model, [last_qkv]) as features:
            logits = [learner.predict(inputs)]
        least_seen_first = vit.class_attention(features[last_qkv]).argsort(dim=1, stable=True)
        for number in range(1, self.passes):
            kept = int(least_seen_first.shape[1] * (1 - number * self.hidden_share) + 1e-9)
            with vit.only_patches(least_seen_first[:, :kept]):
                logits.append(learner.predict(inputs))
        loss = torch.stack([self._loss(*pair) for pair in combinations(logits, 2)]).sum()
        learner.descend(learner.gradient(loss, self.passes * len(inputs)))
        return logits[0]

    def _loss(self, fuller: Tensor, barer: Tensor) -> Tensor:
        consistency = F.cross_entropy(barer, fuller.detach().softmax(1))
        excess = kit.entropy(fuller) - kit.entropy(barer.detach())
        disorder = (excess + self.margin * kit.max_entropy(fuller)).relu().mean()
        return consistency + self.rank_weight * disorder
