"""Wang et al., Continual Test-Time Domain Adaptation (CoTTA), CVPR 2022."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from retta.errors import require_count, require_range
from retta.learner.losses import symmetric_cross_entropy
from retta.learner.norms import from_batch
from retta.learner.passes import Predictor
from retta.methods.parts.teacher import Teacher
from retta.methods.parts.views import Augmenting, strong_jitter, uniform


@dataclass(frozen=True)
class CoTTA(Augmenting):
    """The model learns from a teacher, its own running mean, and the teacher predicts.

    The paper adapts every weight and bias, `Learner(model, 0.01, adapt="all")`, with Nesterov
    momentum. Parameters of other names, such as a ViT's class token, are frozen. The defaults are
    those for ImageNet.

    Args:
        confidence_threshold: when the source model's mean confidence is below it, the teacher
            averages its logits over `views` augmented copies of the batch.
        teacher_momentum: of the running mean.
        restore_share: each weight's chance, at each step, of returning to its source value.
        symmetric: whether the cross-entropy goes both ways. On CIFAR the teacher is only a target.
        augment: maps `pixels` in [0, 1] and a `generator` to one augmented copy.
        draw: maps the weights and a generator to a number in [0, 1) for each. A weight is restored
            if its number is below `restore_share`.
    """

    confidence_threshold: float = 0.1
    views: int = 32
    teacher_momentum: float = 0.999
    restore_share: float = 0.001
    symmetric: bool = True
    augment: Callable[..., Tensor] = strong_jitter
    draw: Callable[[Tensor, torch.Generator], Tensor] = uniform

    version = 1
    defaults_from = "cotta"

    def __post_init__(self) -> None:
        require_count("views", self.views)
        for name in ("confidence_threshold", "teacher_momentum", "restore_share"):
            require_range(name, getattr(self, name), 0, 1)
        names = self.learner.parameters
        self.learner.freeze(n for n in names if n.rpartition(".")[2] not in ("weight", "bias"))

    @contextmanager
    def predicting(self, inputs: Tensor) -> Iterator[Predictor]:
        with Teacher(self.learner).holding():
            yield self.learner.model, from_batch

    def step(self, inputs: Tensor) -> Tensor:
        learner, source = self.learner, self.learner.source_weights()
        teacher = Teacher(learner, self.teacher_momentum)
        target = self._target(inputs, source, teacher)
        logits = learner.predict(inputs)
        if self.symmetric:
            loss = symmetric_cross_entropy(target, logits).mean()
        else:
            loss = F.cross_entropy(logits, target.softmax(1))
        if learner.descend(learner.gradient(loss, len(inputs))):
            teacher.update()
            student = learner.weights()
            chance = self.draw(student, learner.generator("restore"))
            learner.assign(source.where(chance < self.restore_share, student))
        return target

    @torch.no_grad()
    def _target(self, inputs: Tensor, source: Tensor, teacher: Teacher) -> Tensor:
        learner = self.learner
        with learner.holding(source):
            confidence = learner.predict(inputs).softmax(1).amax(1).mean()
        with teacher.holding():
            if confidence >= self.confidence_threshold:
                return learner.predict(inputs)
            views = (self.augmented(inputs, self.augment) for _ in range(self.views))
            return torch.stack([learner.predict(view) for view in views]).mean(0)
