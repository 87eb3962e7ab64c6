"""Normalisation layers, brought into the two forms `ChannelNorm` and `RowNorm`."""

import math
from typing import Any

import torch
from torch import Tensor

from retta.score.jet import Jet, jets_in, rule
from retta.score.rules.channel_norm import CHANNELS, INPUTS, ChannelNorm
from retta.score.rules.row_norm import RowNorm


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
    func: Any, x: Any, weight: Any, bias: Any, mean: Any, var: Any, is_fresh: bool, *rest: Any
) -> Any:
    if is_fresh:  # the statistics are the input's, and not the stored ones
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
    return Jet(RowNorm.apply(eps, *_scale_and_shift(x, weight, bias, math.prod(shape)), *x.streams))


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
    gamma, beta = _scale_and_shift(x, weight, bias, x.streams[0].shape[1])
    return Jet(ChannelNorm.apply(groups, over, eps, gamma, beta, *x.streams))


def _scale_and_shift(x: Jet, weight: Any, bias: Any, length: int) -> tuple[Tensor, Tensor]:
    return (
        x.new_ones(length) if weight is None else weight.flatten(),
        x.new_zeros(length) if bias is None else bias.flatten(),
    )
