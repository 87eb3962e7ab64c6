"""ROID's loss and prior correction, which CMF shares."""

from abc import abstractmethod
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from retta.learner.losses import entropy, symmetric_cross_entropy
from retta.methods.method import Objective, Selection, weighted_entropy
from retta.methods.parts.views import Augmenting


class DiversityWeighted(Augmenting):
    """Descend w·(SLR + SCE) on the more diverse inputs, and then `anchor` the weights.

    SLR is the soft likelihood ratio, and SCE the symmetric cross-entropy against an augmented
    view. A subclass has these three among its fields.
    """

    prior_correction: bool
    window: int
    augment: Callable[..., Tensor]

    @abstractmethod
    def anchor(self) -> None:
        """Draw the weights back after an update."""

    def set_anchor(self, weights: Tensor) -> None:
        """Draw the weights toward these from now on, in place of θ₀."""
        self.learner.memory["anchor"] = weights

    def anchor_weights(self) -> Tensor:
        memory = self.learner.memory
        return memory["anchor"] if "anchor" in memory else self.learner.source_weights()

    def update_period(self, batch_size: int) -> int:
        return self.window if batch_size == 1 else batch_size

    def needs_diverse_batches(self, batch_size: int) -> bool:
        return batch_size > 1

    def unused_settings(self, batch_size: int) -> dict[str, str]:
        if batch_size == 1:
            return {}
        return {"window": "it gathers single inputs, so it goes with batch_size=1."}

    def step(self, inputs: Tensor, objective: Objective = weighted_entropy) -> Tensor:
        return (self._single if len(inputs) == 1 else self._batch)(inputs, objective)

    def _batch(self, inputs: Tensor, objective: Objective) -> Tensor:
        learner = self.learner
        logits = learner.screen(inputs)
        p = logits.detach().softmax(1)
        mean_p = learner.memory.get("mean_probabilities", torch.ones_like(p[0]) / p.shape[1])
        diversity = _min_max(1 - F.cosine_similarity(p, mean_p[None]))
        certainty = _min_max(-entropy(logits.detach()))
        kept = learner.select(diversity >= diversity.mean())

        def loss_of(z: Tensor) -> Tensor:
            views = learner.predict(self.augmented(inputs[kept], self.augment))
            learner.counts["backward"] += len(views)
            return _likelihood_ratio(z) + symmetric_cross_entropy(z, views)

        if len(kept):
            # The objective takes a mean over the kept inputs, and the paper over the batch.
            weights = (3 * diversity * certainty).exp()[kept] * len(kept) / len(inputs)
            chosen = inputs[kept], logits[kept], weights
            selection = Selection(*chosen, entropy, learner, loss_of, among=(inputs, logits))
            if learner.descend(objective(learner, selection)):
                learner.memory["mean_probabilities"] = 0.9 * mean_p + 0.1 * p.mean(0)
                self.anchor()
        return logits * _smoothed_prior(p) if self.prior_correction else logits

    def _single(self, single: Tensor, objective: Objective) -> Tensor:
        """Let the latest inputs stand in for a batch: for each update, and for BatchNorm."""
        learner = self.learner
        learner.cautions.on_single_inputs = False
        window = torch.cat([learner.memory.get("window", single[:0])[1 - self.window :], single])
        window, seen = window.contiguous(), int(learner.memory.get("singles", 0)) + 1
        if seen % self.window:
            with torch.no_grad():
                logits = learner.predict(window if learner.couples_inputs else single)
        else:
            logits = self._batch(window, objective)
            learner.notes["kept"] /= self.window
            learner.counts["due"] += 1
        if logits[-1].isfinite().all():
            learner.memory |= {"window": window, "singles": torch.tensor(seen)}
        return logits[-1:]


def _min_max(values: Tensor) -> Tensor:
    return (values - values.min()) / (values.max() - values.min()).clamp(min=1e-30)


def _likelihood_ratio(logits: Tensor) -> Tensor:
    p = logits.softmax(1).clamp(max=0.99)
    return -(p * (p / (1 - p) + 1e-5).log()).sum(1)


def _smoothed_prior(p: Tensor) -> Tensor:
    prior = p.mean(0)
    smoothing = 1 / min(p.shape) / prior.max()
    return (prior + smoothing) / (1 + smoothing * len(prior))
