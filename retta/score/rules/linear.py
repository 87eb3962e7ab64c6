"""Rearrangements, sums and products."""

from typing import Any

import torch
from torch import Tensor

from retta.score import series
from retta.score.jet import Jet, jets_in, rule, streams


@rule(
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "expand", "repeat"),
    *("permute", "transpose", "movedim", "t", "T", "mT", "contiguous", "clone", "roll", "flip"),
    *("__getitem__", "select", "narrow", "index_select", "gather", "unfold", "im2col", "col2im"),
    *("chunk", "split", "split_with_sizes", "unbind", "pixel_shuffle", "pixel_unshuffle"),
    *("sum", "mean", "neg", "float", "double", "half", "bfloat16"),
    *("avg_pool1d", "avg_pool2d", "adaptive_avg_pool1d", "adaptive_avg_pool2d"),
    *("upsample_nearest2d", "upsample_bilinear2d", "upsample_bicubic2d"),
)
def linear_map(func: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    if jets_in((*args, *kwargs.values())):
        return NotImplemented
    y = series.each(lambda stream: func(stream, *args, **kwargs), x.streams)
    if isinstance(y[0], Tensor):
        return Jet(y) if y[0].is_floating_point() else y[0]
    return tuple(Jet([parts and parts[i] for parts in y]) for i in range(len(y[0])))


@rule("to", "type_as", "view_as", "reshape_as", "expand_as")
def like_another(func: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    """Convert or reshape x. Only the shape or type of the other tensor matters."""
    args = tuple(streams(arg)[0] for arg in args)
    return linear_map(func, x, *args, **kwargs) if isinstance(x, Jet) else func(x, *args, **kwargs)


@rule("pad")
def pad(func: Any, x: Jet, widths: Any, mode: str = "constant", value: Any = None) -> Jet:
    rest = series.each(lambda stream: func(stream, widths, mode), x.streams[1:])
    return Jet((func(x.streams[0], widths, mode, value), *rest))


@rule("cat", "concat", "stack")
def join(func: Any, parts: Any, *args: Any, **kwargs: Any) -> Jet:
    def stream(order: int) -> Tensor:
        pairs = ((streams(part)[order], streams(part)[0]) for part in parts)
        return func([torch.zeros_like(x) if s is None else s for s, x in pairs], *args, **kwargs)

    return Jet([stream(order) for order in range(3)])


@rule("add", "sub")
def add(func: Any, x: Any, y: Any = None, **options: Any) -> Any:
    if options or y is None:
        return NotImplemented
    value = func(streams(x)[0], streams(y)[0])
    rest = streams(y)[1:] if func.__name__ != "sub" else series.each(torch.neg, streams(y)[1:])
    total = series.as_type(series.add(streams(x)[1:], rest), value.dtype)
    shape = value.shape
    return Jet((value, *series.each(lambda s: s if s.shape == shape else s.expand(shape), total)))


@rule("mul", "matmul", "__matmul__", "bmm", "mm")
def multiply(func: Any, x: Any, y: Any = None, **options: Any) -> Any:
    if options or y is None:
        return NotImplemented
    return Jet(series.product(func, streams(x), streams(y)))


@rule("div")
def divide(func: Any, x: Any, *args: Any, **options: Any) -> Any:
    return NotImplemented if options else linear_map(func, x, *args)


@rule("dropout", "feature_dropout", "alpha_dropout")
def dropout(func: Any, x: Jet, p: float, train: bool) -> Any:
    return NotImplemented if train and p > 0 else x


@rule("detach", "data")
def detach(func: Any, x: Jet) -> Tensor:
    """Return the value as a constant, since that is what the model asks to differentiate."""
    return x.streams[0].detach()
