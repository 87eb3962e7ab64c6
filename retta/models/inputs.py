"""How samples become a model's input: `encode` in a loader's worker, `prepare` on the device."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from retta.errors import require, require_choice

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LUMA = (0.299, 0.587, 0.114)  # as in Pillow's and torchvision's conversions to grey


@dataclass(frozen=True)
class ImageInput:
    size: int = 224
    resize: int = 256
    interpolation: str = "bilinear"
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD
    channels: int = field(default=3, kw_only=True)  # 1 for a model of grey images
    crop_mode = "center"  # no field, since fields go into records, folder names and cache keys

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

    def scales(self) -> tuple[list[float], list[float]]:
        """The mean and the deviation of each of the model's channels."""
        if self.channels == 3:
            return list(self.mean), list(self.std)
        return [round(sum(self.mean) / 3, 12)], [round(sum(self.std) / 3, 12)]

    def cut(self) -> tuple[int, int, str, str, tuple[int, ...]]:
        """The arguments of the `Crop` that brings an image to this size."""
        fill = tuple(round(255 * level) for level in self.mean)
        return self.size, self.resize, self.interpolation, self.crop_mode, fill

    @staticmethod
    def encode(images: Sequence[Any]) -> Tensor:
        """Bytes, a quarter the size of floats, are what travels to the device."""
        return torch.from_numpy(np.stack([np.asarray(image) for image in images]))

    def example(self) -> Tensor:
        seeded = torch.Generator().manual_seed(0)
        return torch.randint(256, (2, self.size, self.size, 3), generator=seeded, dtype=torch.uint8)


@dataclass(frozen=True)
class FittedInput(ImageInput):
    """For a model that takes the whole image, by timm's "squash" or "border"."""

    crop_mode: str = "squash"


@dataclass(frozen=True, eq=False)
class TensorInput:
    """Tensors that the network takes as they come. `mean` and `std` say how they were made."""

    pair: Tensor  # a batch of two of them
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None

    @staticmethod
    def encode(tensors: Sequence[Tensor]) -> Tensor:
        return torch.stack(list(tensors))

    def example(self) -> Tensor:
        return self.pair


class Normalise(nn.Module):
    """From bytes, channels last, to a model's input. With a single mean that is grey."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))
        self.layout = torch.channels_last

    def forward(self, images: Tensor) -> Tensor:
        if len(self.mean) == 1:
            shares = (share * images[..., i, None] for i, share in enumerate(_LUMA))
            images = torch.stack(list(shares)).sum(0).round()
        scaled = images.permute(0, 3, 1, 2).contiguous(memory_format=self.layout) / 255
        return scaled.sub_(self.mean).div_(self.std)
