"""Weather."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from retta.data.corruptions.filters import Array, gaussian, streak, to_bytes, zoom

_LUMA = np.array([0.299, 0.587, 0.114])
_WATER, _MUD = np.array([175, 238, 238]) / 255, np.array([63, 42, 20]) / 255


def snow(
    x: Array,
    rng: Generator,
    mean: float,
    deviation: float,
    flake_size: float,
    threshold: float,
    radius: int,
    sigma: float,
    clearness: float,
) -> Array:
    flakes = zoom(rng.normal(mean, deviation, x.shape[:2]), flake_size)
    flakes = to_bytes(flakes * (flakes >= threshold)) / 255
    flakes = streak(flakes, radius, sigma, rng.uniform(-135, -45))[..., None]
    whitened = np.maximum(x, 1.5 * (x @ _LUMA)[..., None] + 0.5)
    return clearness * x + (1 - clearness) * whitened + flakes + flakes[::-1, ::-1]


def frost(x: Array, rng: Generator, image: float, ice: float, scale: float = 1) -> Array:
    """The original overlays photographs of unknown licence. These textures are generated."""
    texture = _frost_texture(int(rng.integers(5)), max(round(640 * scale), 2 * len(x)))
    top, left = rng.integers(len(texture) - len(x), size=2)
    return image * x + ice * texture[top : top + len(x), left : left + len(x)]


def fog(x: Array, rng: Generator, density: float, decay: float) -> Array:
    size = len(x)
    cloud = _plasma(rng, 1 << (size - 1).bit_length(), decay)[:size, :size, None]
    return (x + density * cloud) * x.max() / (x.max() + density)


def brightness(x: Array, rng: Generator, increase: float) -> Array:
    """Raise V in HSV, which scales the three channels alike; black turns grey."""
    value = x.max(2, keepdims=True)
    colour = np.divide(x, value, out=np.ones_like(x), where=value > 0)
    return colour * np.minimum(value + increase, 1)


def spatter(
    x: Array,
    rng: Generator,
    mean: float,
    deviation: float,
    sigma: float,
    threshold: float,
    amount: float,
    is_mud: bool,
) -> Array:
    liquid = gaussian(rng.normal(mean, deviation, x.shape[:2]), sigma)
    liquid[liquid < threshold] = 0
    if is_mud:
        cover = gaussian((liquid > threshold).astype(float), amount)[..., None]
        cover[cover < 0.8] = 0
        return x * (1 - cover) + _MUD * cover
    drops = to_bytes(liquid)
    depth = np.minimum(cv2.distanceTransform(255 - cv2.Canny(drops, 50, 150), cv2.DIST_L2, 5), 20)
    relief = cv2.equalizeHist(cv2.blur(depth, (3, 3)).astype(np.uint8))
    relief = cv2.filter2D(relief, -1, np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]]))
    shine = drops * cv2.blur(relief, (3, 3)).astype(float)
    return x + _WATER * (amount * shine / max(shine.max(), 1))[..., None]


def _plasma(rng: Generator, side: int, decay: float) -> Array:
    """A wrapping diamond-square height map in [0, 1], doubled in resolution level by level."""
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


@cache
def _frost_texture(number: int, side: int) -> Array:
    """Feathered needles of ice on a cloudy, bluish pane."""
    rng = np.random.default_rng(number)
    needles = np.zeros((640, 640), np.uint8)
    for start, angle, length, shade in zip(
        rng.uniform(0, 640, (500, 2)) @ [1, 1j],
        rng.uniform(0, 2 * np.pi, 500),
        rng.uniform(20, 90, 500),
        rng.uniform(90, 255, 500),
        strict=True,
    ):
        stem = length * np.exp(1j * angle)
        lines = [(start, stem)] + [
            (start + along * stem, 0.3 * (1 - along) * stem * np.exp(turn))
            for along in np.linspace(0.1, 0.9, 8)
            for turn in (1j, -1j)
        ]
        for root, reach in lines:
            ends = [(round(z.real), round(z.imag)) for z in (root, root + reach)]
            cv2.line(needles, *ends, shade, 1, cv2.LINE_AA)
    pane = 0.33 + 0.45 * _plasma(rng, 1024, 1.4)[:640, :640] + 0.4 * gaussian(needles / 255, 0.7)
    return cv2.resize(np.clip(pane, 0, 1)[..., None] * [0.88, 0.96, 1.0], (side, side))
