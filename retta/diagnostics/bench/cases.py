"""The steps that are timed."""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import torch
from torch import Tensor

import retta
from retta.diagnostics.bench import counts
from retta.diagnostics.bench.plain import plain_step
from retta.diagnostics.bench.reference_loops import PLAIN
from retta.diagnostics.bench.setting import Setting
from retta.learner.learner import Learner
from retta.learner.losses import entropy
from retta.methods.method import Method
from retta.models.classifier import Classifier, load_classifier, top_layers
from retta.models.factories import Trained
from retta.models.inputs import ImageInput
from retta.runs import devices
from retta.score import reference
from retta.score.estimators import ssm
from retta.score.fusion import Fuse, choose_runner, is_fused, running
from retta.system import hardware

BASELINES = ("tent", "eata", "sar", "deyo")
LATER = tuple(PLAIN)
Step = Callable[[Tensor], object]
MethodMaker = Callable[[Classifier, Fuse], Method]  # on a learner of the class below


class FixedShare(Learner):
    """Random weights would pass no filter, so each one keeps the first `kept` images instead."""

    kept: int

    def select(self, mask: Tensor) -> Tensor:
        if mask.is_meta:
            return torch.arange(min(self.kept, len(mask)), device=mask.device)
        return super().select(torch.arange(len(mask), device=mask.device) < self.kept)

    def generator(self, purpose: str) -> torch.Generator:
        return torch.Generator() if self.device.type == "meta" else super().generator(purpose)


def fixed_share_learner(setting: Setting, network: torch.nn.Module, name: str) -> Learner:
    skips_top = name in ("sar", "deyo", "retta")
    top = top_layers(network) if setting.top_layers is None else setting.top_layers
    learner = FixedShare(network, 1e-6, top if skips_top else (), precision=setting.precision)
    learner.kept = setting.kept_count()
    return learner


def build_method(
    name: str, learner: Learner, fuse: Fuse = "auto", batch: Tensor | None = None
) -> Method:
    """Methods with a bank update once for each `batch`, and FOA takes it for clean images."""
    size = 64 if batch is None else len(batch)
    makers: dict[str, Callable[[], Method]] = {
        "source": lambda: retta.Source(learner),
        "tent": lambda: retta.Tent(learner),
        "eata": lambda: retta.EATA(learner, fisher=torch.ones_like(learner.drift())),
        "sar": lambda: retta.SAR(learner),
        "deyo": lambda: retta.DeYO(learner),
        "retta": lambda: retta.ReTTA(retta.DeYO(learner), fuse=fuse),
        "rotta": lambda: retta.RoTTA(learner, capacity=size, period=size),
        "note": lambda: retta.NOTE(learner, capacity=size, period=size),
        "cmf": lambda: retta.CMF(learner),
        "t3a": lambda: retta.T3A(learner),
        "foa": lambda: retta.FOA(learner, None if batch is None else [batch, batch]),
    }
    return makers[name]()


def time_step(setting: Setting, name: str, make: MethodMaker | None = None) -> dict[str, Any]:
    """Seconds per step, and the memory that a step needs beyond the model's."""
    device = torch.device(setting.device)
    learner, step = _prepared(setting, name, make, device)
    hardware.reset_peak_memory(device)
    at_rest, times = hardware.peak_memory(device), []
    for _ in range(1 + setting.repeats):
        start = time.perf_counter()
        step()
        devices.synchronize(device)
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
        "fused": bool(learner.notes.get("fused")),
    }


def count_step(setting: Setting, name: str, make: MethodMaker | None = None) -> dict[str, Any]:
    """The kernels and traffic of a step after the first, as it would be set up for a GPU."""
    on_gpu = replace(setting, device="cuda", precision="fp32", fuse=bool(setting.fuse))
    _, step = _prepared(on_gpu, name, make, torch.device("meta"))
    counts.count(step)
    return counts.count(step)


def gradient_error(setting: Setting) -> dict[str, Any]:
    """How far the chosen precision puts each gradient from float64's, relative to its length."""

    def gradients(dtype: torch.dtype, precision: str, fuse: Fuse) -> list[Tensor]:
        network, side = setting.network()
        x, v = torch.randn(2, setting.batch_size, 3, side, side).to(setting.device, dtype)
        learner = Learner(network.to(setting.device, dtype), precision=precision)
        with learner.stepping():
            return [
                learner.gradient(entropy(learner.predict(x)).mean(), len(x)).double(),
                learner.gradient(
                    retta.score_matching(learner.predict, x, v, fuse).mean(), len(x)
                ).double(),
            ]

    pairs = zip(
        gradients(torch.float32, setting.precision, setting.fuse),
        gradients(torch.float64, "fp32", False),
        strict=True,
    )
    errors = [float((got - exact).norm() / exact.norm()) for got, exact in pairs]
    return dict(zip(("entropy_gradient_error", "ssm_gradient_error"), errors, strict=True))


def _prepared(
    setting: Setting, name: str, make: MethodMaker | None, device: torch.device
) -> tuple[Learner, Callable[[], None]]:
    """A learner, and a function that takes one step with it."""
    network, side = setting.network()
    is_naive = name.startswith(("plain", "nested")) and make is None
    layout = torch.contiguous_format if is_naive else setting.layout(network)
    classifier = make and load_classifier(lambda: Trained(network, ImageInput(side, side)))
    network.to(device, memory_format=layout)  # type: ignore[call-overload]
    images = torch.randn(setting.batch_size, 3, side, side).to(device, memory_format=layout)
    step: Step
    if make and classifier:
        method = make(classifier, setting.fuse)
        learner, step = method.learner, method.step
    else:
        learner = fixed_share_learner(setting, network, name.removeprefix("plain_"))
        step = _step(name, learner, setting, images)
    learner.kept, learner.expected_inputs = setting.kept_count(), sys.maxsize  # type: ignore[attr-defined]

    def take_step() -> None:
        with learner.stepping():
            step(images)

    return learner, take_step


def _step(name: str, learner: Learner, setting: Setting, images: Tensor) -> Step:
    def by_jets(fuse: Fuse, x: Tensor) -> Tensor:
        runner = choose_runner(fuse, x.device, sys.maxsize)
        with running(runner):
            (term,) = ssm(learner.predict, x, torch.randn_like(x), learner.generator("directions"))
        learner.notes["fused"] = is_fused(runner)
        return term.loss / len(x)

    losses: dict[str, Callable[[Tensor], Tensor]] = {
        "entropy": lambda x: entropy(learner.predict(x)).mean(),
        "jets": partial(by_jets, setting.fuse),
        "eager_jets": partial(by_jets, False),
        "nested": lambda x: reference.score_matching(learner.model, x, torch.randn_like(x)),
    }
    if name in losses:
        return lambda x: learner.gradient(losses[name](x), len(x))
    if name.startswith("plain_"):
        parameters = list(learner.parameters.values())
        plain = PLAIN.get(name := name.removeprefix("plain_"), partial(plain_step, name))
        return plain(learner.model, parameters, setting.kept_count())
    return build_method(name, learner, setting.fuse, images).step
