"""Park et al., Rethinking Entropy in Test-Time Adaptation (ReTTA), NeurIPS 2025."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from retta.errors import require, require_choice, require_count, require_range
from retta.learner import losses
from retta.learner.learner import Learner
from retta.methods.method import OnBase, Selection
from retta.methods.parts.chunks import Chunks, fixed_size
from retta.score.directions import DIRECTIONS, Directions, gaussian
from retta.score.estimators import DRAWS_PER_PASS, ESTIMATORS, trace_is_exact
from retta.score.fusion import Fuse, check_fuse, choose_runner, is_fused, running

_OF_SCORE_MATCHING = (
    *("estimator", "directions", "balance", "ssm_fraction", "lambda1", "fade_below", "chunk"),
    "fuse",
)


@dataclass(frozen=True)
class ReTTA(OnBase):
    """A base method's update, along g = ∇(mean βH + λ₂·TCC) + λ₁·g_SSM.

    The base chooses the inputs, their weights β and the point at which gradients are taken. If it
    has a loss of its own, as ROID has, that takes the place of H in βH.

    Args:
        base: Tent, EntropyFilter, EATA, ETA, SAR, DeYO, ROID, CMF, or any other method whose
            `step` takes an `objective`. `retta.kit` shows how to write one.
        estimator: "eq15", "ssm", "ssm_vr", "sm" or "cd".
        directions: "gaussian", "rademacher", "sphere", or a function of inputs and a generator.
        ssm, tcc: whether each term is used.
        balance: how λ₁ is set. "paper" is Eq. 18; "match_norm" makes λ₁·g_SSM `ssm_fraction`
            times as long as g_H.
        lambda1: a fixed λ₁, in place of a balance.
        lambda2: λ₂.
        entropy_weight: a factor on βH, for ablations. 0 with `tcc=False` is score matching alone.
        fade_below: in batches smaller than this, λ₁ shrinks linearly, to 0 at one input.
        chunk: inputs per score-matching pass, which bounds memory; by default what suits the
            device. Models with batch statistics cannot be chunked.
        fuse: whether score matching's rules are compiled into a few kernels each. "auto" does so
            on CUDA, and on a CPU once the run is long enough to repay the compilation.

    >>> import retta
    >>> model = torch.nn.Sequential(torch.nn.LayerNorm(4), torch.nn.Linear(4, 3))
    >>> method = ReTTA(retta.SAR(Learner(model, lr=1e-3)))
    >>> method(torch.randn(8, 4)).shape
    torch.Size([8, 3])
    """

    estimator: str = "eq15"
    directions: Directions | str = gaussian
    ssm: bool = True
    tcc: bool = True
    lambda1: float | None = None
    lambda2: float = 1.0
    fade_below: int | None = None
    chunk: int | None = None
    balance: str = "paper"
    ssm_fraction: float = 0.3
    fuse: Fuse = "auto"
    entropy_weight: float | None = None
    _chunks: Chunks = field(default_factory=Chunks, init=False, repr=False, compare=False)

    defaults_from = "retta"
    takes_fuse = True

    def __post_init__(self) -> None:
        self.require_selective_base()
        require_choice("estimator", self.estimator, ESTIMATORS)
        if not callable(self.directions):
            require_choice("kind of directions", self.directions, DIRECTIONS)
        require_choice("balance", self.balance, ("paper", "match_norm"))
        require(
            self.balance == "paper" or self.lambda1 is None,
            "balance=match_norm and lambda1 both set λ₁. Give only one of them.",
        )
        require_range("ssm_fraction", self.ssm_fraction, 0)
        require_range("lambda1", self.lambda1 or 0, 0)
        require_range("lambda2", self.lambda2, 0)
        require_range("entropy_weight", self.entropy_weight or 0, 0)
        require_count("fade_below", 2 if self.fade_below is None else self.fade_below, 2)
        require_count("chunk", 1 if self.chunk is None else self.chunk)
        check_fuse(self.fuse)

    @classmethod
    def row_title(cls, title: str, arguments: Mapping[str, Any], base_title: str | None) -> str:
        """Name an ablation by the terms that it has, and add the settings that are unusual."""
        base = base_title or "its base"
        terms = [term.upper() for term in ("ssm", "tcc") if arguments.get(term, True)]
        details = []
        if "SSM" in terms:
            usual = {"estimator": "ssm", "directions": "gaussian", "balance": "paper"}
            details = [str(arguments[k]) for k in usual if arguments.get(k, usual[k]) != usual[k]]
            if arguments.get("fade_below"):
                details.append("faded")
        if arguments.get("entropy_weight") == 0:
            return f"{' + '.join(terms) or 'Nothing'} alone ({', '.join([base, *details])})"
        if len(terms) == 2:
            return f"{title} ({', '.join([base, *details])})"
        if not terms:
            return f"{base} (ReTTA off)"
        ablation = f"{base} + {terms[0]}"
        return f"{ablation} ({', '.join(details)})" if details else ablation

    @classmethod
    def neutral_arguments(cls, arguments: Mapping[str, Any]) -> Collection[str]:
        return () if arguments.get("estimator") in DRAWS_PER_PASS else ("chunk",)

    @property
    def needs_images(self) -> bool:
        return self.base.needs_images or self.estimator == "cd"

    def unused_settings(self, batch_size: int) -> dict[str, str]:
        unused = {}
        if self.chunk and self.learner.couples_inputs:
            unused["chunk"] = "a model with BatchNorm takes each batch whole."
        if self.estimator == "cd":
            unused["fuse"] = "method.estimator=cd has no rules to compile."
        if self.estimator in DRAWS_PER_PASS:
            unused["directions"] = "this estimator slices along no directions."
        if self.balance != "match_norm":
            unused["ssm_fraction"] = "it goes with method.balance=match_norm."
        if self.lambda1 is not None:
            unused["balance"] = "a fixed method.lambda1 takes its place."
        if not self.tcc:
            unused["lambda2"] = "method.tcc=false turns its term off."
        if not self.ssm:
            reason = "method.ssm=false turns score matching off."
            unused |= dict.fromkeys(_OF_SCORE_MATCHING, reason)
        return unused

    def step(self, inputs: Tensor) -> Tensor:
        fade = min(1, (len(inputs) - 1) / (self.fade_below - 1)) if self.fade_below else 1
        length = max(self.learner.expected_inputs, self.learner.counts["steps"] * len(inputs))
        runner = choose_runner(self.fuse, inputs.device, length * inputs.shape[1:].numel())

        def objective(learner: Learner, selection: Selection) -> Tensor:
            if not self.ssm or fade == 0:
                return learner.gradient(self._fit(selection).mean(), len(selection.inputs))
            with running(runner):
                g_entropy, g_fit, g_ssm = self._gradients(selection)
            lambda1 = fade * self._lambda1(g_entropy, g_ssm)
            entropy_length, ssm_length = g_entropy.norm(), g_ssm.double().norm()
            learner.notes |= {
                "lambda1": lambda1,
                "entropy_gradient_norm": entropy_length,
                "ssm_gradient_norm": ssm_length,
                "ssm_share": lambda1 * ssm_length / entropy_length,
                "fused": is_fused(runner),
            }
            return g_fit + lambda1 * g_ssm

        return self.step_base(inputs, objective)

    def _lambda1(self, g_entropy: Tensor, g_ssm: Tensor) -> Tensor | float:
        if self.balance == "match_norm":
            return self.ssm_fraction * losses.length_ratio(g_entropy, g_ssm)
        return losses.balance(g_entropy, g_ssm) if self.lambda1 is None else self.lambda1

    def _fit(self, selection: Selection) -> Tensor:
        """Return βH + λ₂·TCC."""
        loss = selection.losses()
        if self.entropy_weight is not None:
            loss = self.entropy_weight * loss
        return loss + self.lambda2 * losses.tcc(selection.logits) if self.tcc else loss

    def _gradients(self, selection: Selection) -> Tensor:
        """Return the means of ∇H, ∇(βH + λ₂·TCC) and the estimator's gradient, as three rows."""
        learner, inputs = self.learner, selection.inputs
        draw = DIRECTIONS[self.directions] if isinstance(self.directions, str) else self.directions
        passes = partial(self._sums, selection, draw(inputs, learner.generator("directions")))
        apart = None if self._shares_pass(selection) else self._first_order(selection, False)
        if learner.couples_inputs:
            sums = passes(len(inputs))
        elif self.chunk or self.estimator in DRAWS_PER_PASS:  # free memory must not decide draws
            sums = passes(self.chunk or fixed_size(inputs))
        else:
            sums = self._chunks.run(passes, learner, inputs)
        if apart is not None:
            sums[:2] += apart
        return sums / len(inputs)

    def _shares_pass(self, selection: Selection) -> bool:
        """Return whether the estimator's logits serve the other terms too, chunk by chunk.

        With batch statistics the base's logits depend on the inputs that it dropped, and a loss of
        its own takes all its logits at once. Both need the base's graph.
        """
        return not (self.learner.couples_inputs or selection.loss_of)

    def _first_order(self, part: Selection, keep_graph: bool) -> Tensor:
        """Return the sums of ∇H and of ∇(βH + λ₂·TCC)."""
        gradient = partial(self.learner.gradient, inputs=len(part.inputs))
        g_entropy = gradient(part.entropy_of(part.logits).sum(), keep_graph=True)
        return torch.stack([g_entropy, gradient(self._fit(part).sum(), keep_graph=keep_graph)])

    def _sums(self, selection: Selection, v: Tensor, sizes: int | list[int]) -> Tensor:
        """Sum the gradients from the estimator's passes, over chunks of these sizes."""
        learner, entropy_of = self.learner, selection.entropy_of
        generator = learner.generator("directions")
        sums = torch.zeros_like(learner.weights()).repeat(3, 1)
        chunks = (whole.split(sizes) for whole in (selection.inputs, v, selection.weights))
        for x, direction, beta in zip(*chunks, strict=True):
            terms = ESTIMATORS[self.estimator](learner.predict, x, direction, generator)
            for number, (loss, logits, passes) in enumerate(terms):
                if number == 0 and self._shares_pass(selection):
                    sums[:2] += self._first_order(Selection(x, logits, beta, entropy_of), True)
                sums[2] += learner.gradient(loss, passes * len(x))
            if self.estimator == "sm" and not trace_is_exact(x):
                learner.counts["estimated_traces"] += len(x)
        return sums
