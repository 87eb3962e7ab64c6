"""Lee et al., Entropy is not Enough for Test-Time Adaptation (DeYO), ICLR 2024."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from retta.errors import require_range
from retta.learner.losses import max_entropy
from retta.methods.method import Objective, SelectiveMethod, weighted_entropy
from retta.methods.parts.views import plpd, shuffle_patches


@dataclass(frozen=True)
class DeYO(SelectiveMethod):
    """Descend the weighted entropy of confident inputs whose prediction rests on shape.

    PLPD is the fall in the predicted class's probability when the object is destroyed. The
    weight is exp(Ent₀ − H) + exp(PLPD).

    Args:
        plpd_threshold: the least PLPD of a kept input.
        destroy: maps images and a generator to images without the object's shape.
        entropy_threshold: as a fraction of ln K.
        entropy_margin: Ent₀, as a fraction of ln K.
    """

    plpd_threshold: float = 0.2
    destroy: Callable[[Tensor, torch.Generator], Tensor] = shuffle_patches
    entropy_threshold: float = 0.5
    entropy_margin: float = 0.4

    defaults_from = "deyo"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("plpd_threshold", self.plpd_threshold, -float("inf"))
        require_range("entropy_threshold", self.entropy_threshold, 0)
        require_range("entropy_margin", self.entropy_margin, 0)

    @property
    def needs_images(self) -> bool:
        return self.destroy is shuffle_patches

    def step(self, inputs: Tensor, objective: Objective = weighted_entropy) -> Tensor:
        learner = self.learner
        logits = learner.screen(inputs)
        h = self.entropy_of(logits.detach())
        confident = learner.select(h < self.entropy_threshold * max_entropy(logits))
        if len(confident) == 0:
            return logits
        fall = plpd(learner, inputs[confident], logits[confident], self.destroy)
        by_shape = learner.select(fall > self.plpd_threshold)
        if len(by_shape) == 0:
            return logits
        kept = confident[by_shape]
        weights = (self.entropy_margin * max_entropy(logits) - h[kept]).exp() + fall[by_shape].exp()
        learner.descend(objective(learner, self.selection(inputs, logits, kept, weights)))
        return logits
