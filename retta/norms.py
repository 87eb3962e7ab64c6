"""Finding a model's norm layers and choosing the statistics they use."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

NORM_LAYERS = (_NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)

# Prepares a BatchNorm layer, which is in evaluation mode, for the input it is about to get.
# A buffer that it assigns serves for that pass alone; one that it changes in place stays changed.
# A tensor that it returns takes the place of that input.
Statistics = Callable[[_BatchNorm, Tensor], Tensor | None]


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]


def suited_layout(model: nn.Module, device: torch.device) -> torch.memory_format:
    """Channels last is faster, but CUDA's GroupNorm would copy every input back from it."""
    copies = device.type == "cuda" and any(isinstance(m, nn.GroupNorm) for m in model.modules())
    return torch.contiguous_format if copies else torch.channels_last


def from_batch(layer: _BatchNorm, x: Tensor) -> None:
    """The batch's own statistics, unless it has one value per channel and so no variance."""
    layer.training = x.numel() > x.shape[1]


def stored(layer: _BatchNorm, x: Tensor) -> None:
    """The statistics from training."""


def blended(prior_strength: float) -> Statistics:
    """The stored statistics, counted as that many batches, averaged with this batch's."""

    def blend(layer: _BatchNorm, x: Tensor) -> None:
        mean, var = layer.running_mean, layer.running_var
        if mean is not None and var is not None and x.numel() > x.shape[1]:
            batch_var, batch_mean = torch.var_mean(x.detach().to(mean), (0, *range(2, x.ndim)))
            layer.running_mean = mean.lerp(batch_mean, 1 / (prior_strength + 1))
            layer.running_var = var.lerp(batch_var, 1 / (prior_strength + 1))

    return blend


def _safe_layout(layer: nn.Module, args: tuple[Tensor]) -> Tensor:
    """Before torch 2.14, GroupNorm's backward crashes on a constant, channels-last CPU input."""
    (x,) = args
    meets_that_kernel = type(x) is Tensor and x.is_cpu and torch.is_grad_enabled()  # no jet does
    return x.contiguous() if meets_that_kernel and not x.requires_grad else x


@contextmanager
def evaluating(model: nn.Module, statistics: Statistics) -> Iterator[None]:
    """Run the model without dropout and on these statistics, then leave it as it was."""
    training = [module for module in model.modules() if module.training]
    with ExitStack() as undo:
        for module in training:
            module.training = False
        for layer in batch_norms(model):
            hook = layer.register_forward_pre_hook(lambda layer, args: statistics(layer, args[0]))
            undo.callback(hook.remove)
            undo.callback(layer._buffers.update, dict(layer._buffers))
            undo.callback(setattr, layer, "track_running_stats", layer.track_running_stats)
        if torch.__version__ < "2.14":
            for module in model.modules():
                if isinstance(module, nn.GroupNorm):
                    undo.enter_context(module.register_forward_pre_hook(_safe_layout))
        try:
            yield
        finally:
            for layer in batch_norms(model):
                layer.training = False
            for module in training:
                module.training = True
