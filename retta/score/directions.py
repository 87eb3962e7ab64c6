"""Random directions for slicing. Each kind has mean zero and unit covariance."""

from collections.abc import Callable

import torch
from torch import Tensor

Directions = Callable[[Tensor, torch.Generator], Tensor]


def gaussian(inputs: Tensor, generator: torch.Generator) -> Tensor:
    return torch.randn(inputs.shape, generator=generator, dtype=inputs.dtype, device=inputs.device)


def rademacher(inputs: Tensor, generator: torch.Generator) -> Tensor:
    bits = torch.randint(2, inputs.shape, generator=generator, device=inputs.device)
    return (2 * bits - 1).to(inputs.dtype)


def sphere(inputs: Tensor, generator: torch.Generator) -> Tensor:
    """Draw uniformly from the sphere of radius √D."""
    v = gaussian(inputs, generator).flatten(1)
    return (v / v.square().mean(1, keepdim=True).sqrt()).view(inputs.shape)


DIRECTIONS: dict[str, Directions] = {
    "gaussian": gaussian,
    "rademacher": rademacher,
    "sphere": sphere,
}
