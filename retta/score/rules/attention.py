"""Softmax, logsumexp and attention."""

from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from retta.score import series
from retta.score.fusion import current_runner
from retta.score.jet import Jet, rule
from retta.score.series import Series, as_type, each, multiply, whole, widened


@rule("softmax")
def softmax(func: Any, x: Jet, dim: int, dtype: torch.dtype | None = None) -> Jet:
    last = each(lambda s: s.to(dtype or x.dtype).movedim(dim, -1), x.streams)
    p = _Softmax.apply(*each(lambda s: s.reshape(-1, s.shape[-1]), last))
    return Jet(each(lambda s: s.view(last[0].shape).movedim(-1, dim), p))


@rule("logsumexp")
def logsumexp(func: Any, x: Jet, dim: Any, keepdim: bool = False) -> Any:
    if not isinstance(dim, int):
        return NotImplemented
    x0, x1, x2 = x.streams
    p = x0.softmax(dim)
    first = (p * x1).sum(dim, keepdim=True)
    half_spread = 0.5 * (x1 - first).square()
    second = (p * (half_spread if x2 is None else half_spread + x2)).sum(dim, keepdim=True)
    y = Jet((x0.logsumexp(dim, keepdim=True), first, second))
    return y if keepdim else y.squeeze(dim)


@rule("log_softmax")
def log_softmax(func: Any, x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    x = x.to(dtype or x.dtype)
    return x - x.logsumexp(dim, keepdim=True)


@rule("scaled_dot_product_attention")
def attention(
    func: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout_p > 0 or enable_gqa:
        return NotImplemented
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = _matrix_product(query, key.contiguous().mT, scale)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -torch.inf).to(scores.dtype)
    if attn_mask is not None:
        scores = scores + attn_mask
    return _matrix_product(scores.softmax(-1), value)


def _matrix_product(x: Tensor, y: Tensor, scale: float = 1.0) -> Tensor:
    if not (isinstance(x, Jet) and isinstance(y, Jet)) or x.shape[:-2] != y.shape[:-2]:
        return (x @ y) * scale
    device = x.device.type
    halved = device != "meta" and torch.is_autocast_enabled(device) and x.dtype != torch.float64
    dtype = torch.get_autocast_dtype(device) if halved else x.dtype
    # Copied at most once here, or each of the six products would make and keep its own copies.
    stacks = (each(lambda s: s.to(dtype).reshape(-1, *s.shape[-2:]), z.streams) for z in (x, y))
    product = _MatrixProduct.apply(scale, *chain(*stacks))
    return Jet(each(lambda s: s.view(*x.shape[:-1], -1), product))


class _MatrixProduct(torch.autograd.Function):
    """scale·x·y for stacks of matrices. The products add themselves up as they are made."""

    @staticmethod
    def forward(ctx: Any, scale: float, *xy: Any) -> Series:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*xy)
        ctx.scale = scale
        return series.matrix_multiply(xy[:3], xy[3:], scale)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Any) -> Series:
        xy, g = each(lambda s: s.mT, ctx.saved_tensors), grads[::-1]
        dx = series.matrix_multiply(g, xy[3:], ctx.scale)
        dy = series.matrix_multiply(xy[:3], g, ctx.scale)
        pairs = zip((*dx[::-1], *dy[::-1]), ctx.needs_input_grad[1:], strict=True)
        return None, *(gradient if needed else None for gradient, needed in pairs)


class _Softmax(torch.autograd.Function):
    """p = softmax(x) along rows, saving only p, which the product that follows keeps anyway."""

    @staticmethod
    def forward(ctx: Any, *x: Any) -> Series:
        ctx.run = current_runner()
        p = ctx.run(_softmax, whole(x))
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*p)
        return p

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Any) -> Series:
        p = ctx.saved_tensors
        if series.is_value_only(grads):
            return each(lambda grad: _jacobian_times(grad, p[0]), grads)
        return series.gradients(ctx, ctx.run(_softmax_backward, p, grads[::-1]))


def _softmax(x: Series) -> Series:
    x0, x1, x2 = widened(x)
    p = x0.softmax(1)
    centred = x1 - (p * x1).sum(1, keepdim=True)
    first = p * centred
    second = _jacobian_times(centred.square_().mul_(0.5).add_(x2), p)
    return as_type((p, first, second), x[0].dtype)


def _softmax_backward(p: Series, g: Series) -> Series:
    """∂x = p·g − p·Σ(p·g)."""
    pg = multiply(widened(p), g)
    minus_sum = each(lambda stream: -stream.sum(1, keepdim=True), pg)
    return as_type(multiply(p, minus_sum, into=pg), p[0].dtype)


def _jacobian_times(a: Tensor, p: Tensor) -> Tensor:
    """p·(a − ⟨a⟩), where ⟨·⟩ is the mean under p."""
    return torch._softmax_backward_data(a, p, 1, p.dtype)
