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
    """Take the root near 1, where its derivatives are tame. At zero they are zero, as torch's are.

    ConvNeXt V2's global response norm meets channels that a GELU has all but switched off.
    """
    if ord != 2:
        return NotImplemented
    length = func(x.detach(), ord, dim, True, dtype=dtype)
    unit = x / length.where(length > 0, 1)
    result = ((unit * unit).sum(dim, keepdim=True) + (length == 0)).sqrt() * length
    return result if keepdim else result.reshape(func(length, ord, dim).shape)
