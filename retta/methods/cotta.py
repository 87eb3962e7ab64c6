"""Wang et al., Continual Test-Time Domain Adaptation (CoTTA), CVPR 2022, as on ImageNet."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from retta.errors import require_count, require_range
from retta.losses import symmetric_cross_entropy
from retta.methods.parts.views import Augmenting, jitter


@dataclass(frozen=True)
class CoTTA(Augmenting):
    """The model learns from a teacher, its own running mean, and the teacher predicts.

    The paper adapts every parameter, `Learner(model, 0.01, adapt="all")`, with Nesterov momentum.

    Args:
        confidence_threshold: when the source model's mean confidence is below it, the teacher
            averages its logits over `views` augmented copies of the batch.
        teacher_momentum: of the running mean.
        restore_share: each weight's chance, at each step, of returning to its source value.
    """

    confidence_threshold: float = 0.1
    views: int = 32
    teacher_momentum: float = 0.999
    restore_share: float = 0.001

    def __post_init__(self) -> None:
        require_count("views", self.views)
        for name in ("confidence_threshold", "teacher_momentum", "restore_share"):
            require_range(name, getattr(self, name), 0, 1)

    def step(self, inputs: Tensor) -> Tensor:
        learner, source = self.learner, self.learner.source_weights()
        teacher = learner.memory.get("teacher", source)
        target = self._target(inputs, source, teacher)
        loss = symmetric_cross_entropy(target, learner.predict(inputs)).mean()
        if learner.descend(learner.gradient(loss, len(inputs))):
            student = learner.weights()
            learner.memory["teacher"] = student.lerp(teacher, self.teacher_momentum)
            chance = torch.empty_like(source).uniform_(generator=learner.generator("restore"))
            learner.assign(source.where(chance < self.restore_share, student))
        return target

    @torch.no_grad()
    def _target(self, inputs: Tensor, source: Tensor, teacher: Tensor) -> Tensor:
        learner = self.learner
        with learner.holding(source):
            confidence = learner.predict(inputs).softmax(1).amax(1).mean()
        with learner.holding(teacher):
            if confidence >= self.confidence_threshold:
                return learner.predict(inputs)
            change = partial(jitter, padding="edge", degrade=True)
            views = (self.augmented(inputs, change) for _ in range(self.views))
            return torch.stack([learner.predict(view) for view in views]).mean(0)
