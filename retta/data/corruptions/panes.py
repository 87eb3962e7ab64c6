"""Frosted panes of glass, in place of the original's photographs, whose licence is unknown."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from retta.data.corruptions.filters import Array, gaussian, plasma

_SIDE = 640

# Measured on the five photographs that ImageNet-C draws from, two of which are one. In grey
# levels: the mean colour, and the deviation at wavelengths up to 4, 8, ... 256 pixels and beyond.
_PHOTOGRAPHS = (
    ((78, 149, 166), (6.7, 5.8, 3.8, 3.1, 3.8, 4.7, 5.4, 12.5)),
    ((201, 205, 214), (7.0, 7.5, 7.1, 6.5, 5.1, 4.2, 4.0, 15.0)),
    ((201, 205, 214), (7.0, 7.5, 7.1, 6.5, 5.1, 4.2, 4.0, 15.0)),
    ((138, 153, 165), (12.0, 11.9, 9.6, 7.8, 5.4, 3.8, 3.5, 18.5)),
    ((112, 123, 135), (14.8, 14.2, 14.2, 13.9, 13.6, 10.0, 7.0, 26.6)),
)


@cache
def fitted_pane(number: int, side: int) -> Array:
    """Draw crowded needles of ice, with a photograph's colour and its contrast in each octave."""
    colour, deviations = _PHOTOGRAPHS[number]
    needles = _needles(np.random.default_rng(number), 1500)[64:-64, 64:-64]  # the rim has fewer
    # Needles that stand out singly fool a classifier more often than the photographs do.
    spectrum = np.fft.fft2(sum(np.rot90(needles, turns) for turns in range(4)), norm="forward")
    spectrum[0, 0] = 0
    frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(len(needles))] * 2))
    octaves = np.digitize(frequencies, 0.5 ** np.arange(2, len(deviations) + 1))
    gains = deviations / np.sqrt(np.bincount(octaves.ravel(), np.abs(spectrum).ravel() ** 2))
    ice = np.fft.ifft2(spectrum * gains[octaves], norm="forward").real
    return cv2.resize(np.clip((ice[..., None] + colour) / 255, 0, 1), (side, side))


@cache
def plain_pane(number: int, side: int) -> Array:
    """Draw scattered needles of ice on a cloudy, bluish pane."""
    rng = np.random.default_rng(number)
    needles = gaussian(_needles(rng, 500), 0.7)
    pane = 0.33 + 0.45 * plasma(rng, 1024, 1.4)[:_SIDE, :_SIDE] + 0.4 * needles
    return cv2.resize(np.clip(pane, 0, 1)[..., None] * [0.88, 0.96, 1.0], (side, side))


def _needles(rng: Generator, count: int) -> Array:
    """Draw feathered needles on black."""
    needles = np.zeros((_SIDE, _SIDE), np.uint8)
    for start, angle, length, shade in zip(
        rng.uniform(0, _SIDE, (count, 2)) @ [1, 1j],
        rng.uniform(0, 2 * np.pi, count),
        rng.uniform(20, 90, count),
        rng.uniform(90, 255, count),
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
    return needles / 255
