"""Hendrycks et al., AugMix, ICLR 2020, with the operations and strengths that MEMO uses.

The host draws what is to be done, and the image's device does it to all views at once. The
operations work on bytes and round as Pillow's do, since the paper's code is written with those.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from numpy.typing import ArrayLike
from torch import Tensor

from retta.methods.parts.views import on_host, require_colours

# Takes a batch of bytes and, if it has settings, one row of them per image.
Operation = Callable[..., Tensor]

_CHAINS, _DEPTH = 3, 3
_GREY = 128
_FRACTION_BITS = 22  # of Pillow's resampling weights


def augmix(pixels: Tensor, count: int, generator: torch.Generator, fill: int = _GREY) -> Tensor:
    """Make views of an RGB image in [0, 1]: random crops, each mixed with three changed copies.

    A batch of `count` images is taken for the crops. `fill` is the level of uncovered borders.
    """
    require_colours(pixels)
    rng, (height, width), device = on_host(generator), pixels.shape[-2:], pixels.device
    boxes, shares = [], []
    # For each depth and operation, the chains that take it and their settings.
    stages: list[dict[Operation, dict[int, Sequence[float]]]]
    stages = [defaultdict(dict) for _ in range(_DEPTH)]
    for view in range(count):
        boxes.append((*random_box(width, height, rng), rng.random() < 0.5))
        plain_share = rng.random()
        shares.append([plain_share, *(1 - plain_share) * rng.dirichlet([1] * _CHAINS)])
        for chain in range(view, _CHAINS * count, count):
            choices = rng.integers(len(_OPERATIONS), size=rng.integers(1, _DEPTH + 1))
            for stage, choice in zip(stages, choices, strict=False):
                operation, settings = _OPERATIONS[choice]
                level = rng.uniform(0.1, 1) * (1, -1)[rng.integers(2)]
                stage[operation][chain] = settings(level, width, height)

    levels = (pixels.nan_to_num().clamp(0, 1) * 255).round().byte()
    crops = levels if pixels.ndim == 4 else _crop(levels, boxes)
    chains = crops.repeat(_CHAINS, 1, 1, 1)
    for stage in stages:
        for operation, members in stage.items():
            rows, table = _send(list(members), device), np.array(list(members.values()))
            given: list[object] = [_send(table, device)] if table.size else []
            if operation is _warp:
                given.append(fill)
            chains.index_copy_(0, rows, operation(chains.index_select(0, rows), *given))

    plain, *weights = _send(np.array(shares, np.float32).T[..., None, None, None], device)
    views = plain * crops
    for weight, copies in zip(weights, chains.split(count), strict=True):
        views += weight * copies
    scaled = views.to(pixels.dtype) / 255
    return scaled.where(pixels.isfinite().all(), torch.nan)  # bytes would hide a broken image


def _send(values: ArrayLike, device: torch.device) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values)).to(device, non_blocking=True)


def random_box(width: int, height: int, rng: Generator) -> tuple[int, int, int, int]:
    """Draw a left, top, width and height: 8 to 100% of the area, at an aspect from 3/4 to 4/3."""
    for _ in range(10):
        area, aspect = rng.uniform(0.08, 1) * width * height, (4 / 3) ** rng.uniform(-1, 1)
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < across <= width and 0 < down <= height:
            left, top = rng.integers([width - across + 1, height - down + 1]).tolist()
            return left, top, across, down
    return 0, 0, width, height


def _crop(image: Tensor, boxes: Sequence[tuple[int, int, int, int, bool]]) -> Tensor:
    """Stretch each box to the image's size, and mirror it if it says so."""
    left, top, across, down, mirrored = np.array(boxes).T[..., None]
    height, width = image.shape[1:]
    columns = left + (np.arange(width) + 0.5) * across / width - 0.5
    rows = top + (np.arange(height) + 0.5) * down / height - 0.5
    columns = np.where(mirrored, columns[:, ::-1], columns)
    stretched = _interpolate(image.expand(len(boxes), -1, -1, -1), 3, columns[:, None, None, :])
    return _interpolate(stretched, 2, rows[:, None, :, None])


def _interpolate(images: Tensor, dim: int, places: np.ndarray) -> Tensor:
    """Interpolate linearly along one axis, in fixed point, to the nearest byte."""
    one, before = 1 << _FRACTION_BITS, np.floor(places).astype(np.int64)
    share = np.rint((places - before) * one).astype(np.int32)
    taps = _send(np.clip([before, before + 1], 0, images.shape[dim] - 1), images.device)
    first, second = (images.gather(dim, tap.expand(images.shape)) for tap in taps)
    weights = _send([one - share, share], images.device)
    total = (weights[0] * first).addcmul_(weights[1], second)
    return total.add_(one // 2).bitwise_right_shift_(_FRACTION_BITS).byte()


def _autocontrast(images: Tensor) -> Tensor:
    """Stretch each channel to the full range."""
    channels = images.flatten(2)
    low, high = (end.double() for end in channels.aminmax(dim=2, keepdim=True))
    levels = torch.arange(256, device=images.device)
    # Truncation shows the last bit, and `255 / x` would multiply by a rounded reciprocal.
    scale = torch.full_like(low, 255) / (high - low)
    table = (levels * scale - low * scale).clamp(0, 255).where(high > low, levels)
    return table.byte().gather(2, channels.long()).view_as(images)


def _equalize(images: Tensor) -> Tensor:
    """Flatten each channel's histogram."""
    channels = images.flatten(2).long()
    counts = channels.new_zeros(*channels.shape[:2], 256)
    counts.scatter_add_(2, channels, channels.new_ones(()).expand_as(channels))
    darker = counts.cumsum(2) - counts
    step = darker.gather(2, channels.amax(2, keepdim=True)) // 255
    table = ((darker + step // 2) // step.clamp(min=1)).clamp(max=255)
    table = table.where(step > 0, torch.arange(256, device=images.device))
    return table.byte().gather(2, channels).view_as(images)


def _posterize(images: Tensor) -> Tensor:
    return images & 0b11110000


def _solarize(images: Tensor, brightest_kept: Tensor) -> Tensor:
    return images.where(images <= brightest_kept.byte().view(-1, 1, 1, 1), ~images)


def _warp(images: Tensor, matrices: Tensor, fill: int = _GREY) -> Tensor:
    """Resample bilinearly, and truncate. Each matrix says where to look, from -1 to 1."""
    grid = F.affine_grid(matrices.view(-1, 2, 3), list(images.shape), align_corners=False)
    values = F.grid_sample(images.double(), grid, padding_mode="border", align_corners=False)
    outside = grid.abs_() > 1
    warped = values.add_(1e-9).byte()  # a whole number may come out a rounding error too low
    return warped.masked_fill_((outside[..., 0] | outside[..., 1]).unsqueeze(1), fill)


def _rotation(level: float, width: int, height: int) -> Sequence[float]:
    angle = math.radians(int(3 * level))
    cos, sin = math.cos(angle), math.sin(angle)
    return cos, -sin * height / width, 0, sin * width / height, cos, 0


# Settings follow from a signed level, whose size is between 0.1 and 1, the width and the height.
_OPERATIONS: list[tuple[Operation, Callable[[float, int, int], Sequence[float]]]] = [
    (_autocontrast, lambda level, w, h: ()),
    (_equalize, lambda level, w, h: ()),
    (_posterize, lambda level, w, h: ()),
    (_solarize, lambda level, w, h: (255 - int(25.6 * abs(level)),)),
    (_warp, _rotation),
    (_warp, lambda level, w, h: (1, (shear := 0.03 * level * h / w), shear, 0, 1, 0)),
    (_warp, lambda level, w, h: (1, 0, 0, (shear := 0.03 * level * w / h), 1, shear)),
    (_warp, lambda level, w, h: (1, 0, 2 * int(w * level / 30) / w, 0, 1, 0)),
    (_warp, lambda level, w, h: (1, 0, 0, 0, 1, 2 * int(h * level / 30) / h)),
]
