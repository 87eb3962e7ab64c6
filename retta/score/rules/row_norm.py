"""The norm of `channel_norm`, where M pools the last axes, along which γ and β run."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from retta.score import series
from retta.score.fusion import current_runner
from retta.score.series import (
    Series,
    as_type,
    each,
    mean,
    multiply,
    subtract,
    times,
    whole,
    widened,
)


class RowNorm(torch.autograd.Function):
    """LayerNorm for γ and β that are vectors, and so for x as rows of their length."""

    @staticmethod
    def forward(ctx: Any, eps: float, gamma: Tensor, beta: Tensor, *x: Any) -> Series:
        ctx.run, ctx.shape = current_runner(), x[0].shape
        rows = _as_rows(x, gamma)
        y, m, r = ctx.run(_rows, whole(rows), gamma[None], beta[None], eps)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(gamma, *rows, *m, *r)
        return each(lambda stream: stream.view(ctx.shape), y)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Any) -> Series:
        if all(grad is None for grad in grads):
            return (None,) * 6
        gamma, *saved = ctx.saved_tensors
        g, x, m, r = _as_rows(grads[::-1], gamma), saved[:3], saved[3:6], saved[6:]
        needed = ctx.needs_input_grad[1:3]
        if series.is_value_only(grads):
            dx, d_gamma, d_beta = _value_backward(g[2], x[0], m[0], r[0], gamma, needed)
        else:
            dx, gn = ctx.run(_rows_backward, g, whole(x), m, r, gamma[None])
            d_gamma, d_beta = (
                terms.sum(0, dtype=gamma.dtype) if is_needed and terms is not None else None
                for terms, is_needed in zip((gn, g[2]), needed, strict=True)
            )
        dx = each(lambda stream: stream.view(ctx.shape), dx)
        return None, d_gamma, d_beta, *series.gradients(ctx, dx)


def _as_rows(x: Series, gamma: Tensor) -> Series:
    width = gamma.numel()
    return each(lambda stream: stream.reshape(-1, width), x)


def _rows(x: Series, gamma: Tensor, beta: Tensor, eps: float) -> Any:
    m = mean(widened(x), 1)
    u = subtract(x, m)
    variance = mean(series.square(u), 1)
    r = series.inverse_root((variance[0] + eps, *variance[1:]))
    y0, y1, y2 = multiply(u, r)
    return as_type((beta.addcmul(y0, gamma), y1.mul_(gamma), y2.mul_(gamma)), x[0].dtype), m, r


def _rows_backward(g: Series, x: Series, m: Series, r: Series, gamma: Tensor) -> Any:
    """Return ∂x, and the terms of ∂γ."""
    g, n = widened(g), multiply(subtract(x, m), r)
    gn = multiply(g, n)
    scaled_g, minus_gn = times(g, gamma), times(gn, -gamma)
    centred = subtract(scaled_g, mean(scaled_g, 1))
    dx = multiply(multiply(n, mean(minus_gn, 1), into=centred), r)
    return as_type(dx, x[0].dtype), gn[2]


def _value_backward(g: Tensor, x: Tensor, m: Tensor, r: Tensor, gamma: Tensor, needed: Any) -> Any:
    """Return ∂x, ∂γ and ∂β of a loss on the value alone, for which torch has a kernel."""
    g, x, gamma = as_type((g, x, gamma), m.dtype)
    dx, d_gamma, d_beta = torch.ops.aten.native_layer_norm_backward.default(
        g.contiguous(), x, gamma.shape, m, r, gamma, gamma, (True, *needed)
    )
    return (None, None, dx), d_gamma, d_beta
