"""What a step asks of a GPU, counted without one: kernels, elementwise traffic and memory.

The step runs on meta tensors. A kernel is any operation but a view or an allocation. Traffic is
the bytes that kernels read and write, leaving out convolutions and matrix products. A fused
function counts as Inductor's metrics say of its CPU code, with the bytes scaled to the call's.
Memory is the most that the step's own tensors take at once.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch._inductor import metrics
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from retta.score import compiler, fusion, variants

_FREE = ("empty", "new_empty", "_unsafe_view", "_local_scalar_dense")
_ARITHMETIC = ("convolution", "mm", "bmm", "addmm", "baddbmm", "_scaled_dot_product")


class Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.kernels, self.traffic, self.peak = 0, 0.0, 0
        self._held = WeakKeyDictionary[torch.UntypedStorage, int]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
            return True if args[0].dtype == torch.bool else 1  # so that updates go ahead
        if func is torch.ops.aten._to_copy.default and str(kwargs.get("device")) == "cpu":
            return torch.zeros(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype)
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        if name.startswith("convolution"):
            result = _laid_out_as_on_a_gpu(result, args[:3])
        if (moved := _bytes((args, result))) and not func.is_view and not name.startswith(_FREE):
            self.kernels += 1
            self.traffic += 0 if name.startswith(_ARITHMETIC) else moved
            self._hold(result)
        return result

    def run_compiled(self, function: Callable[..., Any], *arguments: Any) -> Any:
        variant, plain = variants.describe(arguments)
        with _disable_current_modes():
            result = function(*plain)
            kernels, passes = _as_compiled(function, variant)
        self.kernels += kernels
        self.traffic += passes * _bytes((plain, result))
        self._hold(result)
        return result

    def _hold(self, result: Any) -> None:
        for x in _on_meta(result):
            self._held[x.untyped_storage()] = x.untyped_storage().nbytes()
        self.peak = max(self.peak, sum(self._held.values()))


def count(step: Callable[[], object]) -> dict[str, int]:
    counter = Counter()
    token = fusion.stand_in.set(counter.run_compiled)
    try:
        with counter:
            step()
    finally:
        fusion.stand_in.reset(token)
    return {
        "kernels": counter.kernels,
        "elementwise_bytes": round(counter.traffic),
        "tensor_bytes": counter.peak,
    }


@cache
def _as_compiled(function: Callable[..., Any], variant: variants.Variant) -> tuple[int, float]:
    """Return its kernels, and the bytes that they move per byte of its arguments and results."""
    arguments = variants.example(variant, "cpu")
    compiled = compiler.compile_anew(function, variant, fx_graph_cache=False)
    metrics.reset()
    with _bytes_counted():  # the cache of compiled graphs would skip the counting
        result = compiler.compiling(compiled, arguments)
    sizes = tree_map_only(Tensor, lambda x: x.to("meta"), (arguments, result))
    return metrics.generated_kernel_count, metrics.num_bytes_accessed / _bytes(sizes)


@contextmanager
def _bytes_counted() -> Iterator[None]:
    """Turn on the log without which Inductor counts no bytes, and drop its lines."""
    log = logging.getLogger("torch._inductor.compile_fx.__inductor_metrics")
    level, drop = log.level, logging.Filter("nothing")
    log.setLevel(logging.INFO)
    log.addFilter(drop)
    try:
        yield
    finally:
        log.removeFilter(drop)
        log.setLevel(level)


def _laid_out_as_on_a_gpu(result: Any, operands: Any) -> Any:
    """Carry channels last over from either operand, which meta convolutions forget to do."""
    images = [x for x in operands if isinstance(x, Tensor) and x.ndim == 4]
    if all(x.is_contiguous() for x in images):
        return result
    return tree_map_only(
        Tensor, lambda y: y.to(memory_format=torch.channels_last) if y.ndim == 4 else y, result
    )


def _bytes(tree: Any) -> int:
    return sum(x.nbytes for x in _on_meta(tree))


def _on_meta(tree: Any) -> list[Tensor]:
    return [x for x in tree_leaves(tree) if isinstance(x, Tensor) and x.is_meta]
