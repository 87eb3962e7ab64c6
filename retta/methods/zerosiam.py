"""ZeroSiam, ICLR 2026: entropy minimisation through an asymmetric pair of predictions."""

from dataclasses import dataclass

from torch import Tensor

from retta.errors import require_range
from retta.learner.learner import Learner
from retta.learner.losses import divergence, entropy
from retta.methods.method import Method
from retta.methods.parts.head import add_projector, predict_with_features, projected_logits


@dataclass(frozen=True)
class ZeroSiam(Method):
    """Descend H(q) + KL(t‖q) + KL(q‖t), where t is the prediction, held constant.

    q is the prediction from the same features after a learned linear map P.

    Args:
        projector_rate: P's learning rate, as a multiple of the learner's.
    """

    learner: Learner
    projector_rate: float = 10.0

    defaults_from = "zerosiam"

    def __post_init__(self) -> None:
        require_range("projector_rate", self.projector_rate, 0)
        add_projector(self.learner, self.projector_rate)

    def step(self, inputs: Tensor) -> Tensor:
        logits, features = predict_with_features(self.learner, inputs)
        t, q = logits.detach(), projected_logits(self.learner, features)
        loss = entropy(q) + divergence(t, q) + divergence(q, t)
        self.learner.descend(self.learner.gradient(loss.mean(), len(inputs)))
        return logits
