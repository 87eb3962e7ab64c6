"""Niu et al., Towards Stable Test-Time Adaptation in Dynamic Wild World, ICLR 2023."""

import math
from dataclasses import dataclass

from torch import Tensor

from retta.errors import require_range
from retta.learner.losses import max_entropy
from retta.methods.method import Objective, SelectiveMethod, weighted_entropy


@dataclass(frozen=True)
class SAR(SelectiveMethod):
    """Descend the entropy of confident inputs, with the gradient taken a short way uphill.

    Args:
        entropy_threshold: as a fraction of ln K.
        radius: ρ, the length of the uphill step.
        recovery_threshold: the weights return to their source values when the running mean of
            the entropy falls below this fraction of ln K. The default is 0.2 at 1,000 classes.
        full_recovery: whether a recovery also clears the momentum and that running mean.
    """

    entropy_threshold: float = 0.4
    radius: float = 0.05
    recovery_threshold: float = 0.2 / math.log(1000)
    full_recovery: bool = False

    defaults_from = "sar"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("entropy_threshold", "radius", "recovery_threshold"):
            require_range(name, getattr(self, name), 0)

    def step(self, inputs: Tensor, objective: Objective = weighted_entropy) -> Tensor:
        learner = self.learner
        logits = learner.screen(inputs)
        margin = self.entropy_threshold * max_entropy(logits)
        reliable = learner.select(self.entropy_of(logits.detach()) < margin)
        if len(reliable) == 0:
            return logits
        trusted = inputs[reliable]
        first = learner.with_graph(trusted, logits[reliable])
        uphill = learner.gradient(self.entropy_of(first).mean(), len(reliable))
        with learner.displaced(self.radius * uphill / (uphill.norm() + 1e-12)):
            if learner.couples_inputs:
                second = learner.predict(inputs)[reliable]
            else:  # the same logits, for less work
                second = learner.predict(trusted)
            h = self.entropy_of(second.detach())
            kept = learner.select(h < margin)
            if len(kept) == 0:
                return logits
            if len(kept) < len(reliable) and not learner.couples_inputs:
                second = second.detach()  # the graph covers inputs that are now dropped
            gradient = objective(learner, self.selection(trusted, second, kept))
        if learner.descend(gradient):
            self._recover_if_collapsed(h[kept].mean(), max_entropy(logits))
        return logits

    def _recover_if_collapsed(self, batch_entropy: Tensor, log_classes: float) -> None:
        learner = self.learner
        before = learner.memory.get("mean_entropy", batch_entropy)
        learner.memory["mean_entropy"] = 0.9 * before + 0.1 * batch_entropy
        if learner.memory["mean_entropy"] < self.recovery_threshold * log_classes:
            learner.counts["recoveries"] += 1
            learner.restore_weights()
            if self.full_recovery:
                learner.forget()
