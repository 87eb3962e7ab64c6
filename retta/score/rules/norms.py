"""Normalisation. One standardising rule serves batch, group, instance and layer norms."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from retta.score import series
from retta.score.jet import Jet, jets_in, rule
from retta.score.series import Series, each, multiply

# Turns means per input and channel, shaped (N, C, 1), into means over the norm's whole extent.
Pool = Callable[[Tensor], Tensor]


@rule("batch_norm")
def batch_norm(
    func: Any, x: Any, weight: Any, bias: Any, mean: Any, var: Any, training: bool, *rest: Any
) -> Any:
    _, eps, _ = rest
    if training:
        return _standardise(x, weight, bias, eps, lambda means: means.mean(0, keepdim=True))
    per_channel = (-1, *[1] * (x.ndim - 2))
    y = (x - mean.view(per_channel)) * (var + eps).rsqrt().view(per_channel)
    return _affine(y, weight, bias, per_channel)


@rule("instance_norm")
def instance_norm(
    func: Any, x: Any, weight: Any, bias: Any, mean: Any, var: Any, own: bool, *rest: Any
) -> Any:
    if own:
        return _standardise(x, weight, bias, rest[1], lambda means: means)
    return batch_norm(func, x, weight, bias, mean, var, False, *rest)


@rule("group_norm")
def group_norm(
    func: Any, x: Any, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Any:
    def over_groups(means: Tensor) -> Tensor:
        grouped = means.reshape(len(means), groups, -1)
        return grouped.mean(2, keepdim=True).expand_as(grouped).reshape(means.shape)

    return _standardise(x, weight, bias, eps, over_groups)


@rule("layer_norm")
def layer_norm(
    func: Any, x: Any, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Any:
    rows = x.reshape(-1, 1, math.prod(shape))
    y = _standardise(rows, None, None, eps, lambda means: means)
    return _affine(y.reshape(x.shape), weight, bias, shape)


@rule("rms_norm")
def rms_norm(func: Any, x: Any, shape: Any, weight: Any = None, eps: float | None = None) -> Any:
    power = (x * x).mean(tuple(range(-len(shape), 0)), keepdim=True)
    y = x * (power + (torch.finfo(x.dtype).eps if eps is None else eps)).rsqrt()
    return _affine(y, weight, None, shape)


def _affine(y: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Any) -> Tensor:
    y = y if weight is None else y * weight.view(shape)
    return y if bias is None else y + bias.view(shape)


def _standardise(x: Any, weight: Any, bias: Any, eps: float, pool: Pool) -> Any:
    if jets_in((weight, bias)):
        return NotImplemented
    flat = each(lambda stream: stream.reshape(*x.shape[:2], -1), x.streams)
    return Jet(each(lambda y: y.view(x.shape), _Standardise.apply(pool, eps, weight, bias, *flat)))


class _Standardise(torch.autograd.Function):
    """y = γ·r·u + β, where u = x − Mx, r = (Mu² + ε)^(-1/2) and M is the mean. Saves only u.

    Everything but u is constant along the last axis, so the large tensors meet only in
    multiply-adds and means.
    """

    @staticmethod
    def forward(ctx: Any, pool: Pool, eps: float, weight: Any, bias: Any, *x: Any) -> Series:
        dtype = x[0].dtype
        statistics_dtype = torch.promote_types(dtype, torch.float32)
        gamma = 1.0 if weight is None else weight.view(1, -1, 1)
        u = each(lambda s: s - pool(s.mean(2, keepdim=True, dtype=statistics_dtype)), x)
        variance = each(pool, _mean_square(u))
        r0 = (variance[0] + eps).rsqrt()
        r = series.compose(r0, -0.5 * r0**3, 0.75 * r0**5, variance)
        y = multiply(u, each(lambda s: s * gamma, r))
        if bias is not None:
            y[0].add_(bias.view(1, -1, 1))
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(weight, *u, *r)
        ctx.pool = pool
        return each(lambda s: s.to(dtype), y)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Any) -> Series:
        """∂x = r·(γg − M(γg) − r²·u·M(γg·u))."""
        weight, *saved = ctx.saved_tensors
        u, r = saved[:3], saved[3:]
        gamma = 1.0 if weight is None else weight.view(1, -1, 1)
        g = each(lambda s: s.to(r[0].dtype), grads[::-1])
        mean_g, mean_gu_r = each(_mean, g), multiply(_mean_product(g, u), r)

        def total(means: Tensor | None, needed: bool) -> Tensor | None:
            return means.sum((0, 2)) * u[0].shape[2] if needed and means is not None else None

        d_weight = total(mean_gu_r[2], ctx.needs_input_grad[2])
        d_bias = total(mean_g[2], ctx.needs_input_grad[3])
        dx = series.ZERO
        if any(ctx.needs_input_grad[-3:]):
            minus_pooled = partial(each, lambda s: -ctx.pool(s * gamma))
            dx = multiply(g, each(lambda s: s * gamma, r))
            dx = multiply(u, multiply(minus_pooled(mean_gu_r), multiply(r, r)), into=dx)
            for stream, shift in zip(dx, multiply(minus_pooled(mean_g), r), strict=True):
                if shift is not None:
                    stream.add_(shift)
        return None, None, d_weight, d_bias, *series.gradients(ctx, dx)


def _mean(stream: Tensor) -> Tensor:
    return stream.mean(2, keepdim=True)


def _mean_product(x: Series, y: Series) -> Series:
    return each(_mean, multiply(x, y))


def _mean_square(u: Series) -> Series:
    """`_mean_product(u, u)` with the equal terms taken once."""
    second = u[1].square() if u[2] is None else u[1].square().addcmul_(u[0], u[2], value=2)
    return _mean(u[0].square()), 2 * _mean(u[0] * u[1]), _mean(second)
