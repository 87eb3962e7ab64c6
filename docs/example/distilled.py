"""A method in ordinary PyTorch, with a teacher, an adapter and a loss on an inner layer."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import retta
from retta import kit


class Distilled(retta.Method):
    """Lower the entropy, and keep an inner layer's features near those of an averaged teacher."""

    def __init__(
        self, learner: retta.Learner, layer: str = "blocks.2", momentum: float = 0.99
    ) -> None:
        self.learner, self.layer, self.momentum = learner, layer, momentum
        self.teacher = copy.deepcopy(learner.model).requires_grad_(False)
        head = kit.head_of(learner)
        down, up = nn.Linear(head.in_features, 8), nn.Linear(8, head.in_features, bias=False)
        nn.init.zeros_(up.weight)  # so that the adapter changes nothing at first
        adapter = nn.Sequential(down, nn.GELU(), up)
        learner.add_module("adapter", adapter, lr=10 * learner.lr)
        head.register_forward_pre_hook(lambda _, features: features[0] + adapter(features[0]))

    def step(self, inputs: Tensor) -> Tensor:
        learner = self.learner
        with torch.no_grad(), kit.layer_outputs(self.teacher, [self.layer]) as target:
            self.teacher(inputs)
        with kit.layer_outputs(learner.model, [self.layer]) as found:
            logits = learner.predict(inputs)
        loss = kit.entropy(logits).mean() + F.mse_loss(found[self.layer], target[self.layer])
        if learner.descend(learner.gradient(loss, len(inputs))):
            pairs = zip(self.teacher.parameters(), learner.model.parameters(), strict=True)
            for average, current in pairs:
                average.lerp_(current.detach(), 1 - self.momentum)
        return logits
