"""Entropy minimisation as other code bases write it. It knows nothing of retta."""

import torch
from torch import Tensor, nn


class EntropyMinimiser(nn.Module):
    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer, steps: int) -> None:
        super().__init__()
        self.model, self.optimizer, self.steps = model, optimizer, steps

    @torch.enable_grad()
    def forward(self, images: Tensor) -> Tensor:
        for _ in range(self.steps):
            logits = self.model(images)
            entropies = -(logits.softmax(1) * logits.log_softmax(1)).sum(1)
            entropies.mean().backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        return logits


def setup(model: nn.Module, lr: float = 1e-3, momentum: float = 0.9, steps: int = 1) -> nn.Module:
    model.train().requires_grad_(False)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.track_running_stats = False
            layer.running_mean = layer.running_var = None
        if isinstance(layer, nn.BatchNorm2d | nn.GroupNorm | nn.LayerNorm):
            layer.requires_grad_(True)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return EntropyMinimiser(model, torch.optim.SGD(parameters, lr, momentum), steps)
