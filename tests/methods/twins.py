"""A learner beside a twin of its model, on which tests repeat a step with stock autograd."""

import copy

import torch

import retta
from retta.contract import pocket_batches, pocket_network

RATE = 0.1


def setup(norm="gn", **options):
    """A learner, an untouched twin of its model with the same parameters, and a batch."""
    model = pocket_network(norm).double().eval()
    learner = retta.Learner(model, RATE, **options)
    twin = copy.deepcopy(model)
    # Before torch 2.14, stock GroupNorm's backward crashes on a constant, channels-last input.
    return learner, twin, pocket_batches(1)[0].double().contiguous()


def adapted(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def gradient(loss, model):
    return torch.cat(
        [g.flatten() for g in torch.autograd.grad(loss, adapted(model), retain_graph=True)]
    )


def descend(loss, model):
    with torch.no_grad():
        steps = torch.autograd.grad(loss, adapted(model))
        for parameter, step in zip(adapted(model), steps, strict=True):
            parameter -= RATE * step


def shannon(logits):
    return torch.distributions.Categorical(logits=logits).entropy()
