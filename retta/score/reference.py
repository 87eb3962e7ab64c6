"""Score matching the slow, obvious way: the oracle for tests and the baseline for benchmarks.

Nested autograd is right only once the fused norms and attention are spelt out in primitives.
No arithmetic here is shared with the jets.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from retta.learner.losses import logits_of
from retta.score.overrides import body_of


def derivatives(
    model: Callable[[Tensor], Any], x: Tensor, v: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the score s, and φ′ and φ″ summed over the batch, with their graphs.

    φ′ is per input, since the loss squares it.
    """
    x = x.detach().requires_grad_()
    with Primitives():
        phi = logits_of(model(x)).logsumexp(1)
    # s is linear in the weights of the batch's sum; its slope in them separates the inputs
    # even when batch statistics tie them together.
    weights = torch.ones_like(phi, requires_grad=True)
    (s,) = torch.autograd.grad(phi, x, weights, create_graph=True)
    first, hessian_v = torch.autograd.grad(s, (weights, x), v, create_graph=True)
    return s, first, (hessian_v * v).sum()


def score_matching(model: Callable[[Tensor], Any], x: Tensor, v: Tensor) -> Tensor:
    """Return the batch's mean of φ″ + ½φ′²."""
    _, first, second = derivatives(model, x, v)
    return (second + 0.5 * first.square().sum()) / len(x)


class Primitives(TorchFunctionMode):
    """Within this mode, norms and attention are computed from elementary operations."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.multi_head_attention_forward:  # it calls the fused attention inside
            with self:
                return body_of(func)(*args, **(kwargs or {}))
        return _REPLACEMENTS.get(func, func)(*args, **(kwargs or {}))


def _standardised(x: Tensor, dims: tuple[int, ...], eps: float) -> Tensor:
    centred = x - x.mean(dims, keepdim=True)
    return centred * (centred.square().mean(dims, keepdim=True) + eps).rsqrt()


def _scaled(y: Tensor, weight: Any, bias: Any, trailing: int = 0) -> Tensor:
    spread = (..., *[None] * trailing)
    y = y if weight is None else y * weight[spread]
    return y if bias is None else y + bias[spread]


def _batch_norm(
    x: Tensor,
    mean: Any,
    var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if training:
        y = _standardised(x, (0, *range(2, x.ndim)), eps)
    else:
        y = _scaled(x, (var + eps).rsqrt(), -mean * (var + eps).rsqrt(), x.ndim - 2)
    return _scaled(y, weight, bias, x.ndim - 2)


def _group_norm(
    x: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    y = _standardised(x.reshape(len(x), groups, -1), (2,), eps).reshape(x.shape)
    return _scaled(y, weight, bias, x.ndim - 2)


def _layer_norm(
    x: Tensor, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    return _scaled(_standardised(x, tuple(range(-len(shape), 0)), eps), weight, bias)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    scores = (query * (scale or query.shape[-1] ** -0.5)) @ key.mT
    if is_causal:
        attn_mask = torch.ones_like(scores, dtype=torch.bool).tril()
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = scores.masked_fill(~attn_mask, -torch.inf)
    elif attn_mask is not None:
        scores = scores + attn_mask
    return scores.softmax(-1) @ value


_REPLACEMENTS: dict[Any, Callable[..., Tensor]] = {
    F.batch_norm: _batch_norm,
    F.group_norm: _group_norm,
    F.layer_norm: _layer_norm,
    F.scaled_dot_product_attention: _attention,
    F.hardsigmoid: lambda x, inplace=False: F.relu6(x + 3) / 6,
}
