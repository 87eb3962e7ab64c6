"""Working out the images that a model takes, where neither it nor its user has said."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from retta.models.inputs import ImageInput


def inputs_to_try(
    network: nn.Module, stated: ImageInput | None, given: Mapping[str, Any], side: int | None
) -> list[ImageInput]:
    """List them, the likeliest first. `given` is by the user, and `side` is that of the data."""
    candidates = [stated or ImageInput()]
    if stated is None and side and side < ImageInput.size and "size" not in given:
        candidates.insert(0, ImageInput(side, side))
    if stated is None and given.keys().isdisjoint(("mean", "std")) and _normalising_layer(network):
        candidates = [replace(images, mean=[0], std=[1]) for images in candidates]
    return [each.amended(**{"channels": n, **given}) for each in candidates for n in (3, 1)]


def input_assumptions(
    network: nn.Module, images: ImageInput, is_stated: bool, given: Mapping[str, Any], side: int
) -> Iterator[str]:
    """Say what was chosen for weights that come without an input, and how to change it."""
    lacks = "The checkpoint states no" if is_stated else "The model states no"
    whose = "the architecture's" if is_stated else "ImageNet's"
    if "size" not in given:
        origin = "the data's own" if not is_stated and side == images.size else whose
        choice = f"{origin} {images.size} pixels."
        if 0 < side < images.size:
            choice += f" Images of {side} pixels are enlarged to that."
        yield f"{lacks} input size, so it gets {choice} model.input.size sets another."
    if side > images.size and not (images.transform or given.keys() >= {"resize", "interpolation"}):
        yield (
            f"Images are resized to {images.resize} pixels ({images.interpolation}), and the model "
            f"gets the central {images.size}. model.input.resize and .interpolation change that."
        )
    scales = dict(zip(("mean", "std"), images.scales(), strict=True))
    missing = [key for key in scales if key not in given]
    keys = " and ".join(f"model.input.{key}" for key in missing)
    if not is_stated and len(missing) == 2 and (layer := _normalising_layer(network)):
        yield (
            f"The model seems to normalise its input itself, by {layer}, so it gets pixels "
            f"from 0 to 1. If it does not, set {keys}."
        )
    elif missing:
        choice = " and ".join(f"{k} [{','.join(f'{v:.4g}' for v in scales[k])}]" for k in missing)
        yield f"{lacks} normalisation, so it gets {whose} {choice}. To change that, set {keys}."


def _normalising_layer(network: nn.Module) -> str | None:
    """Name the mean and deviation that the model applies. A list on any other layer is a note."""
    for name, module in network.named_modules():
        kinds = (Tensor, list, tuple) if "normali" in type(module).__name__.lower() else Tensor
        for keys in (("mean", "std"), ("mu", "sigma")):
            found = (getattr(module, key, None) for key in keys)
            scales = [torch.as_tensor(each) for each in found if isinstance(each, kinds)]
            if len(scales) == 2 and scales[1].numel() in (1, 3) and (scales[1] != 1).any():
                return " and ".join(f"{name}.{key}".removeprefix(".") for key in keys)
    return None
