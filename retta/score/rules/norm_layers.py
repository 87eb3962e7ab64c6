"""Normalisation layers, brought into the two shapes that `standardise` knows."""

import math
from typing import Any

import torch
from torch import Tensor

from retta.score.jet import Jet, jets_in, rule
from retta.score.rules.standardise import CHANNELS, INPUTS, ChannelNorm, RowNorm
from retta.score.series import each


@rule("batch_norm")
def batch_norm(
    func: Any, x: Any, weight: Any, bias: Any, mean: Any, var: Any, training: bool, *rest: Any
) -> Any:
    _, eps, _ = rest
    if training:
        return _channel_norm(x, 1, INPUTS, weight, bias, eps)
    per_channel = (-1, *[1] * (x.ndim - 2))
    y = (x - mean.view(per_channel)) * (var + eps).rsqrt().view(per_channel)
    return _affine(y, weight, bias, per_channel)


@rule("instance_norm")
def instance_norm(
    func: Any, x: Any, weight: Any, bias: Any, mean: Any, var: Any, own: bool, *rest: Any
) -> Any:
    if own:
        return _channel_norm(x, x.shape[1], CHANNELS, weight, bias, rest[1])
    return batch_norm(func, x, weight, bias, mean, var, False, *rest)


@rule("group_norm")
def group_norm(
    func: Any, x: Any, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Any:
    return _channel_norm(x, groups, CHANNELS, weight, bias, eps)


@rule("layer_norm")
def layer_norm(
    func: Any, x: Any, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Any:
    if jets_in((weight, bias)):
        y = layer_norm(func, x, shape, eps=eps) if isinstance(x, Jet) else func(x, shape, eps=eps)
        return _affine(y, weight, bias, shape)
    width = math.prod(shape)
    rows = each(lambda stream: stream.reshape(-1, width), x.streams)
    y = RowNorm.apply(eps, *_scale_and_shift(x, weight, bias, (1, width)), *rows)
    return Jet(each(lambda stream: stream.view(x.shape), y))


@rule("rms_norm")
def rms_norm(func: Any, x: Any, shape: Any, weight: Any = None, eps: float | None = None) -> Any:
    power = (x * x).mean(tuple(range(-len(shape), 0)), keepdim=True)
    y = x * (power + (torch.finfo(x.dtype).eps if eps is None else eps)).rsqrt()
    return _affine(y, weight, None, shape)


def _affine(y: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Any) -> Tensor:
    y = y if weight is None else y * weight.view(shape)
    return y if bias is None else y + bias.view(shape)


def _channel_norm(x: Any, groups: int, over: int, weight: Any, bias: Any, eps: float) -> Any:
    if jets_in((weight, bias)):
        return NotImplemented
    count, channels, *space = x.shape
    shape = (count, math.prod(space[:-1]), math.prod(space[-1:]), groups, channels // groups)
    grouped = each(lambda stream: stream.movedim(1, -1).reshape(shape), x.streams)
    gamma, beta = _scale_and_shift(x, weight, bias, (1, 1, 1, *shape[3:]))
    y = ChannelNorm.apply(over, eps, gamma, beta, *grouped)
    return Jet(each(lambda stream: stream.reshape(count, *space, channels).movedim(-1, 1), y))


def _scale_and_shift(x: Jet, weight: Any, bias: Any, shape: Any) -> tuple[Tensor, Tensor]:
    return (
        x.new_ones(shape) if weight is None else weight.reshape(shape),
        x.new_zeros(shape) if bias is None else bias.reshape(shape),
    )
