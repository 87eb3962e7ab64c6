"""Blurs."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from retta.data.corruptions.filters import Array, gaussian, streak, to_bytes, zoom


def defocus_blur(x: Array, rng: Generator, radius: float, softness: float) -> Array:
    reach = max(8, math.ceil(radius))
    offsets = np.arange(-reach, reach + 1)
    disk = (offsets[:, None] ** 2 + offsets**2 <= radius**2).astype(float)
    side = 3 if radius <= 8 else 5
    return cv2.filter2D(x, -1, cv2.GaussianBlur(disk / disk.sum(), (side, side), softness))


def glass_blur(x: Array, rng: Generator, sigma: float, reach: int, passes: int) -> Array:
    """Let each pixel in turn copy a neighbour. The original means to swap, but only copies."""
    size = len(x)
    inner = np.arange(size - reach, reach, -1)
    targets = np.tile((inner[:, None] * size + inner).ravel(), passes)
    down, across = rng.integers(-reach, reach, (2, len(targets)))
    origin = list(range(size * size))
    for target, source in zip(
        targets.tolist(), (targets + down * size + across).tolist(), strict=True
    ):
        origin[target] = origin[source]
    pixels = to_bytes(gaussian(x, sigma)).reshape(-1, 3)[origin]
    return gaussian(pixels.reshape(x.shape) / 255, sigma)


def motion_blur(x: Array, rng: Generator, radius: int, sigma: float) -> Array:
    return streak(x, radius, sigma, rng.uniform(-45, 45))


def zoom_blur(x: Array, rng: Generator, step: float, count: int) -> Array:
    return sum((zoom(x, 1 + i * step) for i in range(count)), x) / (count + 1)


def gaussian_blur(x: Array, rng: Generator, sigma: float) -> Array:
    return gaussian(x, sigma)
