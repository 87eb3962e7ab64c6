"""Working out the images that a model takes, where neither it nor its user has said."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from retta.models.inputs import IMAGENET_MEAN, IMAGENET_STD, ImageInput

_SCALE_NAMES = (("mean", "std"), ("mu", "sigma"))


def inputs_to_try(
    network: nn.Module, own: ImageInput | None, given: Mapping[str, Any], side: int | None
) -> Iterator[ImageInput]:
    """The likeliest first. `own` is the model's statement, and `side` that of the data's images."""
    usual = own or ImageInput()
    if own is None and not given.keys() & {"mean", "std"} and _normalising_layer(network):
        usual = replace(usual, mean=[0], std=[1])
    sizes: list[dict[str, Any]] = [{}]
    if "size" in given:
        sizes = [{"resize": given["size"]}]
    elif own is None and side and side < usual.size:
        sizes.insert(0, {"size": side, "resize": side})
    for size in sizes:
        for channels in (3, 1):
            yield replace(usual, **{"channels": channels, **size, **given})


def input_assumptions(
    network: nn.Module,
    images: ImageInput,
    own: ImageInput | None,
    given: Mapping[str, Any],
    side: int | None,
) -> Iterator[str]:
    """For a model that states no input, or whose weights are not those that it states one for."""
    lacks = "A checkpoint is not searched for its" if own else "The model states no"
    whose = "the architecture's" if own else "ImageNet's"
    if "size" not in given:
        is_enlarged = side is not None and side < images.size
        if own is None and side == images.size:
            choice = f"the data's own {side} pixels"
        elif own is None and is_enlarged:
            choice = f"{whose} {images.size} pixels, as it fails on the data's own size"
        else:
            choice = f"{whose} {images.size} pixels"
        enlarged = f" Images of {side} pixels are enlarged to that." * is_enlarged
        yield f"{lacks} input size, so it gets {choice}.{enlarged} model.input.size sets another."
    if (side or 0) > images.size and not given.keys() >= {"resize", "interpolation"}:
        yield (
            f"Images are resized to {images.resize} pixels ({images.interpolation}), and the model "
            f"gets the central {images.size}. model.input.resize and .interpolation change that."
        )
    mean, std = images.scales()
    if missing := [key for key in ("mean", "std") if key not in given]:
        keys = " and ".join(f"model.input.{key}" for key in missing)
        scales = {"mean": mean, "std": std}
        choice = " and ".join(f"{key} {_short(scales[key])}" for key in missing)
        if own is None and len(missing) == 2 and (layer := _normalising_layer(network)):
            yield (
                f"The model seems to normalise its input itself, by {layer}, so it gets pixels "
                f"from 0 to 1. If it does not, set {keys}."
            )
        else:
            yield f"{lacks} normalisation, so it gets {whose} {choice}. To change that, set {keys}."


def stated(normalization: str, input: Mapping[str, Any] | None) -> dict[str, Any]:
    """The fields of an `ImageInput` that the user's settings fix."""
    scales = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD} if normalization == "imagenet" else {}
    return scales | {key: value for key, value in (input or {}).items() if value is not None}


def _normalising_layer(network: nn.Module) -> str | None:
    """Some models note their training's mean as a list, and do not apply it. Those do not count."""
    for name, module in network.named_modules():
        kinds = (Tensor, list, tuple) if "normali" in type(module).__name__.lower() else Tensor
        for keys in _SCALE_NAMES:
            found = (getattr(module, key, None) for key in keys)
            scales = [torch.as_tensor(each) for each in found if isinstance(each, kinds)]
            if len(scales) == 2 and scales[1].numel() in (1, 3) and (scales[1] != 1).any():
                return " and ".join(f"{name}.{key}".removeprefix(".") for key in keys)
    return None


def _short(values: list[float]) -> str:
    return f"[{','.join(f'{value:.4g}' for value in values)}]"
