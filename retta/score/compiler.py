"""Compiling a small pure function once, for tensors of every size.

Dynamo would compile again for each new stride, view or `requires_grad`, and after eight tries give
up. So its arguments are made plain first, and what truly needs other code (a dtype, an absent
stream, an axis of length 1, the order of the axes in memory) is a *variant* with its own cache.
"""

from collections.abc import Callable, Hashable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from retta.wrappers import compiler_stance

# Inductor tunes its kernels to the first sizes that it meets, and ties equal sizes together. So it
# meets these, by the number of axes: typical of a layer, and all different.
_EXAMPLE_SIZES = {1: (300_007,), 2: (1_571, 197), 5: (3, 28, 30, 10, 16)}
_OPTIONS: dict[str, Any] = {
    "aggressive_fusion": True,  # the streams share a kernel even where they share no input
    "score_fusion_memory_threshold": 0,
    "compile_threads": 1,  # a pool of workers would take longer to start than these to compile
}


class FusionError(RuntimeError):
    """The compiled function cannot be trusted."""


class Layout(NamedTuple):
    """What a variant knows of a tensor."""

    device: torch.device
    dtype: torch.dtype
    ndim: int
    long_axes: tuple[int, ...]  # those longer than 1, the outermost in memory first


def run_compiled(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, for arguments that are tensors, tuples of them and constants."""
    variant, plain = describe(arguments)
    return checked(function, variant)(*plain)


def describe(argument: Any) -> tuple[Hashable, Any]:
    """The argument with layouts in place of its tensors, and with plain tensors in their place."""
    if isinstance(argument, tuple | list):
        layouts, plain = zip(*map(describe, argument), strict=True)
        return layouts, plain
    if not isinstance(argument, Tensor):
        return argument, argument
    x = argument
    long_axes, order, strides = _packing(x.shape, x.stride())
    if x.stride() != strides:
        x = x.permute(order).contiguous().as_strided(x.shape, strides)
    return Layout(x.device, x.dtype, x.ndim, long_axes), x.detach()


@cache
def checked(function: Callable[..., Any], variant: Hashable) -> Callable[..., Any]:
    """The variant, compiled and then compared with the function itself on its device."""
    compiled = compile_anew(function, example(variant))

    def compare() -> None:
        arguments = example(variant)
        fused, eager = tree_leaves(compiled(*arguments)), tree_leaves(function(*arguments))
        if not all(map(_agree, fused, eager)):
            raise FusionError(f"the compiled {function.__name__} differs from the eager one")

    def call(*arguments: Any) -> Any:
        graphs = _graph_count()
        result = compiled(*arguments)
        if _graph_count() != graphs:  # Dynamo compiles again if TF32, autocast or threads change
            compare()
        return result

    compare()
    return call


def compile_anew(
    function: Callable[..., Any], arguments: tuple[Any, ...], **options: Any
) -> Callable[..., Any]:
    """For arguments like these, with these options for Inductor."""

    def traced(*arguments: Any) -> tuple[Any, bool]:
        return function(*arguments), torch.compiler.is_compiling()

    def call(*arguments: Any) -> Any:
        try:
            with compiler_stance("default"):  # the model around it runs uncompiled
                result, was_compiled = compiled(*arguments)
        except Exception as error:
            if type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
                raise FusionError("they do not compile") from error
            raise
        if not was_compiled:
            raise FusionError("torch.compile is switched off")
        return result

    traced.__code__ = traced.__code__.replace(co_name=function.__name__)  # Dynamo caches by code
    try:
        compiled = torch.compile(traced, dynamic=True, fullgraph=True, options=_OPTIONS | options)
        with torch._dynamo.config.patch(specialize_float=True):
            call(*arguments)
    except (torch.OutOfMemoryError, FusionError):
        raise
    except Exception as error:  # Triton, the C++ compiler and the disk each have their own
        raise FusionError("they do not compile") from error
    return call


def example(variant: Any, device: str | None = None) -> Any:
    """Random arguments for a variant, drawn without touching the global generators."""
    generator = torch.Generator().manual_seed(0)

    def fill(part: Any) -> Any:
        if not isinstance(part, Layout):
            return tuple(map(fill, part)) if isinstance(part, tuple) else part
        sizes = enumerate(_EXAMPLE_SIZES[part.ndim])
        shape = tuple(size if axis in part.long_axes else 1 for axis, size in sizes)
        x = torch.empty_strided(
            shape, _strides(shape, part.long_axes), dtype=part.dtype, device=device or part.device
        )
        drawn = torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")
        return x.copy_(drawn if x.is_floating_point() else drawn > 0)

    return fill(variant)


def _graph_count() -> int:
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


def _agree(got: Tensor, expected: Tensor | None) -> bool:
    if expected is None:
        return got is None
    tolerance = {8: 1e-11, 4: 1e-4, 2: 5e-2}.get(expected.itemsize, 0)
    return bool((got.double() - expected).norm() <= tolerance * expected.double().norm())


@lru_cache(4096)
def _packing(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    """The long axes and all axes in memory's order, and the strides of a tensor without gaps."""
    order = sorted(range(len(shape)), key=lambda axis: (shape[axis] <= 1, -strides[axis]))
    long_axes = tuple(axis for axis in order if shape[axis] > 1)
    return long_axes, tuple(order), _strides(shape, long_axes)


def _strides(shape: tuple[int, ...], long_axes: tuple[int, ...]) -> tuple[int, ...]:
    strides, step = [1] * len(shape), 1
    for axis in reversed(long_axes):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)
