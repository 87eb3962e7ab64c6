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
from retta.score.fusion import Runner, current_runner, eagerly
from retta.score.jet import Jet, rule
from retta.score.series import Series, as_type, each, whole, widened
from retta.score.variants import as_vector, packed_strides


@rule("relu")
def relu(func: Any, x: Jet) -> Jet:
    return Jet(_Relu.apply(*x.streams))


@rule("gelu")
def gelu(func: Any, x: Jet, approximate: str = "none") -> Any:
    return Jet(_Smooth.apply(_GELU, *x.streams)) if approximate == "none" else NotImplemented


@rule("silu")
def silu(func: Any, x: Jet) -> Jet:
    return Jet(_Smooth.apply(_SILU, *x.streams))


@rule("rsqrt")
def rsqrt(func: Any, x: Jet) -> Jet:
    return Jet(series.inverse_root(whole(x.streams)))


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
        ctx.run, ctx.sigma = current_runner(), sigma
        return _elementwise(ctx.run, _smooth, whole(x), sigma=sigma)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Any) -> Series:
        x, sigma = ctx.saved_tensors, ctx.sigma
        if series.is_value_only(grads):
            return None, *each(lambda grad: sigma.times_slope(grad, x[0]), grads)
        dx = _elementwise(ctx.run, _smooth_backward, whole(x), grads[::-1], sigma=sigma)
        return None, *series.gradients(ctx, dx)


def _smooth(sigma: _Activation, x: Series) -> Series:
    x, dtype = widened(x), x[0].dtype
    y = series.compose(sigma.value(x[0]), _slope(sigma, x[0]), sigma.second(x[0]), x)
    return as_type(y, dtype)


def _smooth_backward(sigma: _Activation, x: Series, g: Series) -> Series:
    x, dtype = widened(x), x[0].dtype
    slope = series.compose(_slope(sigma, x[0]), sigma.second(x[0]), sigma.third(x[0]), x)
    return as_type(series.multiply(g, slope), dtype)


def _slope(sigma: _Activation, x: Tensor) -> Tensor:
    return sigma.times_slope(torch.ones_like(x), x)


class _Relu(torch.autograd.Function):
    """ReLU: streams and gradients pass where the value is positive. It saves a byte a value."""

    @staticmethod
    def forward(ctx: Any, *x: Any) -> Series:
        ctx.run = current_runner()
        *y, is_open = _elementwise(ctx.run, _rectified, whole(x))
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(is_open)
        return tuple(y)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Any) -> Series:
        return series.gradients(ctx, _elementwise(ctx.run, _gated, ctx.saved_tensors, grads[::-1]))


def _rectified(x: Series) -> Series:
    return *_gated(x[:1], x), (x[0] > 0).to(torch.uint8)


def _gated(gate: Series, x: Series) -> Series:
    present = [stream for stream in (*x, *gate) if stream is not None]
    (signs,) = as_type(gate, present[0].dtype)
    return each(lambda stream: torch.ops.aten.threshold_backward.default(stream, signs, 0), x)


def _elementwise(
    run: Runner, function: Callable[..., Series], *operands: Series, **constants: Any
) -> Series:
    """Run the function. A compiled one gets vectors, so that one kernel serves every shape."""
    if run is eagerly:
        return function(*constants.values(), *operands)
    like = operands[0][0]
    shape, strides = like.shape, packed_strides(like)
    flat = [each(lambda stream: as_vector(stream, strides), x) for x in operands]
    result = run(function, *constants.values(), *flat)
    return each(lambda stream: stream.as_strided(shape, strides), result)
