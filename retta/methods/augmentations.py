"""Random views of images: AugMix for MEMO, and the jitter of CoTTA and ROID."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torchvision.transforms.v2.functional as TF
from numpy.random import Generator
from PIL import Image, ImageOps
from torch import Tensor
from torchvision.transforms import InterpolationMode

from retta.learner import Learner
from retta.methods.method import Method

_BILINEAR = Image.Resampling.BILINEAR
_GREY = (128, 128, 128)


@dataclass(frozen=True)
class Augmenting(Method):
    """A method that makes views from the pixels, and so needs its input's normalisation."""

    learner: Learner
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)

    @property
    def needs_images(self) -> bool:
        return True

    def augmented(self, inputs: Tensor, change: Callable[..., Tensor]) -> Tensor:
        mean, std = (inputs.new_tensor(values).view(-1, 1, 1) for values in (self.mean, self.std))
        return (change(inputs * std + mean, generator=self.learner.generator("views")) - mean) / std


_COLOUR_CHANGES: list[tuple[Callable[[Tensor, float], Tensor], float, float]] = [
    (TF.adjust_brightness, 0.6, 1.4),
    (TF.adjust_contrast, 0.7, 1.3),
    (TF.adjust_saturation, 0.5, 1.5),
    (TF.adjust_hue, -0.06, 0.06),
    (lambda pixels, gamma: TF.adjust_gamma(pixels.clamp(1e-8, 1), gamma), 0.7, 1.3),
]


def jitter(
    pixels: Tensor, generator: torch.Generator, padding: str = "reflect", degrade: bool = False
) -> Tensor:
    """One draw of colour and geometry for a batch in [0, 1]; `degrade` adds blur and noise."""
    rng, size, views = _on_host(generator), list(pixels.shape[2:]), pixels.nan_to_num().clamp(0, 1)
    for choice in rng.permutation(len(_COLOUR_CHANGES)):
        change, low, high = _COLOUR_CHANGES[choice]
        views = change(views, rng.uniform(low, high))
    views = TF.pad(views, [side // 2 for side in size[::-1]], padding_mode=padding)
    shift = [round(rng.uniform(-1, 1) * side / 16) for side in views.shape[:1:-1]]
    angle, scale = rng.uniform(-15, 15), rng.uniform(0.9, 1.1)
    views = TF.affine(views, angle, shift, scale, [0, 0], InterpolationMode.BILINEAR)
    if degrade:
        views = TF.gaussian_blur(views, [5, 5], [rng.uniform(0.001, 0.5)])
    views = TF.center_crop(views, size)
    views = views.flip(3) if rng.random() < 0.5 else views
    if degrade:
        views = views + views.new_empty(views.shape).normal_(0, 0.005, generator=generator)
    return views.clamp(0, 1).where(pixels.isfinite(), torch.nan)


def _on_host(generator: torch.Generator) -> Generator:
    seed = torch.randint(2**62, (), generator=generator, device=generator.device)
    return np.random.default_rng(int(seed))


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
    rng = _on_host(generator)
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
