"""Arithmetic on Taylor series x₀ + x₁t + x₂t², cut after the second order.

A series is a triple of tensors, its *streams*. None stands for a zero stream and costs no work.

The backward pass of an operation on series needs no new calculus. Put the gradients of the three
output streams in reverse order, G = (g₂, g₁, g₀), so that the loss is the t² coefficient of
⟨G, y⟩. Then the operation's ordinary backward formula, evaluated on series, gives the gradients
of the three input streams, again reversed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Series = Sequence[Any]  # three of Tensor | None
ZERO: Series = (None, None, None)
_ORDERS = ((0, 0), (0, 1), (1, 0), (0, 2), (1, 1), (2, 0))


def each(linear: Callable[[Tensor], Any], x: Series) -> Series:
    return tuple([None if stream is None else linear(stream) for stream in x])


def add(x: Series, y: Series) -> Series:
    pairs = zip(x, y, strict=True)
    return tuple([b if a is None else a if b is None else a + b for a, b in pairs])


def subtract(x: Series, y: Series) -> Series:
    pairs = zip(x, y, strict=True)
    return tuple([a if b is None else -b if a is None else a - b for a, b in pairs])


def times(x: Series, constant: Tensor | float) -> Series:
    return each(lambda stream: stream * constant, x)


def mean(x: Series, axis: int) -> Series:
    return each(lambda stream: stream.mean(axis, keepdim=True), x)


def whole(x: Series) -> Series:
    """Put zeros for an absent x₂. Only the first layers lack it: too few for a kernel."""
    return x[0], x[1], torch.zeros_like(x[1]) if x[2] is None else x[2]


def product(bilinear: Callable[[Tensor, Tensor], Tensor], x: Series, y: Series) -> Series:
    """Return the Cauchy product under any bilinear map. Autograd can follow it."""
    sums = list(ZERO)
    for order, a, b in _terms(x, y):
        sums[order] = bilinear(a, b) if sums[order] is None else sums[order] + bilinear(a, b)
    return tuple(sums)


def multiply(x: Series, y: Series, into: Series = ZERO) -> Series:
    """Add x·y to `into`, elementwise and without temporaries. Not for autograd."""
    sums = list(into)
    for order, a, b in _terms(x, y):
        sums[order] = a * b if sums[order] is None else sums[order].addcmul_(a, b)
    return tuple(sums)


def matrix_multiply(x: Series, y: Series, scale: float) -> Series:
    """Return scale·x·y for stacks of matrices, without temporaries. Not for autograd."""
    sums = list(ZERO)
    for order, a, b in _terms(x, y):
        if is_first := sums[order] is None:
            sums[order] = a.new_empty(*a.shape[:2], b.shape[2])
        sums[order].baddbmm_(a, b, beta=0 if is_first else 1, alpha=scale)
    return tuple(sums)


def row_products(x: Series, y: Series, scale: float) -> Series:
    """Multiply x and yᵀ for short rows, where writing the result is the larger cost.

    The terms of an order stand side by side in a single product, so it is written only once.
    """
    sums, terms = list(ZERO), _terms(x, y)
    for order in range(3):
        if pairs := [(a, b) for degree, a, b in terms if degree == order]:
            sides = zip(*pairs, strict=True)
            a, b = pairs[0] if len(pairs) == 1 else (torch.cat(side, 2) for side in sides)
            sums[order] = a.new_empty(*a.shape[:2], b.shape[1])
            sums[order].baddbmm_(a, b.mT, beta=0, alpha=scale)
    return tuple(sums)


def affine(x: Series, scale: Series, offset: Series) -> Series:
    """Return x·scale + offset, for an offset that is smaller than x. Not for autograd."""
    sums = list(offset)
    for order, a, b in _terms(x, scale):
        total = sums[order]
        sums[order] = total.addcmul(a, b) if total is offset[order] else total.addcmul_(a, b)
    return tuple(sums)


def square(x: Series) -> Series:
    """Return `multiply(x, x)`, with the equal terms taken once."""
    cross = x[0] * x[1]
    return x[0] * x[0], cross.add_(cross), (x[1] * x[1]).addcmul_(x[0], x[2], value=2)


def inverse_root(x: Series) -> Series:
    """Return x^(−½) = x₀^(−½)·(1 + u)^(−½), where 1 + u is the series over its value."""
    root, u1, u2 = x[0].rsqrt(), x[1] / x[0], x[2] / x[0]
    slope = root * -0.5
    return root, slope * u1, slope * u2.addcmul_(u1, u1, value=-0.75)


def widened(x: Series) -> Series:
    """Convert the series to at least single precision."""
    return each(lambda stream: stream if stream.itemsize >= 4 else stream.float(), x)


def as_type(x: Series, dtype: torch.dtype) -> Series:
    return each(lambda stream: stream if stream.dtype is dtype else stream.to(dtype), x)


def is_value_only(grads: Series) -> bool:
    """Tell whether the loss depends on the value alone, as an entropy from a jet's pass does."""
    return grads[1] is None and grads[2] is None


def compose(value: Tensor, slope: Tensor, curvature: Tensor, x: Series) -> Series:
    """Return the series of f(x), given f, f′ and f″ at x₀. Not for autograd."""
    second = (slope * x[2]).addcmul_(curvature * x[1], x[1], value=0.5)
    return value, slope * x[1], second


def gradients(ctx: Any, reversed_gradients: Series) -> Series:
    """Return a backward pass's gradients for the streams, its function's last arguments."""
    needs = ctx.needs_input_grad[-len(reversed_gradients) :]
    pairs = zip(reversed_gradients[::-1], needs, strict=True)
    return tuple([gradient if needed else None for gradient, needed in pairs])


def _terms(x: Series, y: Series) -> list[tuple[int, Tensor, Tensor]]:
    """List the order and the two factors of each term of x·y that is not zero."""
    return [(i + j, x[i], y[j]) for i, j in _ORDERS if x[i] is not None and y[j] is not None]
