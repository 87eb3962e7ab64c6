"""BatchNorm statistics that a method keeps in its memory, so that the model's stay as they are."""

import torch
from torch import Tensor, nn

from retta.errors import require
from retta.learner.learner import Learner
from retta.learner.norms import Statistics, batch_norms

Moments = dict[nn.Module, Tensor]  # for each BatchNorm layer, a row of means and one of variances


def recalled(learner: Learner, name: str) -> Moments:
    """Return them as they were last remembered, or else as the model stored them in training."""
    layers = batch_norms(learner.model)
    if name in learner.memory:
        parts = learner.memory[name].split([layer.num_features for layer in layers], 1)
        return dict(zip(layers, parts, strict=True))
    moments: Moments = {}
    for layer in layers:
        mean, variance = layer.running_mean, layer.running_var
        require(
            mean is not None,
            "This method starts from BatchNorm's stored statistics, and a layer of this model has "
            "none. Use a model that was trained with track_running_stats=True.",
        )
        assert mean is not None and variance is not None
        moments[layer] = torch.stack([mean, variance])
    return moments


def remember(learner: Learner, name: str, moments: Moments) -> None:
    if moments:
        learner.memory[name] = torch.cat(list(moments.values()), 1).detach()


def mean_and_variance(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Return the mean and the biased variance, several times faster than a CPU's `var_mean`."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = x.mean(axes, keepdim=True)
    return mean.squeeze(axes), (x - mean).square().mean(axes)


def standardised(layer: nn.Module, x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """Normalise x by channel, or by input and channel. Gradients may pass through the statistics.

    The layer is left to scale and shift it, and to do whatever else its own class does.
    """
    eps: float = layer.eps  # type: ignore[assignment]
    layer.running_mean = mean.new_zeros(x.shape[1])
    layer.running_var = mean.new_full(x.shape[1:2], 1 - eps)
    scale, places = (variance + eps).rsqrt(), (..., *[None] * (x.ndim - 2))
    return torch.addcmul((-mean * scale)[places], x, scale[places]).to(x.dtype)


def following(moments: Moments, rate: float) -> Statistics:
    """Use these statistics, once they have moved toward the batch's by that share."""

    def follow(layer: nn.Module, x: Tensor) -> Tensor | None:
        if rate:
            batch = torch.stack(mean_and_variance(x, (0, *range(2, x.ndim))))
            moments[layer] = moments[layer].lerp(batch, rate)
        if moments[layer].requires_grad:
            return standardised(layer, x, *moments[layer])
        layer.running_mean, layer.running_var = moments[layer]
        return None

    return follow
