"""Dense layers, convolutions and max pooling."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from retta.score import series
from retta.score.jet import Jet, jets_in, rule
from retta.score.series import Series


@rule("linear", "conv1d", "conv2d", "conv3d")
def affine_layer(
    func: Any, x: Any, weight: Tensor, bias: Tensor | None = None, *args: Any, **kwargs: Any
) -> Any:
    if jets_in((weight, bias)):
        return NotImplemented
    frozen = not weight.requires_grad and (bias is None or not bias.requires_grad)
    if func is torch.conv2d and frozen and len(args) == 4 and not isinstance(args[1], str):
        geometry = [(n, n) if isinstance(n, int) else n for n in args[:3]]
        return Jet(_FrozenConvolution.apply(weight, bias, geometry, args[3], *x.streams))
    if func is F.linear and frozen and weight.ndim == 2:
        return Jet(_FrozenLinear.apply(weight, bias, *x.streams))
    return Jet(_affine(func, x.streams, weight, bias, *args, **kwargs))


def _affine(
    func: Any, x: Series, weight: Tensor, bias: Tensor | None, *args: Any, **kwargs: Any
) -> Series:
    """Apply the layer to each stream. Only the value takes the bias."""
    rest = series.each(lambda stream: func(stream, weight, None, *args, **kwargs), x[1:])
    return func(x[0], weight, bias, *args, **kwargs), *rest


class _FrozenLinear(torch.autograd.Function):
    """A dense layer as one node of the graph, where torch would make four for each stream."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor | None, *x: Any) -> Series:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(weight)
        return _constant_as_before(ctx, _affine(F.linear, x, weight, bias))

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Series:
        weight = ctx.saved_tensors
        return None, None, *series.each(lambda g: g @ series.as_type(weight, g.dtype)[0], grads)


def _constant_as_before(ctx: Any, y: Series) -> Series:
    """Mark as constant the streams that needed no gradient before a frozen layer."""
    pairs = zip(y, ctx.needs_input_grad[-3:], strict=True)
    ctx.mark_non_differentiable(*[s for s, needed in pairs if s is not None and not needed])
    return y


class _FrozenConvolution(torch.autograd.Function):
    """A convolution that does not keep its input, which only a weight's gradient would need."""

    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, bias: Tensor | None, geometry: Any, groups: int, *x: Any
    ) -> Series:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(weight)
        ctx.shape, ctx.options = x[0].shape, (*geometry, False, (0, 0), groups)
        return _constant_as_before(ctx, _affine(torch.conv2d, x, weight, bias, *geometry, groups))

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Series:
        like = next((grad for grad in grads if grad is not None), None)
        if like is None:
            return (None,) * 7
        (weight,) = series.as_type(ctx.saved_tensors, like.dtype)
        unread = torch.empty(
            ctx.shape, dtype=like.dtype, device=like.device, memory_format=layout_of(like)
        )

        def of_input(grad: Tensor) -> Tensor:
            backward, wanted = torch.ops.aten.convolution_backward.default, (True, False, False)
            return backward(grad, unread, weight, None, *ctx.options, wanted)[0]

        return None, None, None, None, *series.each(of_input, grads)


@rule("max_pool2d")
def max_pool(func: Any, x: Jet, *args: Any, **kwargs: Any) -> Any:
    if x.ndim != 4:
        return NotImplemented
    value, where = torch._C._nn.max_pool2d_with_indices(x.streams[0].detach(), *args, **kwargs)
    where = where.flatten(2).mT  # gathering with channels last keeps that layout cheap

    def at_maxima(stream: Tensor) -> Tensor:
        picked = _Gather.apply(stream.flatten(2).mT, where).mT.unflatten(2, value.shape[2:])
        return picked.contiguous(memory_format=layout_of(value))

    return Jet(series.each(at_maxima, x.streams))


class _Gather(torch.autograd.Function):
    """A gather that keeps only its input's shape, where torch's keeps the input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, where: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(where)
        ctx.shape, ctx.strides = x.shape, torch.empty_like(x, device="meta").stride()
        return x.gather(1, where)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, None]:
        if grad is not None:
            zeros = grad.new_empty_strided(ctx.shape, ctx.strides).zero_()
            grad = zeros.scatter_add_(1, ctx.saved_tensors[0], grad)
        return grad, None


def layout_of(images: Tensor) -> torch.memory_format:
    channels_last = images.ndim == 4 and images.stride(1) == 1
    return torch.channels_last if channels_last else torch.contiguous_format
