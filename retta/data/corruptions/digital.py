"""Digital artefacts and changes of colour."""

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from retta.data.corruptions.filters import Array, gaussian
from retta.data.images import through_jpeg


def contrast(x: Array, rng: Generator, factor: float) -> Array:
    mean = x.mean((0, 1))
    return mean + factor * (x - mean)


def elastic_transform(x: Array, rng: Generator, reach: float, sigma: float, jolt: float) -> Array:
    size = len(x)
    corners = size // 2 + size // 3 * np.array([[1, 1], [1, -1], [-1, -1]], np.float32)
    moved = corners + rng.uniform(-jolt, jolt, (3, 2)).astype(np.float32)
    warp = cv2.getAffineTransform(corners, moved)
    x = cv2.warpAffine(x.astype(np.float32), warp, (size, size), borderMode=cv2.BORDER_REFLECT_101)
    shifts = reach * gaussian(rng.uniform(-1, 1, (size, size, 2)), sigma, 3, cv2.BORDER_REFLECT)
    sources = (np.dstack(np.meshgrid(range(size), range(size))) + shifts).astype(np.float32)
    return cv2.remap(x, sources, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def pixelate(x: Array, rng: Generator, factor: float) -> Array:
    small = _as_image(x).resize((max(1, int(len(x) * factor)),) * 2, Image.Resampling.BOX)
    return np.asarray(small.resize((len(x),) * 2, Image.Resampling.BOX)) / 255


def jpeg_compression(x: Array, rng: Generator, quality: int) -> Array:
    return np.asarray(through_jpeg(_as_image(x), quality)) / 255


def saturate(x: Array, rng: Generator, factor: float, increase: float) -> Array:
    """Change S in HSV, keeping hue and value. Grey has hue 0, so it turns red."""
    value, chroma = x.max(2, keepdims=True), np.ptp(x, 2, keepdims=True)
    red = np.broadcast_to([0.0, 1.0, 1.0], x.shape).copy()
    fall = np.divide(value - x, chroma, out=red, where=chroma > 0)
    saturation = np.divide(chroma, value, out=np.zeros_like(value), where=value > 0)
    return value * (1 - fall * np.minimum(factor * saturation + increase, 1))


def _as_image(x: Array) -> Image.Image:
    return Image.fromarray(np.rint(x * 255).astype(np.uint8))
