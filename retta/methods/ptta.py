"""Ma et al., PTTA: Purifying Malicious Samples for Test-Time Model Adaptation, ICML 2025."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from retta import Learner, Tent, kit


@dataclass(frozen=True)
class PTTA(kit.OnBase):
    """A base's loss, plus α·KL(t‖p̃) on each input mixed with its most opposite kept ones.

    Two inputs are opposite if the entropy's gradients with respect to their logits are. p̃ is the
    prediction on the mean of the inputs, and t the mean of the predictions on them.

    Args:
        capacity: N, the latest kept inputs among which partners are found.
        partners: k, for each input.
        weight: α. None is the paper's: 1 on Tent, and 3 on any other base.
    """

    capacity: int = 1000
    partners: int = 1
    weight: float | None = None

    defaults_from = "ptta"

    def __post_init__(self) -> None:
        self.require_selective_base()
        kit.require_count("capacity", self.capacity)
        kit.require_count("partners", self.partners)
        kit.require_range("weight", self.weight or 0, 0)
        self.learner.screens_with_graph = True  # every input's logits are differentiated

    @property
    def needs_images(self) -> bool:
        return True

    def step(self, inputs: Tensor) -> Tensor:
        return self.step_base(inputs, self._objective)

    def _objective(self, learner: Learner, selection: kit.Selection) -> Tensor:
        inputs, logits = selection.among or (selection.inputs, selection.screened)
        logits, kept = learner.with_graph(inputs, logits), selection.screened.detach()
        queue = kit.Queue(learner, self.capacity)
        queue.add(inputs=selection.inputs, p=kept.softmax(1), slopes=_slopes(kept))
        loss = selection.losses().mean()
        if len(queue):  # it stays empty while nothing is finite
            loss = loss + self._alpha * self._purifying_loss(queue, inputs, logits)
        return learner.gradient(loss, 2 * len(inputs))

    def _purifying_loss(self, queue: kit.Queue, inputs: Tensor, logits: Tensor) -> Tensor:
        cosines = _slopes(logits.detach()) @ queue.read("slopes").T
        partners = cosines.topk(min(self.partners, len(queue)), largest=False).indices
        count = partners.shape[1] + 1
        mixed = (inputs + queue.read("inputs", partners).sum(1)) / count
        target = (logits.softmax(1) + queue.read("p", partners).sum(1)) / count
        log_target = target.clamp(min=torch.finfo(target.dtype).tiny).log()
        return (target * (log_target - self.learner.predict(mixed).log_softmax(1))).sum(1).mean()

    @property
    def _alpha(self) -> float:
        if self.weight is not None:
            return self.weight
        return 1 if isinstance(self.base, Tent) else 3


def _slopes(logits: Tensor) -> Tensor:
    """Return the direction of the entropy's gradient with respect to each row of logits."""
    return F.normalize(-logits.softmax(1) * (logits.log_softmax(1) + kit.entropy(logits)[:, None]))
