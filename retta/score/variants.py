"""What a compiled function needs other code for, and example arguments of each such kind.

Dynamo would compile again for each new stride, view or `requires_grad`, and after eight tries give
up. So arguments are made plain first, and what truly needs other code (a dtype, an absent stream,
an axis of length 1, the order of the axes in memory) makes a *variant*.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

ALIGNMENT = 16  # Triton loads by vectors only along lengths that it knows to be multiples of this

# Inductor tunes its kernels to the first sizes that it meets, and ties equal sizes together. So it
# meets these, by the number of axes: typical of a layer, and all different.
_SIZES = {1: (300_007,), 2: (1_571, 197), 5: (3, 28, 30, 10, 16)}
# A GPU's launch shapes are chosen by timing, which takes a real layer's rows and number of values.
_ALIGNED_ROW, _OTHER_ROW, _VALUES = 784, 197, 7_000_000


class Layout(NamedTuple):
    """What a variant knows of a tensor."""

    device: torch.device
    dtype: torch.dtype
    ndim: int
    long_axes: tuple[int, ...]  # those longer than 1, the outermost in memory first


class Variant(NamedTuple):
    arguments: tuple[Any, ...]  # with layouts in place of the tensors
    is_aligned: bool  # whether the first tensor is on a GPU, with rows of a multiple of ALIGNMENT

    @property
    def first(self) -> Layout:
        return first_of(Layout, self.arguments)


def describe(arguments: tuple[Any, ...]) -> tuple[Variant, tuple[Any, ...]]:
    """Return the variant of these arguments, and the same arguments with plain tensors."""
    layouts, plain = _described(arguments)
    layout = first_of(Layout, layouts)
    row = first_of(Tensor, plain).shape[layout.long_axes[-1]] if layout.long_axes else 1
    return Variant(layouts, row % ALIGNMENT == 0 and is_gpu(layout.device)), plain


def example(variant: Variant, device: str | None = None) -> tuple[Any, ...]:
    """Draw random arguments for a variant, without touching the global generators."""
    place = torch.device(device or variant.first.device)
    sizes = _layer_sizes(variant) if is_gpu(place) else _SIZES[variant.first.ndim]
    generator = torch.Generator(place).manual_seed(0)

    def fill(part: Any) -> Any:
        if not isinstance(part, Layout):
            return tuple(map(fill, part)) if isinstance(part, tuple) else part
        shape = tuple(size if axis in part.long_axes else 1 for axis, size in enumerate(sizes))
        strides = _strides(shape, part.long_axes)
        x = torch.empty_strided(shape, strides, dtype=part.dtype, device=place)
        return (
            x.normal_(generator=generator)
            if x.is_floating_point()
            else x.random_(2, generator=generator)
        )

    return fill(variant.arguments)


def packed_strides(x: Tensor) -> tuple[int, ...]:
    """Return the strides of a tensor without gaps whose axes lie in memory as those of x do."""
    return _packing(x.shape, x.stride(), x.dtype, x.device)[1]


def as_vector(x: Tensor, strides: tuple[int, ...]) -> Tensor:
    """Return the values in the order that these packed strides give them."""
    return _laid_out(x, strides).as_strided((x.numel(),), (1,))


def is_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


def first_of(kind: type, parts: tuple[Any, ...]) -> Any:
    """Find the first of this kind in nested tuples, or None."""
    for part in parts:
        found = first_of(kind, part) if type(part) is tuple else part
        if isinstance(found, kind):
            return found
    return None


def _described(parts: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    layouts, plain = [], []
    for part in parts:
        layout: Any = part
        if isinstance(part, Tensor):
            shape, strides = part.shape, part.stride()
            layout, packed = _packing(shape, strides, part.dtype, part.device)
            if strides != packed:
                part = _laid_out(part, packed).as_strided(shape, packed)
            part = part.detach()
        elif isinstance(part, tuple | list):
            layout, part = _described(part)
        layouts.append(layout)
        plain.append(part)
    return tuple(layouts), tuple(plain)


@lru_cache(4096)
def _packing(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> tuple[Layout, tuple[int, ...]]:
    """Return the layout, and the strides of a tensor that has it and no gaps."""
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    layout = Layout(device, dtype, len(shape), tuple(sorted(long_axes, key=lambda a: -strides[a])))
    return layout, _strides(shape, layout.long_axes)


def _laid_out(x: Tensor, strides: tuple[int, ...]) -> Tensor:
    """Return a tensor whose memory holds x by these strides, copying only if x's does not."""
    if _are_equivalent(x.shape, x.stride(), strides):
        return x
    return x.new_empty_strided(x.shape, strides).copy_(x)


@lru_cache(4096)
def _are_equivalent(
    shape: tuple[int, ...], first: tuple[int, ...], second: tuple[int, ...]
) -> bool:
    return all(size == 1 or a == b for size, a, b in zip(shape, first, second, strict=True))


def _strides(shape: tuple[int, ...], long_axes: tuple[int, ...]) -> tuple[int, ...]:
    strides, step = [1] * len(shape), 1
    for axis in reversed(long_axes):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def _layer_sizes(variant: Variant) -> list[int]:
    """Choose a shape whose innermost axis is a row, and whose outermost makes up the size."""
    sizes, axes = list(_SIZES[variant.first.ndim]), variant.first.long_axes
    if axes:
        sizes[axes[-1]] = _ALIGNED_ROW if variant.is_aligned else _OTHER_ROW
        times = max(2, _VALUES // math.prod(sizes[axis] for axis in axes[1:] or axes)) | 1
        sizes[axes[0]] = times if len(axes) > 1 else times * sizes[axes[0]]
    return sizes
