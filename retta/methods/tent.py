"""Wang et al., Tent: Fully Test-Time Adaptation by Entropy Minimization, ICLR 2021."""

from dataclasses import dataclass

import torch
from torch import Tensor

from retta.errors import require_range
from retta.learner import Learner
from retta.losses import entropy, max_entropy
from retta.methods.method import Method, Objective, Selection, SelectiveMethod, weighted_entropy


@dataclass(frozen=True)
class Tent(Method):
    """Descend the mean entropy of the batch."""

    learner: Learner

    def step(self, inputs: Tensor) -> Tensor:
        logits = self.learner.predict(inputs)
        self.learner.descend(self.learner.gradient(entropy(logits).mean(), len(inputs)))
        return logits


@dataclass(frozen=True)
class EntropyFilter(SelectiveMethod):
    """Tent on the inputs with H < `entropy_threshold`·ln K: the base of ReTTA's text study."""

    learner: Learner
    entropy_threshold: float = 0.4

    def __post_init__(self) -> None:
        require_range("entropy_threshold", self.entropy_threshold, 0)

    def step(self, inputs: Tensor, objective: Objective = weighted_entropy) -> Tensor:
        logits = self.learner.predict(inputs)
        h = entropy(logits.detach())
        kept = self.learner.select(h < self.entropy_threshold * max_entropy(logits))
        if len(kept):
            selection = Selection(inputs[kept], logits[kept], torch.ones_like(h[kept]))
            self.learner.descend(objective(self.learner, selection))
        return logits
