"""y = γ·r·(x − m) + β, where M is the mean over a norm's extent, m = Mx and r = (M(x − m)² + ε)^-½.

Its backward pass is ∂x = r·(γg − M(γg) − n·M(γg·n)), with n = r·(x − m). Only x is saved.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from retta.score import series
from retta.score.fusion import current_runner
from retta.score.series import (
    Series,
    add,
    affine,
    as_type,
    each,
    multiply,
    subtract,
    whole,
    widened,
)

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
        ctx.save_for_backward(gamma, *x, *m, *r, *scale)
        return ctx.run(_scaled, dense, scale, offset)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Any) -> Series:
        if all(grad is None for grad in grads):
            return (None,) * 7
        gamma, *saved = ctx.saved_tensors
        g, x, m, r, scale = grads[::-1], whole(saved[:3]), saved[3:6], saved[6:9], saved[9:]
        d_gamma, d_beta, *rest = ctx.run(_backward_coefficients, g, x, m, r, gamma, ctx.over)
        is_first_layer = not any(ctx.needs_input_grad[-3:])
        dx = series.ZERO if is_first_layer else ctx.run(_combined, g, x, scale, *rest)
        return None, None, d_gamma, d_beta, *series.gradients(ctx, dx)


def _coefficients(x: Series, gamma: Tensor, beta: Tensor, over: int, eps: float) -> Any:
    """m, r, and y as scale·x + offset.

    The variance is that within the rows plus that between them, so x is read only once. A row is
    summed as its distance from its own first value, which keeps the sums from cancelling.
    """

    def pool(rows: Tensor) -> Series:
        if over == INPUTS:  # a GPU would give the few long sums of a whole batch to few cores
            rows = rows.mean(HEIGHT, keepdim=True)
        return rows.mean((HEIGHT, over), keepdim=True).unbind()

    first = widened(each(lambda stream: stream.narrow(WIDTH, 0, 1), x))
    distance = subtract(x, first)
    mean, mean_square = _mean(distance, WIDTH), _mean(series.square(distance), WIDTH)
    rows = torch.stack((*add(first, mean), *subtract(mean_square, series.square(mean))))
    row_means, within = rows[:3], rows[3:]
    m = pool(row_means)
    variance = pool(within + _stack(series.square(subtract(row_means.unbind(), m))))
    r = _inverse_deviation(variance, eps)
    scale = _times(r, gamma)
    offset = subtract((beta, None, None), multiply(m, scale))
    return m, r, scale, offset


def _scaled(x: Series, scale: Series, offset: Series) -> Series:
    return as_type(affine(x, scale, offset), x[0].dtype)


def _backward_coefficients(
    g: Series, x: Series, m: Series, r: Series, gamma: Tensor, over: int
) -> Any:
    """∂γ, ∂β, and the slope and offset of ∂x = scale·g + slope·x + offset."""
    g, positions = widened(g), x[0].shape[HEIGHT] * x[0].shape[WIDTH]
    rows = _mean((*g, *multiply(g, x)), WIDTH)
    sums = _times(_unstack(_stack(rows).mean(HEIGHT, keepdim=True), rows), positions)
    sum_g, sum_gx = sums[:3], sums[3:]
    sums = *sum_g, *multiply(subtract(sum_gx, multiply(sum_g, m)), r)  # of g, and of g·n
    stack = _stack(sums)
    d_beta, d_gamma = _unstack(stack.sum(INPUTS, keepdim=True), sums)[2::3]
    pooled = _unstack((stack * gamma).mean(over, keepdim=True) / -positions, sums)
    slope = multiply(pooled[3:], series.square(r))
    offset = subtract(multiply(pooled[:3], r), multiply(slope, m))

    def per_channel(stream: Tensor) -> Tensor:  # so that a kernel's inner loop spans the groups
        return stream.expand(len(stream), *gamma.shape[1:]).contiguous()

    return d_gamma, d_beta, each(per_channel, slope), each(per_channel, offset)


def _combined(g: Series, x: Series, scale: Series, slope: Series, offset: Series) -> Series:
    return as_type(multiply(x, slope, into=affine(g, scale, offset)), x[0].dtype)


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
    y0, y1, y2 = multiply(u, r)
    return as_type((beta.addcmul(y0, gamma), y1.mul_(gamma), y2.mul_(gamma)), x[0].dtype), m, r


def _rows_backward(g: Series, x: Series, m: Series, r: Series, gamma: Tensor) -> Any:
    """∂x, and the terms of ∂γ."""
    g, n = widened(g), multiply(subtract(x, m), r)
    gn = multiply(g, n)
    scaled_g, minus_gn = _times(g, gamma), _times(gn, -gamma)
    centred = subtract(scaled_g, _mean(scaled_g, 1))
    dx = multiply(multiply(n, _mean(minus_gn, 1), into=centred), r)
    return as_type(dx, x[0].dtype), gn[2]


def _times(x: Series, constant: Tensor | float) -> Series:
    return each(lambda stream: stream * constant, x)


def _mean(x: Series, axis: int) -> Series:
    return each(lambda stream: stream.mean(axis, keepdim=True), x)


def _inverse_deviation(variance: Series, eps: float) -> Series:
    r = (variance[0] + eps).rsqrt()
    return series.compose(r, -0.5 * r**3, 0.75 * r**5, variance)


def _stack(streams: Series) -> Tensor:
    """The streams that are present, so that one kernel can reduce them all."""
    return torch.stack([stream for stream in streams if stream is not None])


def _unstack(stack: Tensor, like: Series) -> Series:
    present = list(stack.unbind())
    return tuple(None if stream is None else present.pop(0) for stream in like)
