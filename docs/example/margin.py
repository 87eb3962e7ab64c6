"""A base of one's own for ReTTA: it trusts the inputs whose best class is well ahead."""

from dataclasses import dataclass

from torch import Tensor

from retta import kit


@dataclass(frozen=True)
class Margin(kit.SelectiveMethod):
    """The margin is the gap between the two largest probabilities. It is also an input's weight."""

    least_margin: float = 0.5

    def step(self, inputs: Tensor, objective: kit.Objective = kit.weighted_entropy) -> Tensor:
        learner = self.learner
        logits = learner.screen(inputs)
        best, second = logits.detach().softmax(1).topk(2).values.T
        margin = best - second
        learner.notes["margin"] = margin.mean()
        kept = learner.select(margin >= self.least_margin)
        if len(kept):
            selection = self.selection(inputs, logits, kept, weights=margin[kept])
            learner.descend(objective(learner, selection))
        return logits
