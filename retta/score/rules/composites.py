"""Fused operations whose higher derivatives torch lacks, spelt out in ones that have rules."""

from typing import Any

from torch import Tensor

from retta.score.jet import rule


@rule("hardsigmoid")
def hardsigmoid(func: Any, x: Tensor) -> Tensor:
    return (x + 3).clamp(0, 6) / 6


@rule("glu")
def glu(func: Any, x: Tensor, dim: int = -1) -> Tensor:
    value, gate = x.chunk(2, dim)
    return value * gate.sigmoid()


@rule("std")
def std(func: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return x.var(*args, **kwargs).sqrt()


@rule("linalg_vector_norm")
def vector_norm(
    func: Any, x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    if ord != 2:
        return NotImplemented
    return (x * x).sum(dim, keepdim=keepdim, dtype=dtype).sqrt()
