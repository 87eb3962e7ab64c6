"""Elementwise functions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from retta.score import series
from retta.score.jet import Jet, rule
from retta.score.series import Series


@rule("relu")
def relu(func: Any, x: Jet) -> Jet:
    value = torch.relu(x.streams[0])
    gate = value.detach()
    rest = series.each(lambda s: torch.ops.aten.threshold_backward(s, gate, 0), x.streams[1:])
    return Jet((value, *rest))


@rule("gelu")
def gelu(func: Any, x: Jet, approximate: str = "none") -> Any:
    return Jet(_Smooth.apply(_GELU, *x.streams)) if approximate == "none" else NotImplemented


@rule("silu")
def silu(func: Any, x: Jet) -> Jet:
    return Jet(_Smooth.apply(_SILU, *x.streams))


@dataclass(frozen=True)
class _Activation:
    value: Callable[[Tensor], Tensor]
    times_slope: Callable[[Tensor, Tensor], Tensor]  # g, x ↦ g·σ′(x), torch's fused kernel
    second: Callable[[Tensor], Tensor]
    third: Callable[[Tensor], Tensor]


def _gelu_second(x: Tensor) -> Tensor:
    square = x.square()
    return _normal_density(square).mul_(square.neg_().add_(2))


def _gelu_third(x: Tensor) -> Tensor:
    square = x.square()
    return _normal_density(square).mul_(square.sub_(4)).mul_(x)


def _normal_density(square: Tensor) -> Tensor:
    return torch.rsub(square, -0.5 * math.log(2 * math.pi), alpha=0.5).exp_()


def _silu_second(x: Tensor) -> Tensor:
    s = x.sigmoid()
    return s * (1 - s) * (2 + x * (1 - 2 * s))


def _silu_third(x: Tensor) -> Tensor:
    s = x.sigmoid()
    bell = s * (1 - s)
    return bell * (3 * (1 - 2 * s) + x * (1 - 6 * bell))


_GELU = _Activation(F.gelu, torch.ops.aten.gelu_backward, _gelu_second, _gelu_third)
_SILU = _Activation(F.silu, torch.ops.aten.silu_backward, _silu_second, _silu_third)


class _Smooth(torch.autograd.Function):
    """y = σ(x), saving only x."""

    @staticmethod
    def forward(ctx: Any, sigma: _Activation, *x: Any) -> Series:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*x)
        ctx.sigma = sigma
        return series.compose(sigma.value(x[0]), _slope(sigma, x[0]), sigma.second(x[0]), x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Any) -> Series:
        x, sigma = ctx.saved_tensors, ctx.sigma
        if grads[1] is None and grads[2] is None:  # a loss on the value alone
            return None, *series.each(lambda grad: sigma.times_slope(grad, x[0]), grads)
        slope = series.compose(_slope(sigma, x[0]), sigma.second(x[0]), sigma.third(x[0]), x)
        return None, *series.gradients(ctx, series.multiply(grads[::-1], slope))


def _slope(sigma: _Activation, x: Tensor) -> Tensor:
    return sigma.times_slope(torch.ones_like(x), x)
