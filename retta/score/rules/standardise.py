"""y = γ·r·(x − m) + β, where M is the mean over a norm's extent, m = Mx and r = (M(x − m)² + ε)^-½.

Its backward pass is ∂x = r·(γg − M(γg) − n·M(γg·n)), with n = r·(x − m). Only x is saved.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from retta.score import series
from retta.score.fusion import current_runner
from retta.score.series import Series, as_type, each, multiply, shift, subtract, whole, widened

# Counted from the end, so that they hold for a stack of streams too.
INPUTS, HEIGHT, WIDTH, GROUPS, CHANNELS = range(-5, 0)


class ChannelNorm(torch.autograd.Function):
    """For x shaped as the axes above. M pools the positions, and the axis `over`.

    All but x and g is constant over the positions. So each pass first works out its coefficients
    per input and channel, and then makes its result by multiply-adds.
    """

    @staticmethod
    def forward(ctx: Any, over: int, eps: float, gamma: Tensor, beta: Tensor, *x: Any) -> Series:
        ctx.run, ctx.over, dense = current_runner(), over, whole(x)
        m, r, scale, offset = ctx.run(_coefficients, dense, gamma, beta, over, eps)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(gamma, *x, *m, *r)
        return ctx.run(_scaled, dense, scale, offset)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Any) -> Series:
        if all(grad is None for grad in grads):
            return (None,) * 7
        gamma, *saved = ctx.saved_tensors
        g, x, m, r = grads[::-1], whole(saved[:3]), saved[3:6], saved[6:]
        d_gamma, d_beta, *factors = ctx.run(_backward_coefficients, g, x, m, r, gamma, ctx.over)
        dx = ctx.run(_combined, g, x, *factors) if any(ctx.needs_input_grad[-3:]) else series.ZERO
        return None, None, d_gamma, d_beta, *series.gradients(ctx, dx)


def _coefficients(x: Series, gamma: Tensor, beta: Tensor, over: int, eps: float) -> Any:
    """m, r, and y as scale·x + offset.

    The variance is that within the rows plus that between them, so x is read only once.
    """

    def pool(rows: Tensor) -> Tensor:  # one axis at a time keeps every sum short and parallel
        return rows.mean(HEIGHT, keepdim=True).mean(over, keepdim=True)

    x = widened(x)
    row_means = _mean(x, WIDTH)
    within = _mean(series.square(subtract(x, row_means)), WIDTH)
    m = _jointly(pool, row_means)
    between = series.square(subtract(row_means, m))
    r = _inverse_deviation(_jointly(pool, series.add(within, between)), eps)
    scale = _times(r, gamma)
    return m, r, scale, subtract((beta, None, None), multiply(m, scale))


def _scaled(x: Series, scale: Series, offset: Series) -> Series:
    return as_type(shift(multiply(x, scale), offset), x[0].dtype)


def _backward_coefficients(
    g: Series, x: Series, m: Series, r: Series, gamma: Tensor, over: int
) -> Any:
    """∂γ, ∂β, and ∂x as scale·g + slope·x + offset."""
    g, positions = widened(g), x[0].shape[HEIGHT] * x[0].shape[WIDTH]
    rows = *_mean(g, WIDTH), *_mean(multiply(g, x), WIDTH)
    means = _jointly(lambda stack: stack.mean(HEIGHT, keepdim=True), rows)
    mean_g = means[:3]
    mean_gn = multiply(subtract(means[3:], multiply(mean_g, m)), r)
    terms = mean_gn[2], mean_g[2]
    d_gamma, d_beta = _jointly(lambda stack: positions * stack.sum(INPUTS, keepdim=True), terms)
    pooled = _jointly(lambda s: -(s * gamma).mean(over, keepdim=True), (*mean_g, *mean_gn))
    slope = multiply(pooled[3:], series.square(r))
    offset = subtract(multiply(pooled[:3], r), multiply(slope, m))
    scale = _times(r, gamma)

    def per_channel(stream: Tensor) -> Tensor:  # so that a kernel's inner loop spans the groups
        return stream.expand_as(scale[0]).contiguous()

    return d_gamma, d_beta, scale, each(per_channel, slope), each(per_channel, offset)


def _combined(g: Series, x: Series, scale: Series, slope: Series, offset: Series) -> Series:
    return as_type(shift(multiply(x, slope, into=multiply(g, scale)), offset), x[0].dtype)


class RowNorm(torch.autograd.Function):
    """For a matrix x. M pools each row, along which γ and β run."""

    @staticmethod
    def forward(ctx: Any, eps: float, gamma: Tensor, beta: Tensor, *x: Any) -> Series:
        ctx.run = current_runner()
        y, m, r = ctx.run(_rows, whole(x), gamma, beta, eps)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(gamma, *x, *m, *r)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Any) -> Series:
        gamma, *saved = ctx.saved_tensors
        g, x, m, r = grads[::-1], whole(saved[:3]), saved[3:6], saved[6:]
        dx, gn = ctx.run(_rows_backward, g, x, m, r, gamma)
        d_gamma, d_beta = (
            terms.sum(0, keepdim=True, dtype=gamma.dtype) if needed and terms is not None else None
            for terms, needed in zip((gn, g[2]), ctx.needs_input_grad[1:3], strict=True)
        )
        return None, d_gamma, d_beta, *series.gradients(ctx, dx)


def _rows(x: Series, gamma: Tensor, beta: Tensor, eps: float) -> Any:
    m = _mean(widened(x), 1)
    u = subtract(x, m)
    r = _inverse_deviation(_mean(series.square(u), 1), eps)
    y = shift(_times(multiply(u, r), gamma), (beta, None, None))
    return as_type(y, x[0].dtype), m, r


def _rows_backward(g: Series, x: Series, m: Series, r: Series, gamma: Tensor) -> Any:
    """∂x, and the terms of ∂γ."""
    g, n = widened(g), multiply(subtract(x, m), r)
    gn = multiply(g, n)
    scaled_g, minus_gn = _times(g, gamma), _times(gn, -gamma)
    centred = subtract(scaled_g, _mean(scaled_g, 1))
    dx = multiply(multiply(n, _mean(minus_gn, 1), into=centred), r)
    return as_type(dx, x[0].dtype), gn[2]


def _times(x: Series, constant: Tensor) -> Series:
    return each(lambda stream: stream * constant, x)


def _mean(x: Series, axis: int) -> Series:
    return each(lambda stream: stream.mean(axis, keepdim=True), x)


def _inverse_deviation(variance: Series, eps: float) -> Series:
    r = (variance[0] + eps).rsqrt()
    return series.compose(r, -0.5 * r**3, 0.75 * r**5, variance)


def _jointly(reduce: Callable[[Tensor], Tensor], streams: Series) -> Series:
    """`each`, as one kernel over a stack of the streams."""
    present = [i for i, stream in enumerate(streams) if stream is not None]
    reduced = reduce(torch.stack([streams[i] for i in present]))
    return tuple(reduced[present.index(i)] if i in present else None for i in range(len(streams)))
