"""Shu et al., Test-Time Prompt Tuning for Zero-Shot Generalization (TPT), NeurIPS 2022."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from retta.errors import require, require_count
from retta.learner import norms
from retta.learner.losses import marginal_entropy
from retta.methods.parts.crops import Cropping, surest_first
from retta.methods.parts.head import predict_with_features


@dataclass(frozen=True)
class TPT(Cropping):
    """For each image alone: tune the prompt until its surest views agree, predict, and undo.

    What is tuned is the context, the embeddings of the words before the class name. The loss is
    the entropy of the views' mean prediction. The model is a `retta.ZeroShot`, and the paper's
    learner is `Learner(model, 5e-3, adapt="none", optimizer=torch.optim.AdamW)`.
    """

    steps: int = 1
    _prompt: Any = field(default=None, init=False, repr=False, compare=False)

    defaults_from = "tpt"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("steps", self.steps)
        learner = self.learner
        towers: list[Any] = [
            part for part in learner.model.modules() if hasattr(part, "tunable_prompt")
        ]
        require(
            towers,
            "TPT tunes the prompt of a text tower, and this model has none. Choose a CLIP model, "
            "such as model=clip_vit_b16, or a method that needs no text, such as memo or zero.",
        )
        learner.freeze(learner.parameters.keys() - {"context"})  # a second one is refused below
        object.__setattr__(self, "_prompt", towers[0].tunable_prompt())
        learner.add_parameter("context", self._prompt.context)

    @property
    def is_online(self) -> bool:
        return False

    def update_period(self, batch_size: int) -> int:
        return 1

    def step(self, inputs: Tensor, originals: Iterable[Tensor] | None = None) -> Tensor:
        return torch.cat([self._episode(views) for views in self.views_of(inputs, originals)])

    def _episode(self, views: Tensor) -> Tensor:
        learner = self.learner
        with torch.no_grad():
            logits, features = predict_with_features(learner, views, norms.stored)
        surest = features[surest_first(logits)[: self.kept]]
        for _ in range(self.steps):
            learner.descend(learner.gradient(marginal_entropy(self._logits(surest)), self.kept))
        with torch.no_grad():
            tuned = self._logits(features[:1])
        learner.forget()
        learner.counts["episodes"] += 1
        return tuned

    def _logits(self, features: Tensor) -> Tensor:
        return self._prompt.logits(features, self.learner.parameters["context"])
