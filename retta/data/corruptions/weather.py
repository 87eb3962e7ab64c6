"""Weather."""

import cv2
import numpy as np
from numpy.random import Generator

from retta.data.corruptions.filters import Array, gaussian, plasma, streak, to_bytes, zoom
from retta.data.corruptions.panes import fitted_pane, plain_pane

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


def frost(x: Array, rng: Generator, image: float, ice: float, is_small: bool = False) -> Array:
    """Overlay a frosted pane. Small images get the plain ones of the bundled results."""
    make, side = (plain_pane, 128) if is_small else (fitted_pane, 512)
    pane = make(int(rng.integers(5)), max(side, 2 * len(x)))
    top, left = rng.integers(len(pane) - len(x), size=2)
    return image * x + ice * pane[top : top + len(x), left : left + len(x)]


def fog(x: Array, rng: Generator, density: float, decay: float) -> Array:
    size = len(x)
    cloud = plasma(rng, 1 << (size - 1).bit_length(), decay)[:size, :size, None]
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
