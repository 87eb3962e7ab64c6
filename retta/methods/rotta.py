"""Yuan et al., Robust Test-Time Adaptation in Dynamic Scenarios (RoTTA), CVPR 2023."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from retta.errors import require_count, require_range
from retta.learner.norms import Statistics
from retta.learner.passes import Predictor
from retta.methods.parts.bank import Bank, Item
from retta.methods.parts.moments import following, recalled, remember
from retta.methods.parts.teacher import Teacher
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

    defaults_from = "rotta"

    def __post_init__(self) -> None:
        require_count("capacity", self.capacity)
        require_count("period", self.period)
        require_range("statistics_rate", self.statistics_rate, 0, 1)
        require_range("teacher_momentum", self.teacher_momentum, 0, 1)
        require_range("age_weight", self.age_weight, 0)
        require_range("uncertainty_weight", self.uncertainty_weight, 0)
        recalled(self.learner, "teacher_moments")

    def update_period(self, batch_size: int) -> int:
        return self.period

    def needs_diverse_batches(self, batch_size: int) -> bool:
        return False

    def unused_settings(self, batch_size: int) -> dict[str, str]:
        if self.learner.couples_inputs:
            return {}
        return {"statistics_rate": "this model has no BatchNorm layer."}

    @contextmanager
    def predicting(self, inputs: Tensor) -> Iterator[Predictor]:
        with self._teacher.holding():
            yield self.learner.model, self._teachers_statistics()

    def step(self, inputs: Tensor) -> Tensor:
        bank = Bank(self.learner, self.capacity, self.period)
        logits = self._teacher.predict(inputs, self._teachers_statistics())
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
        teachers, students = recalled(learner, "teacher_moments"), recalled(learner, "moments")
        target = self._teacher.predict(images, following(teachers, rate)).softmax(1)
        logits = learner.predict(self.augmented(images, self.augment), following(students, rate))
        losses = F.cross_entropy(logits, target, reduction="none")
        loss = ((-ages / self.capacity).sigmoid() * losses).mean()
        if learner.descend(learner.gradient(loss, len(images))):
            self._teacher.update()
            remember(learner, "teacher_moments", teachers)
            remember(learner, "moments", students)

    @property
    def _teacher(self) -> Teacher:
        return Teacher(self.learner, self.teacher_momentum)

    def _teachers_statistics(self) -> Statistics:
        return following(recalled(self.learner, "teacher_moments"), 0)
