"""The methods as they are usually written: whole-batch passes, Python lists and stock optimizers.

They make the passes of retta's methods, but are only timed. A filter keeps the first `kept` images,
as it does for the other contenders. A bank holds up to one batch, and its rules are simplified.
"""

import copy
import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from retta.learner.losses import entropy, symmetric_cross_entropy
from retta.learner.norms import batch_norms
from retta.methods.parts.views import jitter, shuffle_patches, strong_jitter
from retta.system.optional import import_optional

Step = Callable[[Tensor], object]


def tent(model: nn.Module, parameters: Sequence[Tensor], kept: int) -> Step:
    optimizer = _sgd(parameters)
    return lambda x: _descend(optimizer, entropy(model(x)).mean())


def eata(model: nn.Module, parameters: Sequence[Tensor], kept: int) -> Step:
    optimizer = _sgd(parameters)
    anchors = [parameter.detach().clone() for parameter in parameters]

    def step(x: Tensor) -> None:
        h = entropy(model(x))[:kept]
        penalty = sum(((p - a) ** 2).sum() for p, a in zip(parameters, anchors, strict=True))
        _descend(optimizer, (h * (-h.detach()).exp()).mean() + penalty)

    return step


def sar(model: nn.Module, parameters: Sequence[Tensor], kept: int) -> Step:
    optimizer = _sgd(parameters)

    def step(x: Tensor) -> None:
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

    return step


def deyo(model: nn.Module, parameters: Sequence[Tensor], kept: int) -> Step:
    optimizer = _sgd(parameters)
    generator = torch.Generator(parameters[0].device)

    def step(x: Tensor) -> None:
        logits = model(x)[:kept]
        with torch.no_grad():
            destroyed = model(shuffle_patches(x[:kept], generator))
            plpd = (logits.softmax(1) - destroyed.softmax(1)).amax(1)
        _descend(optimizer, (entropy(logits) * plpd.exp()).mean())

    return step


def rotta(model: nn.Module, parameters: Sequence[Tensor], kept: int) -> Step:
    class Robust(_Replacement):
        def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
            if not self.training:
                return self.mean, self.variance
            variance, mean = torch.var_mean(x, (0, 2, 3), correction=0, keepdim=True)
            mean, variance = self.mean.lerp(mean, 0.05), self.variance.lerp(variance, 0.05)
            self.mean, self.variance = mean.detach(), variance.detach()
            return mean, variance

    teacher = copy.deepcopy(_with_layers(model, Robust))
    optimizer = torch.optim.Adam(parameters, 1e-6)
    generator = torch.Generator(parameters[0].device)
    bank: list[dict[str, Any]] = []

    def step(x: Tensor) -> None:
        with torch.no_grad():
            logits = teacher.eval()(x)
        for image, label, doubt in zip(x, logits.argmax(1).tolist(), entropy(logits), strict=True):
            alike = [i for i, item in enumerate(bank) if item["label"] == label]
            has_its_share = len(alike) >= len(x) / logits.shape[1]
            if has_its_share or len(bank) == len(x):
                rivals = alike if has_its_share else range(len(bank))
                bank.pop(max(rivals, key=lambda i: bank[i]["age"] + bank[i]["doubt"]))
            bank.append({"image": image, "label": label, "doubt": doubt.item(), "age": 0})
            for item in bank:
                item["age"] += 1
        images = torch.stack([item["image"] for item in bank])
        weights = x.new_tensor([-item["age"] / len(x) for item in bank]).sigmoid()
        with torch.no_grad():
            target = teacher.train()(images).softmax(1)
        logits = model.train()(strong_jitter(images, generator))
        _descend(optimizer, (weights * F.cross_entropy(logits, target, reduction="none")).mean())
        for slow, fast in zip(teacher.parameters(), model.parameters(), strict=True):
            slow.data = 0.999 * slow.data + 0.001 * fast.data

    return step


def note(model: nn.Module, parameters: Sequence[Tensor], kept: int) -> Step:
    class InstanceAware(_Replacement):
        def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
            variance, mean = self.variance, self.mean
            if self.training:
                variance, mean = torch.var_mean(x, (0, 2, 3), keepdim=True)
                self.mean = self.mean.lerp(mean.detach(), 0.01)
                self.variance = self.variance.lerp(variance.detach(), 0.01)
            if (places := x[0, 0].numel()) == 1:
                return mean, variance
            image_variance, image_mean = torch.var_mean(x, (2, 3), keepdim=True)
            width = variance + 1e-5
            mean = mean + shrink(image_mean - mean, 4 * (width / places).sqrt())
            change = shrink(image_variance - variance, 4 * width * math.sqrt(2 / (places - 1)))
            return mean, (variance + change).relu()

    def shrink(x: Tensor, by: Tensor) -> Tensor:
        return (x - by).relu() - (-x - by).relu()

    _with_layers(model, InstanceAware)
    optimizer = torch.optim.Adam(parameters, 1e-6)
    bank: list[tuple[Tensor, object]] = []

    def step(x: Tensor) -> None:
        model.eval()
        for image in x:
            with torch.no_grad():
                label = model(image[None]).argmax().item()
            if len(bank) == len(x):
                bank.pop(random.randrange(len(bank)))
            bank.append((image, label))
        _descend(optimizer, entropy(model.train()(torch.stack([i for i, _ in bank]))).mean())

    return step


def cmf(model: nn.Module, parameters: Sequence[Tensor], kept: int) -> Step:
    optimizer = torch.optim.SGD(parameters, 1e-6, momentum=0.9, nesterov=True)
    sources, estimates = ([p.detach().clone() for p in parameters] for _ in range(2))
    generator = torch.Generator(parameters[0].device)

    def step(x: Tensor) -> None:
        logits = model(x)[:kept]
        p = logits.softmax(1).clamp(max=0.99)
        losses = symmetric_cross_entropy(logits, model(jitter(x[:kept], generator)))
        losses = losses - (p * (p / (1 - p) + 1e-5).log()).sum(1)
        _descend(optimizer, (losses * (-entropy(logits.detach())).exp()).sum() / len(x))
        for parameter, source, estimate in zip(parameters, sources, estimates, strict=True):
            estimate.copy_(0.9 * (0.99 * estimate + 0.01 * source) + 0.1 * parameter.data)
            parameter.data = 0.99 * parameter.data + 0.01 * estimate

    return step


def t3a(model: nn.Module, parameters: Sequence[Tensor], kept: int) -> Step:
    *_, head = (layer for layer in model.eval().modules() if isinstance(layer, nn.Linear))
    features = [head.weight.detach()]
    head.register_forward_pre_hook(lambda _, args: features.append(args[0]))
    scores = [F.linear(features[0], head.weight, head.bias).detach()]

    @torch.no_grad()
    def step(x: Tensor) -> Tensor:
        logits = torch.cat([*scores, model(x)])
        h, supports, labels = features[-1], torch.cat(features), logits.argmax(1)
        doubts, indices = entropy(logits), torch.arange(len(logits), device=x.device)
        by_class = (labels == label for label in range(logits.shape[1]))
        best = torch.cat([indices[rows][doubts[rows].argsort()][:100] for rows in by_class])
        features[:], scores[:] = [supports[best]], [logits[best]]
        centres = F.normalize(supports[best]).T @ F.one_hot(labels[best], logits.shape[1]).float()
        return h @ F.normalize(centres, dim=0)

    return step


def foa(vit: Any, parameters: Sequence[Tensor], kept: int) -> Step:
    cma = import_optional("cma", "FOA")
    options = {"popsize": 27, "AdaptSigma": cma.sigma_adaptation.CMAAdaptSigmaCSA, "verbose": -9}
    search = cma.CMAEvolutionStrategy(np.zeros(3 * vit.embed_dim), 1, options)
    norms, best = [*(block.norm1 for block in vit.blocks[1:]), vit.norm], [search.mean.copy()]

    def fitness(images: Tensor, prompt: Any) -> float:
        x, tokens = vit._pos_embed(vit.patch_embed(images)), []
        added = images.new_tensor(prompt).view(1, 3, -1).expand(len(x), -1, -1)
        x = torch.cat([x[:, :1], added, x[:, 1:]], 1)
        for block, norm in zip(vit.blocks, norms, strict=True):
            x = block(x)
            tokens.append(norm(x[:, 0]))
        discrepancy = torch.stack(torch.std_mean(torch.cat(tokens, 1), 0)).square().sum()
        return float(entropy(vit.head(tokens[-1])).sum() + 0.4 * discrepancy)

    @torch.no_grad()
    def step(x: Tensor) -> None:
        prompts = search.ask() + best
        values = [fitness(x, prompt) for prompt in prompts]
        best[:] = [prompts[values.index(min(values))]]
        search.tell(prompts, values)

    return step


PLAIN_LOOPS = {loop.__name__: loop for loop in (tent, eata, sar, deyo, rotta, note, cmf, t3a, foa)}


class _Replacement(nn.Module):
    mean: Tensor
    variance: Tensor

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.mean, self.variance = _tall(layer.running_mean), _tall(layer.running_var)

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self.moments(x)
        return (x - mean) * (variance + 1e-5).rsqrt() * _tall(self.weight) + _tall(self.bias)


def _tall(values: Tensor) -> Tensor:
    return values.view(1, -1, 1, 1)


def _with_layers(model: nn.Module, replacement: type[_Replacement]) -> nn.Module:
    layers = set(batch_norms(model))
    for name, layer in list(model.named_modules()):
        if layer in layers:
            model.set_submodule(name, replacement(layer))
    return model


def _sgd(parameters: Sequence[Tensor]) -> torch.optim.Optimizer:
    return torch.optim.SGD(parameters, lr=1e-6, momentum=0.9)


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
