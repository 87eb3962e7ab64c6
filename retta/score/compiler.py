"""Compiling a small pure function once for each variant, and so for tensors of every size."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from retta.learner.wrappers import compiler_stance
from retta.score.variants import ALIGNMENT, Variant, describe, example, first_of
from retta.system.hardware import is_out_of_memory

_OPTIONS: dict[str, Any] = {
    "aggressive_fusion": True,  # the streams share a kernel even where they share no input
    "score_fusion_memory_threshold": 0,
    "compile_threads": 1,  # a pool of workers would take longer to start than these to compile
}

# Gives the function's result, and whether compiled code made it.
Compiled = Callable[..., tuple[Any, bool]]


class FusionError(RuntimeError):
    """The compiled function cannot be trusted."""


def run_compiled(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run the function compiled, on tensors, tuples of them and constants."""
    variant, plain = describe(arguments)
    return checked(function, variant)(*plain)


@cache
def checked(function: Callable[..., Any], variant: Variant) -> Callable[..., Any]:
    """Compile the variant on its example, and there compare it with the function itself."""
    compiled = compile_anew(function, variant)

    def compare() -> None:
        arguments = example(variant)
        fused, eager = compiling(compiled, arguments), function(*arguments)
        if not all(map(_agree, tree_leaves(fused), tree_leaves(eager))):
            raise FusionError(f"the compiled {function.__name__} differs from the eager one")

    def call(*arguments: Any) -> Any:
        with compiler_stance("eager_on_recompile"):
            result, was_compiled = compiled(*arguments)
        if was_compiled:
            return result
        del result
        compare()  # TF32, autocast or the threads have changed, and Dynamo wants new code
        return compiling(compiled, arguments)

    compare()
    return call


def compile_anew(function: Callable[..., Any], variant: Variant, **options: Any) -> Compiled:
    """Wrap the function in torch.compile, with these options for Inductor. No code is made yet."""
    row = variant.first.long_axes[-1] if variant.is_aligned else None

    def traced(*arguments: Any) -> tuple[Any, bool]:
        if row is not None:
            torch._check(first_of(Tensor, arguments).shape[row] % ALIGNMENT == 0)
        return function(*arguments), torch.compiler.is_compiling()

    traced.__code__ = traced.__code__.replace(co_name=function.__name__)  # Dynamo caches by code
    try:
        return torch.compile(traced, dynamic=True, fullgraph=True, options=_OPTIONS | options)
    except Exception as error:
        raise FusionError("they do not compile") from error


def compiling(compiled: Compiled, arguments: tuple[Any, ...]) -> Any:
    """Return the result of a call in which Dynamo may make new code."""
    try:
        # The stance, since the model around it runs uncompiled.
        with compiler_stance("default"), torch._dynamo.config.patch(specialize_float=True):
            result, was_compiled = compiled(*arguments)
    except Exception as error:  # Triton, the C++ compiler and the disk each have their own
        if is_out_of_memory(error):
            raise
        raise FusionError("they do not compile") from error
    if not was_compiled:
        raise FusionError("torch.compile is switched off")
    return result


def _agree(got: Tensor, expected: Tensor | None) -> bool:
    if expected is None:
        return got is None
    tolerance = {8: 1e-11, 4: 1e-4, 2: 5e-2}.get(expected.itemsize, 0)
    return bool((got.double() - expected).norm() <= tolerance * expected.double().norm())
