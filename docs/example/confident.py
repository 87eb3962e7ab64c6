"""A method of one's own: self-training on the predictions that are surer than usual."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

import retta


@dataclass(frozen=True)
class Confident(retta.Method):
    learner: retta.Learner
    momentum: float = 0.9

    def step(self, inputs: Tensor) -> Tensor:
        learner = self.learner
        logits = learner.predict(inputs)
        confidence, guess = logits.detach().softmax(1).max(1)
        usual = learner.memory.get("confidence", confidence.mean())
        kept = learner.select(confidence >= usual)
        if len(kept):
            loss = F.cross_entropy(logits[kept], guess[kept])
            if learner.descend(learner.gradient(loss, len(kept))):
                learner.memory["confidence"] = confidence.mean().lerp(usual, self.momentum)
        return logits
