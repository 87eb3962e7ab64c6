"""How samples become a model's input: `encode` in a loader's worker, `prepare` on the device."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from retta.errors import require, require_choice

SETTINGS = ("size", "resize", "interpolation", "mean", "std", "channels")  # of model.input
_LUMA = (0.299, 0.587, 0.114)  # as in Pillow's and torchvision's conversions to grey


@dataclass(frozen=True)
class ImageInput:
    """The images that a model takes; by default those of ImageNet's usual models.

    A publisher's `transform` does all the resizing and cutting. The other fields describe it, and
    take over once the user changes it. `resize` equals `size` if it leaves a fitting image alone.
    """

    size: int = 224
    resize: int = 256
    interpolation: str = "bilinear"
    mean: Sequence[float] = (0.485, 0.456, 0.406)  # in the model's order of channels
    std: Sequence[float] = (0.229, 0.224, 0.225)
    crop_mode: str = "center"
    channels: int = 3  # 1 for a model of grey images
    bgr: bool = False
    transform: Callable[[Image.Image], Image.Image] | None = None
    recipe: str | None = None  # what decides the transform, where the fields above do not

    def __post_init__(self) -> None:
        for name in ("mean", "std"):
            values = np.atleast_1d(getattr(self, name))
            require(
                values.dtype.kind in "if" and values.shape in ((1,), (3,)),
                f"model.input.{name} must be one number or three, not {getattr(self, name)!r}.",
            )
            object.__setattr__(self, name, np.broadcast_to(values, 3).astype(float).tolist())
        require(min(self.std) > 0, "model.input.std must be positive.")
        require_choice("number of channels", self.channels, (1, 3))

    def amended(self, **given: Any) -> Self:
        """Apply the user's settings. A new size is not cut, unless `resize` is given too."""
        if given.keys().isdisjoint(("size", "resize", "interpolation")):
            return replace(self, **given)
        resize = given.get("size", max(self.resize, self.size))
        return replace(self, transform=None, recipe=None, **{"resize": resize, **given})

    def settings(self) -> dict[str, Any]:
        """Return what a record says of it. The rare fields are left out at their defaults."""
        mean, std = self.scales()
        usual = {name: getattr(self, name) for name in ("size", "resize", "interpolation")}
        rare = {name: getattr(self, name) for name in ("crop_mode", "channels", "bgr", "recipe")}
        changed = {name: v for name, v in rare.items() if v != getattr(ImageInput, name)}
        return usual | {"mean": mean, "std": std} | changed

    def scales(self) -> tuple[list[float], list[float]]:
        """Return the mean and the deviation of each of the model's channels."""
        if self.channels == 3:
            return list(self.mean), list(self.std)
        return [round(sum(self.mean) / 3, 12)], [round(sum(self.std) / 3, 12)]

    def cut(self) -> tuple[Any, ...]:
        """Return the arguments of the `Crop` that brings an image to this size."""
        fill = tuple(round(255 * level) for level in self.mean)
        return self.size, self.resize, self.interpolation, self.crop_mode, fill, self.transform

    @staticmethod
    def encode(images: Sequence[Any]) -> Tensor:
        """Stack them as bytes, which travel to the device at a quarter the size of floats."""
        return torch.from_numpy(np.stack([np.asarray(image) for image in images]))

    def example(self) -> Tensor:
        shape, seeded = (2, self.size, self.size, 3), torch.Generator().manual_seed(0)
        noise = torch.randint(256, shape, generator=seeded, dtype=torch.uint8)
        if self.transform is None:
            return noise
        return self.encode([self.transform(Image.fromarray(each)) for each in noise.numpy()])


@dataclass(frozen=True, eq=False)
class TensorInput:
    """Tensors that the network takes as they come. `mean` and `std` say how they were made."""

    pair: Tensor  # a batch of two of them
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None

    def settings(self) -> dict[str, Any]:
        return {"shape": list(self.pair.shape[1:]), "mean": self.mean, "std": self.std}

    @staticmethod
    def encode(tensors: Sequence[Tensor]) -> Tensor:
        return torch.stack(list(tensors))

    def example(self) -> Tensor:
        return self.pair


class Normalise(nn.Module):
    """Turns RGB bytes, channels last, into a model's input. With a single mean that is grey."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float], bgr: bool = False) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))
        self.bgr = bgr
        self.layout = torch.channels_last

    def forward(self, images: Tensor) -> Tensor:
        if len(self.mean) == 1:
            shares = (share * images[..., i, None] for i, share in enumerate(_LUMA))
            images = torch.stack(list(shares)).sum(0).round()
        elif self.bgr:
            images = images.flip(-1)
        scaled = images.permute(0, 3, 1, 2).contiguous(memory_format=self.layout) / 255
        return scaled.sub_(self.mean).div_(self.std)


def inputs_to_try(
    network: nn.Module, stated: ImageInput | None, given: Mapping[str, Any], side: int | None
) -> list[ImageInput]:
    """List the likely inputs in order. `given` is by the user, and `side` is that of the data."""
    candidates = [stated or ImageInput()]
    if stated is None and side and side < ImageInput.size and "size" not in given:
        candidates.insert(0, ImageInput(side, side))
    if stated is None and given.keys().isdisjoint(("mean", "std")) and _normalising_layer(network):
        candidates = [replace(images, mean=[0], std=[1]) for images in candidates]
    return [each.amended(**{"channels": n, **given}) for each in candidates for n in (3, 1)]


def assumed_input(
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
