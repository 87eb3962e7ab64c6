"""What a benchmark runs on."""

from collections.abc import Sequence
from dataclasses import dataclass

import timm
import torch
from torch import nn

from retta.learner.norms import suited_layout
from retta.models import cifar, clip, pocket
from retta.score.fusion import Fuse

SMALL = pocket.ARCHITECTURES | cifar.ARCHITECTURES  # for 32 pixels


@dataclass(frozen=True)
class Setting:
    model: str
    architecture: str  # timm's name, or one of SMALL
    top_layers: Sequence[str] | None  # None to find them from the structure
    batch_size: int
    device: str
    precision: str
    kept: float
    repeats: int
    fuse: Fuse = "auto"  # as in a long run
    channels_last: bool | None = None  # None for the runner's choice

    def network(self) -> tuple[nn.Module, int]:
        """With random weights, the same in every process, and the side of its input."""
        torch.manual_seed(0)
        if self.architecture in SMALL:
            return SMALL[self.architecture]().eval(), 32
        if self.model.startswith("clip"):
            return clip.untrained(self.architecture).eval(), 224
        network = timm.create_model(self.architecture).eval()
        with torch.no_grad():  # timm starts some scales at zero, which would switch branches off
            for parameter in network.parameters():
                if parameter.ndim == 1:
                    parameter += 0.2 * torch.rand_like(parameter)
        return network, network.pretrained_cfg["input_size"][-1]

    def layout(self, network: nn.Module) -> torch.memory_format:
        if self.channels_last is None:
            return suited_layout(network, torch.device(self.device))
        return torch.channels_last if self.channels_last else torch.contiguous_format

    def kept_count(self) -> int:
        return max(1, round(self.kept * self.batch_size))
