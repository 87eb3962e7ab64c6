"""The steps that are timed."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
from torch import Tensor

import retta
from retta.bench.plain import plain_step
from retta.bench.setting import Setting
from retta.learner import Learner
from retta.losses import entropy
from retta.methods.method import Method
from retta.models.classifier import top_layers
from retta.runs import hardware
from retta.score import reference

BASELINES = ("tent", "eata", "sar", "deyo")
Step = Callable[[Tensor], object]


class FixedShare(Learner):
    """Random weights would pass no filter, so each one keeps the first `kept` images instead."""

    kept: int

    def select(self, mask: Tensor) -> Tensor:
        return super().select(torch.arange(len(mask), device=mask.device) < self.kept)


def fixed_share_learner(setting: Setting, network: torch.nn.Module, name: str) -> Learner:
    skips_top = name in ("sar", "deyo", "retta")
    top = top_layers(network) if setting.top_layers is None else setting.top_layers
    learner = FixedShare(network, 1e-6, top if skips_top else (), precision=setting.precision)
    learner.kept = setting.kept_count()
    return learner


def build_method(name: str, learner: Learner) -> Method:
    makers: dict[str, Callable[[], Method]] = {
        "tent": lambda: retta.Tent(learner),
        "eata": lambda: retta.EATA(learner, fisher=torch.ones_like(learner.drift())),
        "sar": lambda: retta.SAR(learner),
        "deyo": lambda: retta.DeYO(learner),
        "retta": lambda: retta.ReTTA(retta.DeYO(learner)),
    }
    return makers[name]()


def time_step(setting: Setting, name: str) -> dict[str, Any]:
    """Seconds per step, and the memory that a step needs beyond the model's."""
    device = torch.device(setting.device)
    network, side = setting.network()
    layout = (
        torch.contiguous_format if name.startswith(("plain", "nested")) else torch.channels_last
    )
    network.to(device, memory_format=layout)  # type: ignore[call-overload]
    images = torch.randn(setting.batch_size, 3, side, side).to(device, memory_format=layout)
    learner = fixed_share_learner(setting, network, name.removeprefix("plain_"))
    step = _step(name, learner, setting)
    hardware.reset_peak_memory(device)
    at_rest, times = hardware.peak_memory(device), []
    for _ in range(1 + setting.repeats):
        start = time.perf_counter()
        with learner.stepping():
            step(images)
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    times = times[1:] or times
    peak, seconds = hardware.peak_memory(device), median(times)
    if learner.counts["skipped_non_finite"]:
        raise FloatingPointError("a gradient was not finite, so the steps were not whole")
    return {
        "seconds": seconds,
        "all_seconds": times,
        "images_per_second": setting.batch_size / seconds,
        "peak_bytes": peak,
        "step_bytes": peak - at_rest,
    }


def gradient_error(setting: Setting) -> dict[str, Any]:
    """How far the chosen precision puts each gradient from float64's, relative to its length."""

    def gradients(dtype: torch.dtype, precision: str) -> list[Tensor]:
        network, side = setting.network()
        x, v = torch.randn(2, setting.batch_size, 3, side, side).to(setting.device, dtype)
        learner = Learner(network.to(setting.device, dtype), precision=precision)
        with learner.stepping():
            return [
                learner.gradient(entropy(learner.predict(x)).mean(), len(x)).double(),
                learner.gradient(
                    retta.score_matching(learner.predict, x, v).mean(), len(x)
                ).double(),
            ]

    pairs = zip(
        gradients(torch.float32, setting.precision), gradients(torch.float64, "fp32"), strict=True
    )
    errors = [float((got - exact).norm() / exact.norm()) for got, exact in pairs]
    return dict(zip(("entropy_gradient_error", "ssm_gradient_error"), errors, strict=True))


def _step(name: str, learner: Learner, setting: Setting) -> Step:
    losses: dict[str, Callable[[Tensor], Tensor]] = {
        "entropy": lambda x: entropy(learner.predict(x)),
        "jets": lambda x: retta.score_matching(learner.predict, x, torch.randn_like(x)),
        "nested": lambda x: reference.score_matching(learner.model, x, torch.randn_like(x)),
    }
    if name in losses:
        return lambda x: learner.gradient(losses[name](x).mean(), len(x))
    if name.startswith("plain_"):
        parameters = list(learner.parameters.values())
        return plain_step(
            name.removeprefix("plain_"), learner.model, parameters, setting.kept_count()
        )
    return build_method(name, learner)
