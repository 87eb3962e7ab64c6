"""Finding a model's norm layers and choosing the statistics they use."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
from torch.utils.hooks import RemovableHandle

_TORCHS_NORMS = (_NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
# Their own norm layers have no common base, and transformers has a class for each model.
_LIBRARIES = ("timm", "torchvision", "transformers", "open_clip")
_NAME_OF_A_NORM = re.compile(r"Norm(?![a-z])|GRN$")
_GROUP_NORM_CRASHES = torch.__version__ < "2.14"

# Prepares a BatchNorm layer, which is in evaluation mode, for the input it is about to get.
# A buffer that it assigns serves for that pass alone; one that it changes in place stays changed.
# A tensor that it returns takes the place of that input.
Statistics = Callable[[_BatchNorm, Tensor], Tensor | None]


def is_norm(layer: nn.Module) -> bool:
    """Tell whether this is a norm layer of torch, timm, torchvision, transformers or open_clip."""
    if isinstance(layer, _TORCHS_NORMS):
        return True
    return _has_only_own_weights(layer) and any(map(_NAME_OF_A_NORM.search, _library_names(layer)))


def has_library_norms(model: nn.Module) -> bool:
    """Tell whether any of the model's norm layers is not derived from one of torch's."""
    return any(is_norm(layer) and not isinstance(layer, _TORCHS_NORMS) for layer in model.modules())


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]


def norms_left_out(model: nn.Module, acted_on: Iterable[nn.Module | Tensor]) -> list[str]:
    """Name the norm layers that are not among these layers, and have none of these parameters.

    A class of the user's own counts if it is named like a norm layer, though nothing adapts it.
    """
    reached = set(acted_on)
    return [
        name
        for name, layer in model.named_modules()
        if (is_norm(layer) or _is_named_like_a_norm(layer))
        and reached.isdisjoint([layer, *layer.parameters(recurse=False)])
    ]


def top_layers(network: nn.Module) -> list[str]:
    """Name the last quarter of the network's stages or blocks, and all that follows them.

    That is `layer4` of a ResNet, and blocks 9 to 11 and the final norm of a ViT-B.
    """

    def norms_in(*modules: nn.Module) -> int:
        return sum(map(is_norm, {part for module in modules for part in module.modules()}))

    parts: list[tuple[str, nn.Module]] = []
    for name, child in network.named_children():
        earlier = [part for _, part in parts]
        if norms_in(*earlier, child) > norms_in(*earlier):  # a trunk may have a second name
            parts.append((name, child))
    for position, (name, child) in enumerate(parts):
        if norms_in(child) >= 0.8 * norms_in(network):  # the trunk is in here
            inner = [f"{name}.{layer}" for layer in top_layers(child)]
            return inner + [later for later, _ in parts[position + 1 :]]
    return [name for name, _ in parts[len(parts) - len(parts) // 4 :]]


def thaw(model: nn.Module) -> None:
    """Replace each frozen BatchNorm by a real one with the same weights and statistics."""
    frozen = (m for m in model.modules() if any("FrozenBatchNorm" in n for n in _library_names(m)))
    thawed = {layer: _ThawedBatchNorm(layer) for layer in frozen}
    for path, layer in list(model.named_modules(remove_duplicate=False)):
        if layer in thawed:
            parent, _, name = path.rpartition(".")
            setattr(model.get_submodule(parent), name, thawed[layer])


class _ThawedBatchNorm(nn.BatchNorm2d):
    """Its state has the frozen layer's keys, so that saved weights fit the original model."""

    def __init__(self, frozen: Any) -> None:
        super().__init__(len(frozen.weight), getattr(frozen, "eps", 1e-5))  # DETR's has no `eps`
        self.weight, self.bias = nn.Parameter(frozen.weight), nn.Parameter(frozen.bias)
        self.running_mean, self.running_var = frozen.running_mean, frozen.running_var
        self.num_batches_tracked = None
        self.drop = getattr(frozen, "drop", nn.Identity())  # timm's includes these two steps
        self.act = getattr(frozen, "act", nn.Identity())
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.drop(super().forward(x)))


def _library_names(layer: nn.Module) -> list[str]:
    """List the names of those of its classes that come from one of the libraries."""
    kinds = type(layer).__mro__
    return [kind.__name__ for kind in kinds if kind.__module__.partition(".")[0] in _LIBRARIES]


def _is_named_like_a_norm(layer: nn.Module) -> bool:
    return _has_only_own_weights(layer) and bool(_NAME_OF_A_NORM.search(type(layer).__name__))


def _has_only_own_weights(layer: nn.Module) -> bool:
    """Tell a layer from a block, such as timm's `ConvNorm`, whose weights are its children's."""
    tensors = [*layer.parameters(recurse=False), *layer.buffers(recurse=False)]
    return bool(tensors) and not any(list(child.parameters()) for child in layer.children())


def suited_layout(model: nn.Module, device: torch.device) -> torch.memory_format:
    """Choose channels last, unless CUDA's GroupNorm would copy every input back from it."""
    copies = device.type == "cuda" and any(isinstance(m, nn.GroupNorm) for m in model.modules())
    return torch.contiguous_format if copies else torch.channels_last


def from_batch(layer: _BatchNorm, x: Tensor) -> None:
    """Use the batch's statistics, unless it has one value per channel and so no variance."""
    vars(layer)["training"] = x.numel() > x.shape[1]  # a module's own setattr is slow


def stored(layer: _BatchNorm, x: Tensor) -> None:
    """Use the statistics from training."""


def blended(prior_strength: float) -> Statistics:
    """Average the batch's statistics with the stored ones, which count as that many batches."""

    def blend(layer: _BatchNorm, x: Tensor) -> None:
        mean, var = layer.running_mean, layer.running_var
        if mean is not None and var is not None and x.numel() > x.shape[1]:
            batch_var, batch_mean = torch.var_mean(x.detach().to(mean), (0, *range(2, x.ndim)))
            layer.running_mean = mean.lerp(batch_mean, 1 / (prior_strength + 1))
            layer.running_var = var.lerp(batch_var, 1 / (prior_strength + 1))

    return blend


def guard_group_norms(modules: Iterable[nn.Module]) -> list[RemovableHandle]:
    """Keep GroupNorm's backward pass from crashing, on the versions of torch where it does."""
    layers = (m for m in modules if _GROUP_NORM_CRASHES and isinstance(m, nn.GroupNorm))
    return [layer.register_forward_pre_hook(_safe_layout) for layer in layers]


def _safe_layout(layer: nn.Module, args: tuple[Tensor]) -> Tensor:
    """Copy a constant, channels-last CPU input, which crashes GroupNorm before torch 2.14."""
    (x,) = args
    meets_that_kernel = type(x) is Tensor and x.is_cpu and torch.is_grad_enabled()  # no jet does
    return x.contiguous() if meets_that_kernel and not x.requires_grad else x


def _modules_of(model: nn.Module) -> list[nn.Module]:
    """List the modules. `model.modules()` spends most of its time on names that nobody reads."""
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
    hooks += guard_group_norms(modules)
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
