"""y = γ·r·(x − m) + β, where M is the mean over a norm's extent, m = Mx and r = (M(x − m)² + ε)^-½.

Its backward pass is ∂x = r·(γg − M(γg) − n·M(γg·n)), with n = r·(x − m). Only x is saved.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from retta.score import series
from retta.score.fusion import current_runner
from retta.score.rules.layers import layout_of
from retta.score.series import (
    Series,
    add,
    affine,
    as_type,
    each,
    multiply,
    subtract,
    times,
    whole,
    widened,
)

# The axes that the arithmetic sees. Counted from the end, they hold for a stack of streams too.
INPUTS, HEIGHT, WIDTH, GROUPS, CHANNELS = range(-5, 0)


class ChannelNorm(torch.autograd.Function):
    """A norm of x with its channels in groups. M pools the positions, and the axis `over`.

    All but x and g is constant over the positions. So each pass first works out its coefficients
    per input and channel, and then makes its result by multiply-adds.
    """

    @staticmethod
    def forward(
        ctx: Any, groups: int, over: int, eps: float, gamma: Tensor, beta: Tensor, *x: Any
    ) -> Series:
        ctx.run, ctx.over, ctx.shape = current_runner(), over, x[0].shape
        grouped = _grouped(x, _axes(x[0], groups))
        gamma, beta = gamma.view(1, 1, 1, groups, -1), beta.view(1, 1, 1, groups, -1)
        y, minus_m, r = ctx.run(_normalised, whole(grouped), gamma, beta, over, eps)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(gamma, x[0], *grouped, *minus_m, *r)
        return _ungrouped(y, ctx.shape)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Any) -> Series:
        if all(grad is None for grad in grads):
            return (None,) * 8
        gamma, value, *saved = ctx.saved_tensors
        x, minus_m, r = saved[:3], saved[3:6], saved[6:]
        if series.is_value_only(grads) and ctx.over == CHANNELS:
            dx, d_gamma, d_beta = _value_backward(grads[0], value, -minus_m[0], r[0], gamma)
        else:
            g = _grouped(grads[::-1], x[0].shape)
            dx, d_gamma, d_beta = ctx.run(_backward, g, whole(x), minus_m, r, gamma, ctx.over)
            dx = _ungrouped(dx, ctx.shape)
        return None, None, None, d_gamma, d_beta, *series.gradients(ctx, dx)


def _axes(x: Tensor, groups: int) -> tuple[int, ...]:
    """Return the lengths of the five axes. A plane is one row where it lies in one piece."""
    count, channels, *space = x.shape
    positions = math.prod(space)
    width = positions if x.is_contiguous() else math.prod(space[-1:])
    return count, positions // width, width, groups, channels // groups


def _grouped(x: Series, axes: tuple[int, ...]) -> Series:
    return each(lambda stream: stream.movedim(1, -1).reshape(axes), x)


def _ungrouped(x: Series, shape: torch.Size) -> Series:
    channels_last = shape[0], *shape[2:], shape[1]
    return each(lambda stream: stream.reshape(channels_last).movedim(-1, 1), x)


def _normalised(x: Series, gamma: Tensor, beta: Tensor, over: int, eps: float) -> Any:
    """Return y as scale·x + offset, and −m and r.

    A row is summed as its distance from its own first value. So x is read only once, and a mean
    far from zero does not make the sums cancel.
    """

    def pool(rows: Tensor) -> Tensor:
        if over == INPUTS:  # a GPU would give the few long sums of a whole batch to few cores
            return rows.sum(HEIGHT, keepdim=True).sum(INPUTS, keepdim=True) / rows_per_pool
        return rows.mean((HEIGHT, over), keepdim=True)

    rows_per_pool = x[0].shape[HEIGHT] * x[0].shape[over]
    first = widened(each(lambda stream: stream.narrow(WIDTH, 0, 1), x))
    distance = subtract(x, first)
    moments = _row_sums((*distance, *series.square(distance))) / x[0].shape[WIDTH]
    start, shift, mean_square = _stack(first), moments[:3], moments[3:]
    m = pool(start + shift)
    c = start - m  # x − m is the distance plus c
    rest = multiply(c.unbind(), c.add(shift, alpha=2).unbind())
    variance = pool(mean_square + _stack(rest)).unbind()
    minus_m, r = (-m).unbind(), series.inverse_root((variance[0] + eps, *variance[1:]))
    scale = times(r, gamma)
    offset = add(multiply(minus_m, scale), (beta, None, None))
    return as_type(affine(x, _stored(scale), _stored(offset)), x[0].dtype), minus_m, r


def _backward(g: Series, x: Series, minus_m: Series, r: Series, gamma: Tensor, over: int) -> Any:
    """Return ∂x as γr·g + slope·x + offset, and ∂γ and ∂β."""
    g, (_, height, width, _, _) = widened(g), x[0].shape
    terms = *g, *multiply(g, x)
    sums = _unstack(_row_sums(terms).sum(HEIGHT, keepdim=True), terms)
    sum_g, sum_gx = sums[:3], sums[3:]
    sums = *sum_g, *multiply(add(sum_gx, multiply(sum_g, minus_m)), r)  # of g, and of g·n
    stack = _stack(sums)
    d_beta, d_gamma = _unstack(stack.sum(INPUTS).flatten(1), sums)[2::3]
    pooled = (stack * gamma).sum(over, keepdim=True) / -(height * width * x[0].shape[over])
    pooled = _unstack(pooled, sums)
    slope = multiply(pooled[3:], series.square(r))
    offset = multiply(slope, minus_m, into=multiply(pooled[:3], r))
    if over == CHANNELS:  # so that a kernel's inner loop spans the groups
        slope, offset = (
            each(lambda stream: stream.expand(-1, *gamma.shape[1:]).contiguous(), coefficient)
            for coefficient in (slope, offset)
        )
    dx = multiply(x, _stored(slope), into=affine(g, _stored(times(r, gamma)), _stored(offset)))
    return as_type(dx, x[0].dtype), d_gamma, d_beta


def _value_backward(g: Tensor, x: Tensor, m: Tensor, r: Tensor, gamma: Tensor) -> Any:
    """Return ∂x, ∂γ and ∂β of a loss on a GroupNorm's value alone, by torch's own kernel."""
    layout = layout_of(x) if x.is_cpu else torch.contiguous_format
    g, x, gamma = as_type((g, x, gamma), m.dtype)
    m, r, gamma = m.contiguous(), r.contiguous(), gamma.contiguous()  # it reads their memory
    (count, channels, *space), groups = x.shape, gamma.shape[GROUPS]
    dx, d_gamma, d_beta = torch.ops.aten.native_group_norm_backward.default(
        *(g.contiguous(memory_format=layout), x.contiguous(memory_format=layout)),
        *(m.view(count, groups), r.view(count, groups), gamma.view(channels)),
        *(count, channels, math.prod(space), groups, (True, True, True)),
    )
    return (None, None, dx), d_gamma, d_beta


def _stored(coefficient: Series) -> Series:
    """Put it in memory, or a compiler would work it out again at every position."""
    if not torch.compiler.is_compiling():
        return coefficient
    return each(lambda stream: stream.as_strided(stream.shape, stream.stride()), coefficient)


def _row_sums(streams: Series) -> Tensor:
    return _stack(each(lambda stream: stream.sum(WIDTH, keepdim=True), streams))


def _stack(streams: Series) -> Tensor:
    """Stack the streams that are present, so that one kernel can reduce them all."""
    return torch.stack([stream for stream in streams if stream is not None])


def _unstack(stack: Tensor, like: Series) -> Series:
    present = list(stack.unbind())
    return tuple(None if stream is None else present.pop(0) for stream in like)
