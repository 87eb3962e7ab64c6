"""IMSE: Intrinsic Mixture of Spectral Experts Fine-tuning for Test-Time Adaptation, ICLR 2026."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import InitVar, dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from retta import Learner, Method, kit

_DENSE = ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2")


class Spectrum(nn.Module):
    """A matrix as U·diag(σ)·Vᵀ, of which only σ learns."""

    def __init__(self, matrix: Tensor) -> None:
        super().__init__()
        u, sigma, v = torch.linalg.svd(matrix.detach(), full_matrices=False)
        rank = int((sigma > 1e-6).sum())
        self.u, self.v = u[:, :rank], v[:rank]  # constants, which no checkpoint needs
        self.singular_values = nn.Parameter(sigma[:rank].clone())

    def forward(self) -> Tensor:
        return (self.u * self.singular_values) @ self.v


@dataclass(frozen=True)
class IMSE(Method):
    """Take SAR's step on mean H − `diversity_weight`·D, in the singular values of a ViT's layers.

    Those of the first three quarters of the blocks adapt, and no norm layer. D is the deviation of
    the other blocks' tokens along their singular vectors. The paper's optimizer is Adam.

    Args:
        entropy_threshold, radius: as for SAR.
        shift_threshold: τ. When a batch's patch tokens lie further than this from the recent ones,
            σ is stored, and that of the most similar earlier domain is loaded. None never does so.
        library_size: how many earlier domains are kept, beside the clean one.
        source_batches: clean images, which describe that one.
        source_samples: how many of those the runner gives.
    """

    learner: Learner
    diversity_weight: float = 50.0
    entropy_threshold: float = 0.4
    radius: float = 0.05
    shift_threshold: float | None = None
    library_size: int = 1000
    source_batches: InitVar[Iterable[Tensor] | None] = None
    source_samples: int = 2000
    _vit: kit.ViT = field(init=False, repr=False)
    _adapted: dict[str, Spectrum] = field(default_factory=dict, init=False, repr=False)
    _bases: dict[str, Tensor] = field(default_factory=dict, init=False, repr=False)  # the others' V

    defaults_from = "imse"
    without_source = "With method.shift_threshold=null, IMSE retrieves nothing and needs none."

    def __post_init__(self, source_batches: Iterable[Tensor] | None) -> None:
        for name in ("diversity_weight", "entropy_threshold", "radius"):
            kit.require_range(name, getattr(self, name), 0)
        kit.require_range("shift_threshold", self.shift_threshold or 0, 0)
        kit.require_count("library_size", self.library_size)
        kit.require_count("source_samples", self.source_samples)
        learner, vit = self.learner, kit.ViT.of(self.learner, "IMSE")
        kit.require(len(vit.blocks) > 1, "IMSE needs a transformer of two blocks or more.")
        object.__setattr__(self, "_vit", vit)
        if learner.adapt == "norms":
            learner.freeze(learner.parameters)
        for number, block in enumerate(vit.blocks):
            for name in (f"{block}.{layer}" for layer in _DENSE):
                spectrum = Spectrum(learner.model.get_parameter(f"{name}.weight"))
                if number < len(vit.blocks) * 3 // 4:
                    self._adapted[f"{name}.weight"] = learner.add_module(name, spectrum)
                else:
                    self._bases[name] = spectrum.v
        if self.shift_threshold is not None:
            clean = learner.once("clean tokens", lambda: self._describe_all(source_batches))
            learner.memory["clean"] = clean

    @classmethod
    def source_count(cls, arguments: Mapping[str, Any]) -> int:
        if arguments.get("shift_threshold") is None:
            return 0
        return arguments.get("source_samples", cls.source_samples)

    @property
    def needs_images(self) -> bool:
        return True

    def unused_settings(self, batch_size: int) -> dict[str, str]:
        if self.shift_threshold is not None:
            return {}
        return dict.fromkeys(["library_size", "source_samples"], "it goes with a shift_threshold.")

    @contextmanager
    def predicting(self, inputs: Tensor) -> Iterator[kit.Predictor]:
        with self._rebuilt():
            yield self.learner.model, kit.from_batch

    def step(self, inputs: Tensor) -> Tensor:
        learner = self.learner
        if self.shift_threshold is not None:
            self._retrieve(inputs, self.shift_threshold)
        logits, reliable, uphill = self._pass(inputs, True)
        with learner.displaced(self.radius * uphill / (uphill.norm() + 1e-12)):
            _, kept, gradient = self._pass(inputs, reliable)
        learner.notes["kept"] = kept.sum()
        learner.descend(gradient)
        return logits

    def _pass(self, inputs: Tensor, among: Tensor | bool) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits, which of these inputs are confident, and the gradient."""
        learner = self.learner
        with self._rebuilt(), kit.layer_inputs(learner.model, self._bases) as tokens:
            logits = learner.predict(inputs)
        h = kit.entropy(logits)
        kept = (h < self.entropy_threshold * kit.max_entropy(logits)) & among
        spreads = torch.stack([_spread(tokens[name], v) for name, v in self._bases.items()])
        diversity = spreads.mean() * len(_DENSE)  # the mean of the blocks' sums
        loss = (kept * h).sum() / kept.sum().clamp(min=1) - self.diversity_weight * diversity
        return logits, kept, learner.gradient(loss, len(inputs))

    def _rebuilt(self) -> AbstractContextManager[None]:
        matrices = {name: spectrum() for name, spectrum in self._adapted.items()}
        return kit.replacing(self.learner.model, matrices)

    # Retrieval. A descriptor is the mean and the variance of each channel of the patch tokens.

    def _retrieve(self, inputs: Tensor, threshold: float) -> None:
        learner, memory, new = self.learner, self.learner.memory, self._describe(inputs)
        if not new.isfinite().all():
            return
        if "recent" in memory and _distance(new, memory["recent"]) > threshold:
            library = kit.Queue(learner, self.library_size, "library")
            library.add(descriptors=memory.pop("recent")[None], weights=learner.weights()[None])
            known = torch.cat([memory["clean"][None], library.read("descriptors")])
            nearest = _distance(new, known).argmin()
            if nearest == 0:
                learner.restore_weights()
            else:
                learner.assign(library.read("weights", nearest - 1))
            learner.optimizer.state.clear()
            learner.counts["recoveries"] += 1
        full = max(len(inputs), int(memory.get("batch_size", 0)))
        memory["batch_size"] = torch.tensor(full)
        memory["recent"] = memory.get("recent", new).lerp(new, 0.2 if len(inputs) == full else 0.0)

    def _describe_all(self, batches: Iterable[Tensor] | None) -> Tensor:
        found = [
            (len(batch), self._describe(batch)) for batch in (() if batches is None else batches)
        ]
        kit.require(found, "IMSE's shift_threshold needs clean images as source_batches.")
        full, running = found[0]
        for size, descriptor in found[1:]:
            running = running.lerp(descriptor, 0.2 if size == full else 0.0)
        return running

    @torch.no_grad()
    def _describe(self, images: Tensor) -> Tensor:
        variance, mean = torch.var_mean(self._vit.patch_tokens(images), (0, 1))
        return torch.stack([mean, variance])


def _spread(tokens: Tensor, basis: Tensor) -> Tensor:
    """Return the mean deviation of the unit tokens along these vectors, without the largest."""
    deviations = (F.normalize(tokens.flatten(0, 1).to(basis)) @ basis.T).std(0)
    return (deviations.sum() - deviations.max()) / (len(deviations) - 1)


def _distance(first: Tensor, others: Tensor) -> Tensor:
    """Return the symmetric KL divergence of two descriptors' Gaussians, averaged over channels."""
    (mean, variance), (other_mean, other_variance) = first, others.unbind(-2)
    gap = (mean - other_mean).square()
    return ((variance + gap) / other_variance + (other_variance + gap) / variance).mean(-1) / 2 - 1
