"""Finding a model's norm layers and choosing the statistics they use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

NORM_LAYERS = (_NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
_GROUP_NORM_CRASHES = torch.__version__ < "2.14"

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
    vars(layer)["training"] = x.numel() > x.shape[1]  # a module's own setattr is slow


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


def _modules_of(model: nn.Module) -> list[nn.Module]:
    """As `model.modules()`, which spends most of its time on names that nobody reads."""
    found, seen = [model], {None, model}
    for module in found:
        for child in module._modules.values():
            if child not in seen:
                seen.add(child)
                found.append(child)  # type: ignore[arg-type]
    return found


@contextmanager
def evaluating(model: nn.Module, statistics: Statistics) -> Iterator[None]:
    """Run the model without dropout and on these statistics, then leave it as it was."""
    modules = _modules_of(model)
    training = [module for module in modules if module.training]
    layers = [module for module in modules if isinstance(module, _BatchNorm)]
    before = [(layer, dict(layer._buffers), layer.track_running_stats) for layer in layers]

    def prepare(layer: Any, args: tuple[Tensor, ...]) -> Tensor | None:
        return statistics(layer, args[0])

    hooks = [layer.register_forward_pre_hook(prepare) for layer in layers]
    if _GROUP_NORM_CRASHES:
        group_norms = (module for module in modules if isinstance(module, nn.GroupNorm))
        hooks += [layer.register_forward_pre_hook(_safe_layout) for layer in group_norms]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
        for layer, buffers, tracks in before:
            layer._buffers.update(buffers)
            vars(layer).update(training=False, track_running_stats=tracks)
        for module in training:
            module.training = True
