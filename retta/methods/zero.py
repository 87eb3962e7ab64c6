"""Farina et al., Frustratingly Easy Test-Time Adaptation of Vision-Language Models (ZERO).

NeurIPS 2024.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from retta.learner import norms
from retta.methods.parts.crops import Cropping, surest_first

_LOG_TRACE = -25  # of the weight that the views' probabilities have beside a vote


@dataclass(frozen=True)
class ZERO(Cropping):
    """The surest views of an image vote, and the next surest that can settles a tie.

    It returns the logarithms of the counts, so that their softmax is each class's share of the
    votes. A trace of the views' probabilities keeps them finite, and ranks the classes with none.
    """

    share: float = 0.3

    defaults_from = "zero"
    uses_lr = False

    @torch.no_grad()
    def step(self, inputs: Tensor, originals: Iterable[Tensor] | None = None) -> Tensor:
        return torch.stack([self._vote(views) for views in self.views_of(inputs, originals)])

    def _vote(self, views: Tensor) -> Tensor:
        logits = self.learner.predict(views, norms.stored)
        choices = logits.argmax(1)[surest_first(logits)]
        voters, others = choices[: self.kept], choices[self.kept :]
        votes = torch.zeros_like(logits[0]).index_add(0, voters, logits.new_ones(self.kept))
        leading = votes == votes.max()
        could_settle = leading[others] & (leading.sum() > 1)
        settles = could_settle & (could_settle.cumsum(0) == 1)
        votes.index_add_(0, others, settles.to(votes.dtype))
        return votes.log().logaddexp(logits.log_softmax(1).logsumexp(0) + _LOG_TRACE)
