"""Niu et al., Test-Time Model Adaptation with Only Forward Passes (FOA), ICML 2024."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import InitVar, dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from retta.errors import require, require_count, require_range
from retta.learner.learner import Learner
from retta.learner.losses import entropy
from retta.methods.method import OnStoredStatistics
from retta.methods.parts.head import head_of
from retta.methods.parts.prompts import Transformer, predict_with_prompt, transformer_of
from retta.methods.parts.search import CMA, Search


@dataclass(frozen=True)
class FOA(OnStoredStatistics):
    """Change no weight, but search for a prompt, which is a few extra tokens for a ViT's input.

    A good prompt gives low entropy, and features with the statistics of clean images. The last
    features are also shifted by how far their running mean lies from the clean one.

    Args:
        source_batches: clean, unlabelled images, of which `source_samples` are read at most.
        tokens: P, the length of the prompt.
        discrepancy_weight: λ.
        population: the search's new prompts for each batch. Each takes a forward pass.
        prompt_range: the first prompt is uniform within ± this, by default the paper's bound.
        search: called at each step with the learner, the prompt's size and the population.
    """

    learner: Learner
    source_batches: InitVar[Iterable[Tensor] | None]
    source_samples: int = 2000
    tokens: int = 3
    discrepancy_weight: float = 0.4
    population: int = 27
    prompt_range: float | None = None
    search: Callable[[Learner, int, int], Search] = CMA
    _source: Tensor = field(init=False, repr=False)  # the features' deviations and means

    defaults_from = "foa"
    uses_lr = False
    without_source = "Without any, use T3A or LAME."

    def __post_init__(self, source_batches: Iterable[Tensor] | None) -> None:
        require_count("source_samples", self.source_samples, 2)
        require_count("tokens", self.tokens)
        require_range("discrepancy_weight", self.discrepancy_weight, 0)
        require_count("population", self.population, 6)
        require_range("prompt_range", self.prompt_range or 0, 0)
        self.search(self.learner, len(self._first_prompt()), self.population)  # can it run?
        measure = partial(self._source_statistics, source_batches)
        name = f"foa/statistics of {self.source_samples}"
        object.__setattr__(self, "_source", self.learner.once(name, measure))

    @classmethod
    def source_count(cls, arguments: Mapping[str, Any]) -> int:
        return arguments.get("source_samples", cls.source_samples)

    @property
    def needs_images(self) -> bool:
        return True

    def unused_settings(self, batch_size: int) -> dict[str, str]:
        if batch_size > 1:
            return {}
        reason = "FOA searches only on batches of more than one input."
        return dict.fromkeys(["population", "discrepancy_weight"], reason)

    @cached_property
    def _vit(self) -> Transformer:
        return transformer_of(self.learner)

    @cached_property
    def _head(self) -> nn.Linear:
        return head_of(self.learner)

    @torch.no_grad()
    def step(self, inputs: Tensor) -> Tensor:
        learner, memory, head = self.learner, self.learner.memory, self._head
        candidates = (memory["prompt"] if "prompt" in memory else self._first_prompt())[None]
        search = self._search(len(inputs), candidates.shape[1])
        if search:
            candidates = torch.cat([search.ask().to(candidates), candidates])
        results = [self._evaluate(inputs, prompt) for prompt in candidates]
        fitness, features = (torch.stack(part) for part in zip(*results, strict=True))
        best, mean = fitness.argmin()[None], features.mean((0, 1))
        clean_mean = self._source[1, -head.in_features :]
        logits = head(features[best][0] + (clean_mean - memory.get("mean_features", clean_mean)))
        if learner.is_finite:
            if search:
                search.tell(candidates, fitness)
            memory["prompt"] = candidates[best][0]
            memory["mean_features"] = memory.get("mean_features", mean).lerp(mean, 0.1)
        return logits

    def _evaluate(self, inputs: Tensor, prompt: Tensor) -> tuple[Tensor, Tensor]:
        """Return the prompt's fitness, which is better when lower, and the head's features."""
        logits, features = predict_with_prompt(self.learner, self._vit, inputs, prompt)
        fitness = entropy(logits).sum()
        if len(inputs) > 1:
            discrepancy = (torch.stack(torch.std_mean(features, 0)) - self._source).square().sum()
            fitness += self.discrepancy_weight * len(inputs) / 64 * discrepancy
        return fitness, features[:, -self._head.in_features :]

    def _search(self, inputs: int, size: int) -> Search | None:
        if inputs == 1 and self.learner.counts["steps"] == 0:
            warnings.warn(
                "A single input has no deviation to judge a prompt by, so FOA keeps its prompt "
                "and only shifts the features. Use batches of two or more.",
                stacklevel=5,
            )
        return self.search(self.learner, size, self.population) if inputs > 1 else None

    def _first_prompt(self) -> Tensor:
        vit = self._vit
        width = vit.class_token.numel()
        usual = math.sqrt(6 / (3 * math.prod(vit.patches.kernel_size) + width))
        bound = usual if self.prompt_range is None else self.prompt_range
        prompt = vit.class_token.new_empty(self.tokens * width)
        return prompt.uniform_(-bound, bound, generator=self.learner.generator("prompt"))

    def _source_statistics(self, batches: Iterable[Tensor] | None) -> Tensor:
        learner, features, left = self.learner, [], self.source_samples
        for batch in () if batches is None else batches:
            with learner.uncounted(), learner.stepping(), torch.no_grad():
                features.append(predict_with_prompt(learner, self._vit, batch[:left])[1])
            if (left := left - len(features[-1])) == 0:
                break
        require(
            self.source_samples - left >= 2,
            "FOA compares features with those of clean images, and needs two or more of them as "
            "source_batches. Without any, use T3A or LAME.",
        )
        return torch.stack(torch.std_mean(torch.cat(features), 0))
