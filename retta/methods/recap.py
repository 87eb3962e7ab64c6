"""Hu et al., Beyond Entropy: Region Confidence Proxy for Wild TTA (ReCAP), ICML 2025."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import InitVar, dataclass, field
from typing import Any

import torch
from torch import Tensor

from retta import InputError, Learner, Method, kit

_MOST_CLASSES = 10_000  # G takes 8·K² bytes
_USUAL_MEDIAN = 6.1 / math.log(1000)  # of ln G, as a fraction of ln K
_LARGEST_EXPONENT = 600  # that a double holds, with room for sums


@dataclass(frozen=True)
class ReCAP(Method):
    """Descend R + λ·I, which bound the entropy and its change over a region around the features.

    The region is Gaussian. Inputs are kept if R is low and DeYO's PLPD is high, and are weighted by
    exp(L₀ − R). The defaults are those for ResNet-50 with GroupNorm.

    Args:
        variance: of each feature over clean inputs, or a .npy file of them.
        scale: τ, the size of the region. None, for a model with no published one, gives G the
            median that it has on the paper's ViT-B.
        entropy_threshold, entropy_margin: the most R of a kept input, and L₀, as fractions of ln K.
        max_weight: the cap on the weights.
        destroy: maps images and a generator to images without the object's shape.
        plpd_threshold: None leaves that filter out, as the paper's plain ReCAP does.
        instability_weight: λ.
        recovery_threshold: the weights and the momentum are reset while the running mean of half
            the loss is below this fraction of ln K. The default is 0.2 at 1,000 classes.
        source_batches: clean inputs on which the variance is measured, if it is not given.
        source_samples: how many of those the runner gives.
        variance_quantile: a measured variance is capped at this quantile of its values.
    """

    learner: Learner
    variance: Tensor | str | None = field(default=None, repr=False)
    scale: float | None = 1.2
    entropy_threshold: float = 0.8
    entropy_margin: float = 0.8
    max_weight: float = 3.0
    destroy: Callable[[Tensor, torch.Generator], Tensor] = kit.shuffle_patches
    plpd_threshold: float | None = 0.2
    instability_weight: float = 0.5
    recovery_threshold: float = 0.2 / math.log(1000)
    source_batches: InitVar[Iterable[Tensor] | None] = None
    source_samples: int = 500
    variance_quantile: float = 0.8
    _spread: Tensor = field(init=False, repr=False)  # G
    _offsets: Tensor = field(init=False, repr=False)  # c

    defaults_from = "recap"
    without_source = "ReCAP also takes its features' variance as method.variance=FILE.npy."

    def __post_init__(self, source_batches: Iterable[Tensor] | None) -> None:
        for name in ("entropy_threshold", "entropy_margin", "max_weight"):
            kit.require_range(name, getattr(self, name), 0)
        kit.require_range("scale", self.scale or 0, 0)
        kit.require_range("plpd_threshold", self.plpd_threshold or 0, -math.inf)
        kit.require_range("instability_weight", self.instability_weight, 0)
        kit.require_range("recovery_threshold", self.recovery_threshold, 0)
        kit.require_count("source_samples", self.source_samples, 2)
        kit.require_range("variance_quantile", self.variance_quantile, 0, 1)
        rows = kit.class_weights(self.learner).double()
        kit.require(len(rows) <= _MOST_CLASSES, f"ReCAP takes up to {_MOST_CLASSES:,} classes.")
        scaled = rows * self._variance(source_batches, rows.shape[1]).to(rows).sqrt()
        distances = torch.cdist(scaled, scaled).square()
        if self.scale is None:
            median = torch.pdist(scaled).square().median().clamp(min=1e-30)  # of two classes
            exponents = distances * _USUAL_MEDIAN * math.log(len(rows)) / median
        else:
            exponents = 5 * self.scale * distances
        object.__setattr__(self, "_spread", exponents.clamp(max=_LARGEST_EXPONENT).exp())
        object.__setattr__(self, "_offsets", 0.0005 * rows.square().sum(1))

    @classmethod
    def source_count(cls, arguments: Mapping[str, Any]) -> int:
        if arguments.get("variance") is not None:
            return 0
        return arguments.get("source_samples", cls.source_samples)

    @property
    def needs_images(self) -> bool:
        return self.plpd_threshold is not None and self.destroy is kit.shuffle_patches

    def unused_settings(self, batch_size: int) -> dict[str, str]:
        if self.variance is None:
            return {}
        return dict.fromkeys(["source_samples", "variance_quantile"], "method.variance is given.")

    def step(self, inputs: Tensor) -> Tensor:
        learner = self.learner
        logits = learner.screen(inputs)
        log_classes = kit.max_entropy(logits)
        kept = learner.select(
            self._bounds(logits.detach())[0] < self.entropy_threshold * log_classes
        )
        if len(kept) and self.plpd_threshold is not None:
            plpd = kit.plpd(learner, inputs[kept], logits[kept], self.destroy)
            kept = kept[learner.select(plpd > self.plpd_threshold)]
        if len(kept) == 0:
            return logits
        entropy, instability = self._bounds(learner.with_graph(inputs[kept], logits[kept]))
        weights = (self.entropy_margin * log_classes - entropy.detach()).exp()
        losses = weights.clamp(max=self.max_weight) * (
            entropy + self.instability_weight * instability
        )
        if learner.descend(learner.gradient(losses.mean(), len(kept))):
            self._recover_if_collapsed(losses.detach().mean() / 2, log_classes)
        return logits

    def _bounds(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return the regional entropy R and the regional instability I."""
        log_p = logits.double().log_softmax(1)
        log_a = (log_p.exp() @ self._spread).log()
        entropy = ((logits + self._offsets).softmax(1) * (log_a - log_p)).sum(1)
        return entropy, (log_p.exp() * log_a).sum(1)

    def _recover_if_collapsed(self, level: Tensor, log_classes: float) -> None:
        learner = self.learner
        learner.memory["mean_loss"] = learner.memory.get("mean_loss", level).lerp(level, 0.1)
        if learner.memory["mean_loss"] < self.recovery_threshold * log_classes:
            learner.counts["recoveries"] += 1
            learner.restore_weights()
            learner.optimizer.state.clear()

    def _variance(self, batches: Iterable[Tensor] | None, width: int) -> Tensor:
        if self.variance is not None:
            given = kit.read_vector(self.variance, "variance", width)
            kit.require((given >= 0).all(), "ReCAP's variance must have no negative value.")
            return given
        if batches is None:
            raise InputError("ReCAP needs a variance, or clean source_batches to measure one on.")
        learner = self.learner
        measured = learner.once("variance", lambda: kit.feature_variance(learner, batches))
        return measured.clamp(max=measured.quantile(self.variance_quantile))
