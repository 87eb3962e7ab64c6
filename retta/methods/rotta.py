"""Yuan et al., Robust Test-Time Adaptation in Dynamic Scenarios (RoTTA), CVPR 2023."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from retta.errors import require_count, require_range
from retta.learner.norms import Statistics
from retta.methods.parts.bank import Bank, Item
from retta.methods.parts.moments import Moments, mean_and_variance, recalled, remember, standardised
from retta.methods.parts.views import Augmenting, strong_jitter


@dataclass(frozen=True)
class RoTTA(Augmenting):
    """A teacher predicts, and the model learns from it on a bank that is balanced by class.

    Each of the two has running BatchNorm statistics of its own, which move only in an update.
    The paper's optimizer is Adam: `Learner(model, lr=1e-3, optimizer=torch.optim.Adam)`.

    Args:
        capacity: N, the images in the bank.
        period: the inputs from one update to the next.
        statistics_rate: α, the bank's share in the statistics at each update.
        teacher_momentum: 1 − ν.
        age_weight, uncertainty_weight: λ_t and λ_u, in the score by which an image is evicted.
        augment: maps `pixels` in [0, 1] and a `generator` to the model's views.
    """

    capacity: int = 64
    period: int = 64
    statistics_rate: float = 0.05
    teacher_momentum: float = 0.999
    age_weight: float = 1.0
    uncertainty_weight: float = 1.0
    augment: Callable[..., Tensor] = strong_jitter

    def __post_init__(self) -> None:
        require_count("capacity", self.capacity)
        require_count("period", self.period)
        require_range("statistics_rate", self.statistics_rate, 0, 1)
        require_range("teacher_momentum", self.teacher_momentum, 0, 1)
        require_range("age_weight", self.age_weight, 0)
        require_range("uncertainty_weight", self.uncertainty_weight, 0)
        recalled(self.learner, "teacher_moments")

    def step(self, inputs: Tensor) -> Tensor:
        bank = Bank(self.learner, self.capacity, self.period)
        logits = self._teach(inputs, _following(recalled(self.learner, "teacher_moments"), 0))
        for rows in bank.pieces(len(inputs)):
            if bank.offer(inputs[rows], logits[rows], self._admit):
                self._update(bank.inputs(), inputs.new_tensor(bank.ages()))
        return logits

    def _admit(self, items: Sequence[Item], newcomer: Item, offered: Sequence[int]) -> int | None:
        held, classes = Counter(item.label for item in items), len(offered)
        is_short = held[newcomer.label] < self.capacity / classes
        if is_short and len(items) < self.capacity:
            return len(items)

        def score(item: Item) -> float:
            timeliness = 1 + math.exp((item.arrival - newcomer.arrival) / self.capacity)
            doubt = item.uncertainty / math.log(classes)
            return self.age_weight / timeliness + self.uncertainty_weight * doubt

        most = max(held.values())
        worst, _, slot = max(
            (score(item), item, slot)
            for slot, item in enumerate(items)
            if (held[item.label] == most if is_short else item.label == newcomer.label)
        )
        return slot if worst > score(newcomer) else None

    def _update(self, images: Tensor, ages: Tensor) -> None:
        learner, rate = self.learner, self.statistics_rate
        teachers, own = recalled(learner, "teacher_moments"), recalled(learner, "moments")
        target = self._teach(images, _following(teachers, rate)).softmax(1)
        logits = learner.predict(self.augmented(images, self.augment), _following(own, rate))
        losses = F.cross_entropy(logits, target, reduction="none")
        loss = ((-ages / self.capacity).sigmoid() * losses).mean()
        if learner.descend(learner.gradient(loss, len(images))):
            learner.memory["teacher"] = learner.weights().lerp(
                self._teacher(), self.teacher_momentum
            )
            remember(learner, "teacher_moments", teachers)
            remember(learner, "moments", own)

    @torch.no_grad()
    def _teach(self, inputs: Tensor, statistics: Statistics) -> Tensor:
        with self.learner.holding(self._teacher()):
            return self.learner.predict(inputs, statistics)

    def _teacher(self) -> Tensor:
        return self.learner.memory.get("teacher", self.learner.source_weights())


def _following(moments: Moments, rate: float) -> Statistics:
    """Robust BatchNorm: these statistics, once they have moved toward the batch's by that share."""

    def follow(layer: nn.Module, x: Tensor) -> Tensor | None:
        if rate:
            batch = torch.stack(mean_and_variance(x, (0, *range(2, x.ndim))))
            moments[layer] = moments[layer].lerp(batch, rate)
        if moments[layer].requires_grad:
            return standardised(layer, x, *moments[layer])
        layer.running_mean, layer.running_var = moments[layer]
        return None

    return follow
