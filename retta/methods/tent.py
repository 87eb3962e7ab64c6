"""Wang et al., Tent: Fully Test-Time Adaptation by Entropy Minimization, ICLR 2021."""

from dataclasses import dataclass

from torch import Tensor

from retta.errors import require_range
from retta.learner.losses import max_entropy
from retta.methods.method import Objective, Selection, SelectiveMethod, weighted_entropy


@dataclass(frozen=True)
class Tent(SelectiveMethod):
    """Descend the mean entropy of the batch."""

    defaults_from = "tent"

    def step(self, inputs: Tensor, objective: Objective = weighted_entropy) -> Tensor:
        learner = self.learner
        logits = learner.predict(inputs)
        whole = Selection(inputs, logits, logits.new_ones(len(inputs)), self.entropy_of, learner)
        learner.descend(objective(learner, whole))
        return logits


@dataclass(frozen=True)
class EntropyFilter(SelectiveMethod):
    """Tent on the inputs with H < `entropy_threshold`·ln K: the base of ReTTA's text study."""

    entropy_threshold: float = 0.4

    defaults_from = "filter"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("entropy_threshold", self.entropy_threshold, 0)

    def step(self, inputs: Tensor, objective: Objective = weighted_entropy) -> Tensor:
        learner = self.learner
        logits = learner.screen(inputs)
        h = self.entropy_of(logits.detach())
        kept = learner.select(h < self.entropy_threshold * max_entropy(logits))
        if len(kept):
            learner.descend(objective(learner, self.selection(inputs, logits, kept)))
        return logits
