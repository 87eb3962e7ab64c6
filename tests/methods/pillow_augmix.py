"""AugMix one view at a time with Pillow: the oracle for the batched version."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image, ImageOps
from torch import Tensor

from retta.methods.parts.views import on_host

_BILINEAR = Image.Resampling.BILINEAR
_GREY = (128, 128, 128)


def _affine(image: Image.Image, *matrix: float) -> Image.Image:
    return image.transform(image.size, Image.Transform.AFFINE, matrix, _BILINEAR, fillcolor=_GREY)


# Each takes an image and a signed level whose size is between 0.1 and 1.
_OPERATIONS: list[Callable[[Image.Image, float], Image.Image]] = [
    lambda image, level: ImageOps.autocontrast(image),
    lambda image, level: ImageOps.equalize(image),
    lambda image, level: ImageOps.posterize(image, 4),
    lambda image, level: ImageOps.solarize(image, 256 - int(25.6 * abs(level))),
    lambda image, level: image.rotate(int(3 * level), _BILINEAR, fillcolor=_GREY),
    lambda image, level: _affine(image, 1, 0.03 * level, 0, 0, 1, 0),
    lambda image, level: _affine(image, 1, 0, 0, 0.03 * level, 1, 0),
    lambda image, level: _affine(image, 1, 0, int(image.width * level / 30), 0, 1, 0),
    lambda image, level: _affine(image, 1, 0, 0, 0, 1, int(image.height * level / 30)),
]


def augmix(pixels: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Views of an RGB image in [0, 1]: a random crop, mixed with three augmented copies of it."""
    rng = on_host(generator)
    as_bytes = (pixels.nan_to_num().clamp(0, 1) * 255).round().byte()
    image = Image.fromarray(as_bytes.permute(1, 2, 0).cpu().numpy())
    views = np.stack([_view(image, rng) for _ in range(count)])
    scaled = torch.from_numpy(views).to(pixels).permute(0, 3, 1, 2).contiguous() / 255
    return scaled.where(pixels.isfinite().all(), torch.nan)  # bytes would hide a broken image


def _view(image: Image.Image, rng: Generator) -> np.ndarray:
    crop = image.resize(image.size, _BILINEAR, _random_box(image, rng))
    crop = ImageOps.mirror(crop) if rng.random() < 0.5 else crop
    plain_share = rng.random()
    view = plain_share * np.asarray(crop, np.float32)
    for weight in rng.dirichlet([1, 1, 1]).tolist():
        chain = crop
        for choice in rng.integers(len(_OPERATIONS), size=rng.integers(1, 4)):
            chain = _OPERATIONS[choice](chain, rng.uniform(0.1, 1) * (1, -1)[rng.integers(2)])
        view += (1 - plain_share) * weight * np.asarray(chain, np.float32)
    return view


def _random_box(image: Image.Image, rng: Generator) -> tuple[int, int, int, int]:
    """8 to 100% of the area, with an aspect from 3/4 to 4/3."""
    for _ in range(10):
        area, aspect = (
            rng.uniform(0.08, 1) * image.width * image.height,
            (4 / 3) ** rng.uniform(-1, 1),
        )
        width, height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < width <= image.width and 0 < height <= image.height:
            left, top = rng.integers([image.width - width + 1, image.height - height + 1]).tolist()
            return left, top, left + width, top + height
    return 0, 0, *image.size
