"""The baselines as they are usually written: whole-batch passes and a stock optimizer.

Filters keep the first `kept` images, as they do for the other contenders.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from retta.learner.losses import entropy
from retta.methods.deyo import shuffle_patches


def plain_step(
    name: str, model: nn.Module, parameters: Sequence[Tensor], kept: int
) -> Callable[[Tensor], None]:
    optimizer = torch.optim.SGD(parameters, lr=1e-6, momentum=0.9)
    anchors = [parameter.detach().clone() for parameter in parameters]
    generator = torch.Generator(anchors[0].device)

    def descend(loss: Tensor) -> None:
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def tent(x: Tensor) -> None:
        descend(entropy(model(x)).mean())

    def eata(x: Tensor) -> None:
        h = entropy(model(x))[:kept]
        penalty = sum(((p - a) ** 2).sum() for p, a in zip(parameters, anchors, strict=True))
        descend((h * (-h.detach()).exp()).mean() + penalty)

    def sar(x: Tensor) -> None:
        uphill = torch.autograd.grad(entropy(model(x))[:kept].mean(), parameters)
        length = torch.stack([gradient.norm() for gradient in uphill]).norm()
        before = [parameter.data.clone() for parameter in parameters]
        for parameter, gradient in zip(parameters, uphill, strict=True):
            parameter.data += 0.05 * gradient / (length + 1e-12)
        entropy(model(x))[:kept].mean().backward()
        for parameter, value in zip(parameters, before, strict=True):
            parameter.data = value
        optimizer.step()
        optimizer.zero_grad()

    def deyo(x: Tensor) -> None:
        logits = model(x)[:kept]
        with torch.no_grad():
            plpd = (
                logits.softmax(1) - model(shuffle_patches(x[:kept], generator)).softmax(1)
            ).amax(1)
        descend((entropy(logits) * plpd.exp()).mean())

    return {"tent": tent, "eata": eata, "sar": sar, "deyo": deyo}[name]
