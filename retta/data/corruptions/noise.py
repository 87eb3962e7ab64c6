"""Noise, drawn independently for each channel value."""

import numpy as np
from numpy.random import Generator

from retta.data.corruptions.filters import Array


def gaussian_noise(x: Array, rng: Generator, sigma: float) -> Array:
    return x + rng.normal(0, sigma, x.shape)


def shot_noise(x: Array, rng: Generator, photons: float) -> Array:
    return rng.poisson(x * photons) / photons


def impulse_noise(x: Array, rng: Generator, probability: float) -> Array:
    draw = rng.random(x.shape)
    return np.where(draw < probability, draw < probability / 2, x)


def speckle_noise(x: Array, rng: Generator, sigma: float) -> Array:
    return x * (1 + rng.normal(0, sigma, x.shape))
