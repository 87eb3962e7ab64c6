"""Softmax, logsumexp and attention."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from retta.score import series
from retta.score.jet import Jet, rule
from retta.score.series import Series, each, multiply


@rule("softmax")
def softmax(func: Any, x: Jet, dim: int, dtype: torch.dtype | None = None) -> Jet:
    return Jet(_Softmax.apply(dim, *each(lambda s: s.to(dtype or s.dtype), x.streams)))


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
    # Contiguous once, or each of the six products below would make and keep its own copies.
    query = (query * (query.shape[-1] ** -0.5 if scale is None else scale)).contiguous()
    scores = query @ key.contiguous().mT
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -torch.inf).to(scores.dtype)
    if attn_mask is not None:
        scores = scores + attn_mask
    return scores.softmax(-1) @ value.contiguous()


class _Softmax(torch.autograd.Function):
    """p = softmax(x), saving only p, which the product that follows it keeps anyway."""

    @staticmethod
    def forward(ctx: Any, dim: int, *x: Any) -> Series:
        p = x[0].softmax(dim)

        def jacobian_times(a: Tensor) -> Tensor:  # p·(a − ⟨a⟩), where ⟨·⟩ is the mean under p
            return torch._softmax_backward_data(a, p, dim, p.dtype)

        x1 = x[1].to(p.dtype)
        centred = x1 - (p * x1).sum(dim, keepdim=True)
        first = p * centred
        spread = centred.square_().mul_(0.5)
        second = jacobian_times(spread if x[2] is None else spread.add_(x[2]))
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(p, first, second)
        ctx.dim = dim
        return p, first, second

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Any) -> Series:
        """∂x = p·g − p·Σ(p·g)."""
        p = ctx.saved_tensors
        pg = multiply(p, grads[::-1])
        minus_sum = each(lambda s: -s.sum(ctx.dim, keepdim=True), pg)
        return None, *series.gradients(ctx, multiply(p, minus_sum, into=pg))
