"""Lim et al., When and Where to Reset Matters for Long-Term TTA (ASR), ICLR 2026."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from retta import Learner, kit

_LASTING = ("asr/fisher", "asr/centre", "asr/penalty")  # what a reset leaves in the memory


@dataclass(frozen=True)
class ASR(kit.OnBase):
    """A base that is partly reset whenever its predictions narrow, and recalls what it had learned.

    C is the entropy of the batch's mean logits, and c its running level. When C falls below c, the
    last tensors return to θ₀. The penalty λ·Σ F·(θ − θ̄)² then holds the weights near their earlier
    means. φ is the share of the batch on which the trained model disagrees. The paper's bases are
    ETA and ROID, under SGD with Nesterov momentum, and the defaults are those for ResNet-50.

    Args:
        start_level: α₀. c starts at ln(α₀·K).
        level_rate: μ₀. c moves μ₀·(1 − φ) of the way to each C.
        kept_share, reset_slope: r₀ and r₁. A reset keeps a share r₀ − r₁·(c − C) of the tensors.
        penalty: λ₀, where λ = λ₀·φ².
    """

    start_level: float = 0.5
    level_rate: float = 0.15
    kept_share: float = 0.5
    reset_slope: float = 20.0
    penalty: float = 5.0

    defaults_from = "asr"

    def __post_init__(self) -> None:
        self.require_selective_base()
        kit.require_range("start_level", self.start_level, 1e-12, 1)
        kit.require_range("level_rate", self.level_rate, 0, 1)
        kit.require_range("kept_share", self.kept_share, 0, 1)
        kit.require_range("reset_slope", self.reset_slope, 0)
        kit.require_range("penalty", self.penalty, 0)

    def unused_settings(self, batch_size: int) -> dict[str, str]:
        names = ["start_level", "level_rate", "kept_share", "reset_slope", "penalty"]
        return dict.fromkeys(names, "ASR never resets on single inputs.") if batch_size == 1 else {}

    def step(self, inputs: Tensor) -> Tensor:
        if len(inputs) == 1:
            return self.base.step(inputs)
        learner, memory = self.learner, self.learner.memory
        weights = learner.weights()
        gradient = torch.zeros_like(weights)

        def objective(learner: Learner, selection: kit.Selection) -> Tensor:
            gradient.copy_(kit.weighted_entropy(learner, selection))
            if "asr/fisher" not in memory:
                return gradient
            pull = memory["asr/fisher"] * (weights - memory["asr/centre"])
            return gradient + 2 * memory["asr/penalty"] * pull

        with (
            learner.recording() as passes
        ):  # the first has ROID's logits before its prior correction
            logits = self.step_base(inputs, objective)
        if learner.is_finite & gradient.isfinite().all() and not learner.is_paused:
            record = torch.stack([gradient.square(), weights])
            memory["asr/sums"] = memory.get("asr/sums", 0) + record
            memory["asr/batches"] = memory.get("asr/batches", torch.tensor(0)) + 1
            self._judge(inputs, passes[0])
        return logits

    @torch.no_grad()
    def _judge(self, inputs: Tensor, logits: Tensor) -> None:
        learner, memory = self.learner, self.learner.memory
        with learner.holding(learner.source_weights()):
            changed = (learner.predict(inputs).argmax(1) != logits.argmax(1)).to(logits).mean()
        memory["asr/penalty"] = self.penalty * changed**2
        spread = kit.entropy(logits.mean(0, keepdim=True))[0]
        start = spread.new_tensor(math.log(self.start_level * logits.shape[1]))
        level = memory.get("asr/level", start)
        if spread >= level:
            memory["asr/level"] = level.lerp(spread, self.level_rate * (1 - changed))
        else:
            self._reset(max(self.kept_share - self.reset_slope * float(level - spread), 0))

    def _reset(self, kept_share: float) -> None:
        learner, memory = self.learner, self.learner.memory
        means = memory["asr/sums"] / memory["asr/batches"]
        for name, mean in zip(("asr/fisher", "asr/centre"), means, strict=True):
            memory[name] = memory.get(name, mean).lerp(mean, 0.1)
        sizes = [parameter.numel() for parameter in learner.parameters.values()]
        cut, weights = sum(sizes[: math.ceil(kept_share * len(sizes))]), learner.weights()
        partly_reset = torch.cat([weights[:cut], learner.source_weights()[cut:]])
        lasting = {name: memory[name] for name in _LASTING}
        learner.forget()
        learner.memory |= lasting
        learner.counts["recoveries"] += 1
        if isinstance(self.base, kit.DiversityWeighted):
            # In the authors' code this reset reaches only the weights that ROID pulls toward.
            learner.assign(weights)
            self.base.set_anchor(partly_reset)
        else:
            learner.assign(partly_reset)
