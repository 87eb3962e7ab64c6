"""Softmax, logsumexp and attention."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from retta.score import series
from retta.score.fusion import Runner, current_runner, eagerly
from retta.score.jet import Jet, jets_in, rule
from retta.score.series import Series, as_type, each, matrix_multiply, multiply, whole, widened


@rule("softmax")
def softmax(func: Any, x: Jet, dim: int, dtype: torch.dtype | None = None) -> Jet:
    last = each(lambda s: s.to(dtype or x.dtype).movedim(dim, -1), x.streams)
    return Jet(each(lambda s: s.movedim(-1, dim), _Softmax.apply(*last)))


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
    if is_causal:
        lengths = query.shape[-2], key.shape[-2]
        attn_mask = torch.ones(lengths, dtype=torch.bool, device=query.device).tril()
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -torch.inf).to(query.dtype)
    jets = jets_in((query, key, value))
    are_alike = len(jets) == 3 and len({jet.streams[0].shape[:-2] for jet in jets}) == 1
    is_constant = attn_mask is None or not (isinstance(attn_mask, Jet) or attn_mask.requires_grad)
    if are_alike and is_constant:
        return Jet(_Attention.apply(scale, attn_mask, *chain(*(jet.streams for jet in jets))))
    scores = (query @ key.mT) * scale
    return (scores if attn_mask is None else scores + attn_mask).softmax(-1) @ value


class _Attention(torch.autograd.Function):
    """y = p·v with p = softmax(scale·q·kᵀ + mask). The products add themselves up as they go."""

    @staticmethod
    def forward(ctx: Any, scale: float, mask: Tensor | None, *qkv: Any) -> Series:
        ctx.run, ctx.scale, ctx.stack = current_runner(), scale, qkv[0].shape[:-2]
        # Copied at most once here, or each of the six products would make and keep its own copies.
        qkv = _stacked(as_type(qkv, _dtype_of_products(qkv[0])))
        q, k, v = qkv[:3], qkv[3:6], qkv[6:]
        scores = series.row_products(q, k, scale)
        if mask is not None:
            scores[0].unflatten(0, ctx.stack or (1,)).add_(mask)
        p = _by_rows(ctx.run, _softmax, scores)
        del scores
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*qkv, *p)
        return _unstacked(matrix_multiply(p, v, 1), ctx.stack)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Any) -> Series:
        if all(grad is None for grad in grads):
            return (None,) * 11
        saved, g = ctx.saved_tensors, _stacked(grads[::-1])
        q, k, v, p = saved[:3], saved[3:6], saved[6:9], saved[9:]
        dp = series.row_products(g, v, 1)
        if series.is_value_only(grads):
            ds: Series = None, None, _jacobian_times(dp[2], p[0])
        else:
            ds = _by_rows(ctx.run, _softmax_backward, p, dp)
        del dp
        dq = matrix_multiply(ds, k, ctx.scale)
        dk = matrix_multiply(_transposed(ds), q, ctx.scale)
        dv = matrix_multiply(_transposed(p), g, 1)
        return None, None, *series.gradients(ctx, _unstacked((*dv, *dk, *dq), ctx.stack))


def _dtype_of_products(x: Tensor) -> torch.dtype:
    """Return the type that autocast would use. It does not reach products made in place."""
    device = x.device.type
    halved = device != "meta" and torch.is_autocast_enabled(device) and x.dtype != torch.float64
    return torch.get_autocast_dtype(device) if halved else x.dtype


def _stacked(x: Series) -> Any:
    return each(lambda stream: stream.reshape(-1, *stream.shape[-2:]), x)


def _unstacked(x: Series, stack: torch.Size) -> Series:
    return each(lambda stream: stream.view(*stack, *stream.shape[1:]), x)


def _transposed(x: Series) -> Series:
    return each(lambda stream: stream.mT, x)


def _by_rows(run: Runner, function: Callable[..., Series], *operands: Series) -> Series:
    """Run the function. A compiled one gets matrices, so that one kernel serves every shape."""
    if run is eagerly:
        return function(*operands)
    shape = operands[0][0].shape
    rows = [each(lambda stream: stream.reshape(-1, shape[-1]), x) for x in operands]
    return each(lambda stream: stream.view(shape), run(function, *rows))


class _Softmax(torch.autograd.Function):
    """p = softmax(x) along rows, saving only p, which the product that follows keeps anyway."""

    @staticmethod
    def forward(ctx: Any, *x: Any) -> Series:
        ctx.run = current_runner()
        p = _by_rows(ctx.run, _softmax, whole(x))
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*p)
        return p

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Any) -> Series:
        p = ctx.saved_tensors
        if series.is_value_only(grads):
            return each(lambda grad: _jacobian_times(grad, p[0]), grads)
        return series.gradients(ctx, _by_rows(ctx.run, _softmax_backward, p, grads[::-1]))


def _softmax(x: Series) -> Series:
    x0, x1, x2 = widened(x)
    p = x0.softmax(-1)
    centred = x1 - (p * x1).sum(-1, keepdim=True)
    first = p * centred
    second = _jacobian_times(centred.square_().mul_(0.5).add_(x2), p)
    return as_type((p, first, second), x[0].dtype)


def _softmax_backward(p: Series, g: Series) -> Series:
    """Return ∂x = p·g − p·Σ(p·g)."""
    pg = multiply(widened(p), g)
    minus_sum = each(lambda stream: -stream.sum(-1, keepdim=True), pg)
    return as_type(multiply(p, minus_sum, into=pg), p[0].dtype)


def _jacobian_times(a: Tensor, p: Tensor) -> Tensor:
    """Return p·(a − ⟨a⟩), where ⟨·⟩ is the mean under p."""
    return torch._softmax_backward_data(a, p, -1, p.dtype)
