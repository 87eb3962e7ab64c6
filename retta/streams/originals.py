"""Images from before they were cut to a model's size, for methods that make their own crops."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from retta.data.images import Crop
from retta.data.samples import InputSpec

# In sides of the model's input. A crop of 8% of an image this large still has pixels to spare.
_LONGEST_SHORT_SIDE = 4


@dataclass(frozen=True)
class _Uncut(Crop):
    def __call__(self, image: Image.Image) -> Image.Image:
        scale = _LONGEST_SHORT_SIDE * self.size / min(image.size)
        size = round(scale * image.width), round(scale * image.height)
        return image if scale >= 1 else image.resize(size, Image.Resampling.BILINEAR)


def uncut(needs: InputSpec) -> InputSpec:
    """Return the same needs, with images that are shrunk if large but never cut."""
    return replace(needs, crop=_Uncut(**vars(needs.images())))


def packed(images: Sequence[Image.Image]) -> tuple[Tensor, list[tuple[int, int]]]:
    """Return the images' bytes and sizes. A tensor for each would use up a worker's open files."""
    pixels = np.concatenate([np.asarray(image).ravel() for image in images])
    return torch.from_numpy(pixels), [image.size for image in images]


def unpacked(pixels: Tensor, sizes: Sequence[tuple[int, int]]) -> Iterator[Tensor]:
    """Yield each image as an encoded batch of one."""
    parts = pixels.split([3 * width * height for width, height in sizes])
    for part, (width, height) in zip(parts, sizes, strict=True):
        yield part.view(1, height, width, 3)
