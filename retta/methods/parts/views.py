"""Random views of images, and the base of the methods that make them from pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
import torchvision.transforms.v2.functional as TF
from numpy.random import Generator
from torch import Tensor
from torchvision.transforms import InterpolationMode

from retta.errors import require
from retta.learner.learner import Learner
from retta.methods.method import Method


@dataclass(frozen=True)
class Augmenting(Method):
    """A method that makes views from the pixels, and so needs its input's normalisation."""

    learner: Learner
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)

    @property
    def needs_images(self) -> bool:
        return True

    def check_inputs(self, inputs: Tensor) -> None:
        super().check_inputs(inputs)
        if self.needs_images:
            require(
                inputs.shape[1] == 1 or len(self.mean) in (1, inputs.shape[1]),
                f"{type(self).__name__} changes the colours of RGB or grey images, and these have "
                f"{inputs.shape[1]} channels. Use a method that makes no views, such as Tent.",
            )

    def augmented(self, inputs: Tensor, change: Callable[..., Tensor]) -> Tensor:
        """Call `change(pixels, generator=...)` on the inputs in [0, 1], and normalise its views."""
        mean, std = (inputs.new_tensor(values).view(-1, 1, 1) for values in (self.mean, self.std))
        if inputs.shape[-3] == 1:  # grey
            mean, std = mean.mean(), std.mean()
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
    """Change a batch's colour and geometry by one draw. `degrade` adds blur and noise."""
    require_colours(pixels)
    rng, size, views = on_host(generator), list(pixels.shape[2:]), pixels.nan_to_num().clamp(0, 1)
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


def require_colours(pixels: Tensor) -> None:
    require(
        pixels.shape[-3] in (1, 3),
        f"These views are made for RGB or grey images, not for {pixels.shape[-3]} channels. "
        "Give the method an `augment` of your own.",
    )


def strong_jitter(pixels: Tensor, generator: torch.Generator) -> Tensor:
    """Make CoTTA's and RoTTA's views."""
    return jitter(pixels, generator, padding="edge", degrade=True)


def uniform(like: Tensor, generator: torch.Generator) -> Tensor:
    """Draw a number in [0, 1) for each of its values."""
    return like.new_empty(like.shape).uniform_(generator=generator)


def shuffle_patches(images: Tensor, generator: torch.Generator, grid: int = 4) -> Tensor:
    """Cut each image into grid × grid patches and put them back in an order of its own."""
    require(
        images.ndim == 4 and min(images.shape[2:]) >= grid,
        f"Shuffling patches needs images of at least {grid} × {grid} pixels. For other inputs use "
        "a method, or a base, that shuffles none, such as sar.",
    )
    count, channels, *size = images.shape
    height, width = (side // grid for side in size)
    tiled = _resized(images, [grid * height, grid * width])
    patches = tiled.reshape(count, channels, grid, height, grid, width).permute(0, 2, 4, 1, 3, 5)
    order = torch.rand(count, grid * grid, generator=generator, device=images.device).argsort(1)
    image = torch.arange(count, device=images.device)[:, None]
    shuffled = patches[image, order // grid, order % grid].unflatten(1, (grid, grid))
    return _resized(shuffled.permute(0, 3, 1, 4, 2, 5).reshape(tiled.shape), size)


@torch.no_grad()
def plpd(
    learner: Learner, inputs: Tensor, logits: Tensor, destroy: Callable[..., Tensor]
) -> Tensor:
    """Return the fall in each predicted class's probability when the input is destroyed."""
    destroyed = destroy(inputs, learner.generator("destroy"))
    p, predicted = logits.softmax(1).max(1, keepdim=True)
    return (p - learner.predict(destroyed).softmax(1).gather(1, predicted)).squeeze(1)


def _resized(images: Tensor, size: list[int]) -> Tensor:
    if list(images.shape[2:]) == size:
        return images
    return F.interpolate(images, size, mode="bilinear", antialias=True)


def on_host(generator: torch.Generator) -> Generator:
    """Seed a generator for the draws that steer Python code from one on any device."""
    seed = torch.randint(2**62, (), generator=generator, device=generator.device)
    return np.random.default_rng(int(seed))
