"""Image operations that several corruptions share."""

import math

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Array = NDArray[np.float64]


def to_bytes(x: Array) -> NDArray[np.uint8]:
    """Cut off the fraction, as the original generator does."""
    return (np.clip(x, 0, 1) * 255).astype(np.uint8)


def gaussian(x: Array, sigma: float, cut: float = 4, border: int = cv2.BORDER_REPLICATE) -> Array:
    side = 2 * int(cut * sigma + 0.5) + 1
    return cv2.GaussianBlur(x, (side, side), sigma, borderType=border)


def zoom(x: Array, factor: float) -> Array:
    """Enlarge the centre bilinearly, corner to corner, and trim it to the old size."""
    size = len(x)
    crop = math.ceil(size / factor)
    enlarged = round(crop * factor)
    step = (crop - 1) / (enlarged - 1)
    start = (size - crop) // 2 + step * ((enlarged - size) // 2)
    source = np.array([[step, 0, start], [0, step, start]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(
        x.astype(np.float32), source, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE
    )


def streak(x: Array, radius: int, sigma: float, degrees: float) -> Array:
    """Blur to one side, with weights that fall off as a Gaussian."""
    taps = np.arange(2 * radius + 1)
    weights = np.exp(-(taps**2) / (2 * sigma**2))
    rows, columns = (
        np.rint(taps * part(math.radians(degrees))).astype(int) for part in (math.sin, math.cos)
    )
    top, left = -rows.min(), -columns.min()
    kernel = np.zeros((np.ptp(rows) + 1, np.ptp(columns) + 1))
    np.add.at(kernel, (rows + top, columns + left), weights / weights.sum())
    return cv2.filter2D(x, -1, kernel, anchor=(left, top), borderType=cv2.BORDER_REPLICATE)


def plasma(rng: Generator, side: int, decay: float) -> Array:
    """Return a wrapping diamond-square height map in [0, 1], refined level by level."""
    heights, wobble = np.zeros((1, 1)), 100.0
    while len(heights) < side:
        noise = rng.uniform(-(wobble**2), wobble**2, (3, *heights.shape))
        down, across = heights + np.roll(heights, -1, 0), heights + np.roll(heights, -1, 1)
        centres = (down + np.roll(down, -1, 1)) / 4 + noise[0]
        finer = np.empty((2 * len(heights),) * 2)
        finer[::2, ::2], finer[1::2, 1::2] = heights, centres
        finer[::2, 1::2] = (across + centres + np.roll(centres, 1, 0)) / 4 + noise[1]
        finer[1::2, ::2] = (down + centres + np.roll(centres, 1, 1)) / 4 + noise[2]
        heights, wobble = finer, wobble / decay
    return (heights - heights.min()) / np.ptp(heights)
