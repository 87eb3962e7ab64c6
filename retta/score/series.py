"""Arithmetic on Taylor series x₀ + x₁t + x₂t², cut after the second order.

A series is a triple of tensors, its *streams*. None stands for a zero stream and costs no work.

The backward pass of an operation on series needs no new calculus. Put the gradients of the three
output streams in reverse order, G = (g₂, g₁, g₀), so that the loss is the t² coefficient of
⟨G, y⟩. Then the operation's ordinary backward formula, evaluated on series, gives the gradients
of the three input streams, again reversed.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

Series = Sequence[Any]  # three of Tensor | None
ZERO: Series = (None, None, None)


def each(linear: Callable[[Tensor], Any], x: Series) -> Series:
    return tuple(None if stream is None else linear(stream) for stream in x)


def add(x: Series, y: Series) -> Series:
    return tuple(b if a is None else a if b is None else a + b for a, b in zip(x, y, strict=True))


def subtract(x: Series, y: Series) -> Series:
    return tuple(a if b is None else -b if a is None else a - b for a, b in zip(x, y, strict=True))


def whole(x: Series) -> Series:
    """With zeros for an absent x₂. Only a model's first layers lack it: too few for a kernel."""
    return x[0], x[1], torch.zeros_like(x[1]) if x[2] is None else x[2]


def product(bilinear: Callable[[Tensor, Tensor], Tensor], x: Series, y: Series) -> Series:
    """The Cauchy product under any bilinear map. Autograd can follow it."""
    orders = ([bilinear(a, b) for a, b in _pairs(x, y, order)] for order in range(3))
    return tuple(reduce(torch.add, terms) if terms else None for terms in orders)


def multiply(x: Series, y: Series, into: Series = ZERO) -> Series:
    """`into` + x·y, elementwise and without temporaries. Overwrites `into`; not for autograd."""
    sums = list(into)
    for order in range(3):
        for a, b in _pairs(x, y, order):
            sums[order] = a * b if sums[order] is None else sums[order].addcmul_(a, b)
    return tuple(sums)


def matrix_multiply(x: Series, y: Series, scale: float) -> Series:
    """scale·x·y for stacks of matrices, likewise without temporaries. Not for autograd."""
    sums: list[Any] = list(ZERO)
    for order in range(3):
        for a, b in _pairs(x, y, order):
            if is_first := sums[order] is None:
                sums[order] = a.new_empty(*a.shape[:2], b.shape[2])
            sums[order].baddbmm_(a, b, beta=0 if is_first else 1, alpha=scale)
    return tuple(sums)


def affine(x: Series, scale: Series, offset: Series) -> Series:
    """x·scale + offset, for an offset that is smaller than x. Not for autograd."""
    sums = []
    for order, total in enumerate(offset):
        for number, (a, b) in enumerate(_pairs(x, scale, order)):
            total = total.addcmul_(a, b) if number else total.addcmul(a, b)
        sums.append(total)
    return tuple(sums)


def square(x: Series) -> Series:
    """`multiply(x, x)` with the equal terms taken once."""
    return x[0].square(), (x[0] * x[1]).mul_(2), x[1].square().addcmul_(x[0], x[2], value=2)


def widened(x: Series) -> Series:
    """In at least single precision."""
    return each(lambda stream: stream.to(torch.promote_types(stream.dtype, torch.float32)), x)


def as_type(x: Series, dtype: torch.dtype) -> Series:
    return each(lambda stream: stream.to(dtype), x)


def is_value_only(grads: Series) -> bool:
    """Whether the loss depends on the value alone, as an entropy that shares a jet's pass does."""
    return grads[1] is None and grads[2] is None


def compose(value: Tensor, slope: Tensor, curvature: Tensor, x: Series) -> Series:
    """The series of f(x), given f, f′ and f″ at x₀. Not for autograd."""
    second = (curvature * x[1]).mul_(x[1]).mul_(0.5)
    return value, slope * x[1], second.addcmul_(slope, x[2])


def gradients(ctx: Any, reversed_gradients: Series) -> Series:
    """What a backward pass returns for the series that was its function's last three arguments."""
    pairs = zip(reversed_gradients[::-1], ctx.needs_input_grad[-3:], strict=True)
    return tuple(gradient if needed else None for gradient, needed in pairs)


def _pairs(x: Series, y: Series, order: int) -> list[tuple[Tensor, Tensor]]:
    pairs = ((x[i], y[order - i]) for i in range(order + 1))
    return [(a, b) for a, b in pairs if a is not None and b is not None]
