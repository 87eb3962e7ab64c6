"""A model's last dense layer, for methods that read its weights or the features it is given."""

import torch
from torch import Tensor, nn

from retta.errors import require
from retta.learner import norms
from retta.learner.learner import Learner

_ADVICE = "This method needs a model whose logits come straight from its last torch.nn.Linear."


def head_of(learner: Learner) -> nn.Linear:
    """Return the last dense layer of the learner's model."""
    layers = [layer for layer in learner.model.modules() if isinstance(layer, nn.Linear)]
    require(layers, _ADVICE)
    return layers[-1]


def feature_identity(learner: Learner) -> Tensor:
    head = head_of(learner)
    return torch.eye(head.in_features, dtype=head.weight.dtype, device=head.weight.device)


@torch.no_grad()
def class_weights(learner: Learner) -> Tensor:
    """Return W, with a row for each class. It is read by calling the head, which may drop some."""
    head, axes = head_of(learner), feature_identity(learner)
    return (head(axes) - head(0 * axes[:1])).T


def predict_with_features(
    learner: Learner, inputs: Tensor, statistics: norms.Statistics = norms.from_batch
) -> tuple[Tensor, Tensor]:
    """Return the logits W·h + b, and h."""
    calls: list[tuple[Tensor, Tensor]] = []
    with head_of(learner).register_forward_hook(lambda _, args, z: calls.append((args[0], z))):
        logits = learner.predict(inputs, statistics)
    require(calls and calls[-1][1].shape == logits.shape, _ADVICE)
    features, output = calls[-1]
    if learner.counts["steps"] == 0:  # once is enough, and it waits for the device
        require(output.to(logits).isclose(logits, equal_nan=True).all(), _ADVICE)
    return logits, features.to(logits.dtype)


def projected_logits(learner: Learner, features: Tensor) -> Tensor:
    """Return W·P·h + b, with the matrix that `add_projector` gave the learner."""
    return head_of(learner)(features @ learner.parameters["projector"].T)


def add_projector(learner: Learner, rate_factor: float) -> None:
    """Add P, which starts as the identity and learns at that multiple of the learner's rate."""
    learner.add_parameter("projector", feature_identity(learner), lr=rate_factor * learner.lr)
