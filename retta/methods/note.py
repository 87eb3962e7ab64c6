"""Gong et al., NOTE: Robust Continual TTA Against Temporal Correlation, NeurIPS 2022."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from retta.errors import require, require_count, require_range
from retta.learner.learner import Learner
from retta.learner.passes import Predictor
from retta.methods.method import Method
from retta.methods.parts.bank import Bank, Item, uncertainty
from retta.methods.parts.moments import (
    Moments,
    following,
    mean_and_variance,
    recalled,
    remember,
    standardised,
)


def three_uniforms(rng: np.random.Generator) -> Sequence[float]:
    return rng.random(3).tolist()


@dataclass(frozen=True)
class NOTE(Method):
    """Normalise each input partly by its own statistics, and learn on a bank balanced by class.

    An update in the middle of a batch acts on the rest of it. The paper's optimizer is Adam:
    `Learner(model, lr=1e-4, optimizer=torch.optim.Adam)`.

    Args:
        capacity: N, the inputs in the bank.
        period: the inputs from one update to the next.
        tolerance: k. An input's statistics count as far as they lie more than so many standard
            errors from the running ones.
        statistics_rate: ρ, the bank's share in the running statistics at each update.
        draw: gives each input three numbers in [0, 1). They decide whether it is stored, which of
            the largest classes makes room, and which of that class's inputs, from the oldest.
    """

    learner: Learner
    capacity: int = 64
    period: int = 64
    tolerance: float = 4.0
    statistics_rate: float = 0.01
    draw: Callable[[np.random.Generator], Sequence[float]] = three_uniforms

    defaults_from = "note"

    def __post_init__(self) -> None:
        require_count("capacity", self.capacity)
        require_count("period", self.period)
        require_range("tolerance", self.tolerance, 0)
        require_range("statistics_rate", self.statistics_rate, 0, 1)
        require(
            recalled(self.learner, "moments"),
            "NOTE changes how BatchNorm works, and this model has no such layer. Use a model with "
            "BatchNorm, or another method, such as LAME or, for images, RoTTA.",
        )

    def update_period(self, batch_size: int) -> int:
        return self.period

    def needs_diverse_batches(self, batch_size: int) -> bool:
        return False

    @contextmanager
    def predicting(self, inputs: Tensor) -> Iterator[Predictor]:
        """Yield the running statistics alone, as no ordinary layer corrects for each input."""
        yield self.learner.model, following(recalled(self.learner, "moments"), 0)

    def step(self, inputs: Tensor) -> Tensor:
        learner, bank, logits = self.learner, Bank(self.learner, self.capacity, self.period), []
        admit = partial(
            self._admit, np.random.default_rng(learner.generator("bank").initial_seed())
        )
        for rows in bank.pieces(len(inputs)):
            with torch.no_grad():  # between updates, no input depends on another
                running = partial(self._normalise, recalled(learner, "moments"), False)
                logits.append(learner.predict(inputs[rows], running))
            if bank.offer(inputs[rows], logits[-1], admit):
                self._update(bank.inputs())
        return torch.cat(logits)

    def _admit(
        self, rng: np.random.Generator, items: Sequence[Item], new: Item, offered: Sequence[int]
    ) -> int | None:
        """Find the newcomer's slot by prediction-balanced reservoir sampling."""
        chance, of_classes, of_inputs = self.draw(rng)
        if len(items) < self.capacity:
            return len(items)
        held, label = Counter(item.label for item in items), new.label
        most = max(held.values())
        if held[label] < most:
            largest = sorted(each for each in held if held[each] == most)
            label = largest[int(of_classes * len(largest))]
        elif chance > most / offered[label]:
            return None
        by_age = sorted((item, slot) for slot, item in enumerate(items) if item.label == label)
        return by_age[int(of_inputs * most)][1]

    def _update(self, inputs: Tensor) -> None:
        learner, moments = self.learner, recalled(self.learner, "moments")
        logits = learner.predict(inputs, partial(self._normalise, moments, True))
        loss = uncertainty(logits).mean() / logits.shape[1]
        if learner.descend(learner.gradient(loss, len(inputs))):
            remember(learner, "moments", moments)

    def _normalise(self, moments: Moments, is_update: bool, layer: nn.Module, x: Tensor) -> Tensor:
        """Apply instance-aware BatchNorm. Its variances are the unbiased ones."""
        mean, variance = moments[layer]
        places, values = x[0, 0].numel(), x[:, 0].numel()
        input_mean, spread = mean_and_variance(x[..., None], tuple(range(2, x.ndim + 1)))
        if is_update and values > 1:
            mean, between = mean_and_variance(input_mean, (0,))
            variance = (spread.mean(0) + between) * (values / (values - 1))
            batch = torch.stack([mean, variance]).detach()
            moments[layer] = moments[layer].lerp(batch, self.statistics_rate)
        if places > 1:
            width, input_variance = variance + layer.eps, spread * (places / (places - 1))
            mean = _shrunk(input_mean, mean, self.tolerance * (width / places).sqrt())
            error = width * math.sqrt(2 / (places - 1))
            variance = _shrunk(input_variance, variance, self.tolerance * error).relu()
        return standardised(layer, x, mean, variance)


def _shrunk(value: Tensor, reference: Tensor, by: Tensor) -> Tensor:
    """Move a value toward the reference by that much, and no further than to it."""
    return value - (value - reference).clamp(-by, by)
