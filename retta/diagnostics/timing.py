"""What the bench and the doctor measure. Each public function gives figures for a JSON file."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import torch
from torch import Tensor

from retta.diagnostics.bench import counts
from retta.diagnostics.bench.reference_loops import PLAIN_LOOPS
from retta.diagnostics.rig import THIN_SIDE, Rig, Setting, rigged
from retta.diagnostics.subprocesses import Failed
from retta.errors import InputError, first_line
from retta.learner.learner import Learner
from retta.learner.losses import entropy
from retta.learner.norms import suited_layout
from retta.runs import devices
from retta.runs.lane import trial_lane
from retta.runs.preflight.sampling import sample_steps
from retta.score import reference
from retta.score.estimators import ssm
from retta.score.fusion import Fuse, choose_runner, is_fused, running
from retta.system import hardware

Figures = dict[str, Any]

_HOST_STEPS = 20  # for each repeat


class Contender(NamedTuple):
    overrides: Sequence[str]  # of a method
    # In place of the method's step, one of these may run on its learner.
    loss: str | None = None  # the gradient of one of LOSSES
    plain_loop: str | None = None  # one of PLAIN_LOOPS


class Stepper(NamedTuple):
    learner: Learner
    step: Callable[[], object]
    period: int = 1  # steps between two updates


def _by_jets(learner: Learner, x: Tensor, fuse: Fuse) -> Tensor:
    runner = choose_runner(fuse, x.device, sys.maxsize)
    with running(runner):
        (term,) = ssm(learner.predict, x, _directions(x), learner.generator("directions"))
    learner.notes["fused"] = is_fused(runner)
    return term.loss / len(x)


def _directions(x: Tensor) -> Tensor:
    """Draw the same ones in any precision."""
    return torch.randn_like(x, dtype=torch.float32).to(x.dtype)


LOSSES: dict[str, Callable[[Learner, Tensor, Fuse], Tensor]] = {
    "entropy": lambda learner, x, _: entropy(learner.predict(x)).mean(),
    "nested": lambda learner, x, _: reference.score_matching(learner.model, x, _directions(x)),
    "eager_jets": lambda learner, x, _: _by_jets(learner, x, False),
    "jets": _by_jets,
}


def stepper(
    rig: Rig,
    contender: Contender,
    device: torch.device | None = None,
    layout: torch.memory_format | None = None,
    dtype: torch.dtype = torch.float32,
) -> Stepper:
    """Build the contender, by default on the setting's device and in the runner's layout."""
    setting = rig.setting
    device = device or torch.device(setting.device)
    experiment = rig.experiment(contender.overrides)
    if contender.loss or contender.plain_loop:
        classifier = rig.resources.copy_of_classifier(experiment, device)
        learner = experiment.method.learner(classifier.network.to(dtype), classifier.fixed_layers)
    else:
        lane = trial_lane(experiment, rig.resources, device)
        classifier, learner = lane.classifier, lane.learner
    if contender.plain_loop or contender.loss == "nested":  # as such code is usually run
        layout = torch.contiguous_format
    layout = layout or suited_layout(learner.model, torch.device(setting.device))
    learner.model.to(memory_format=layout)
    torch.manual_seed(0)
    shape = setting.batch_size, *classifier.prepare(classifier.input.example().to(device)).shape[1:]
    x = torch.randn(shape).to(device, dtype, memory_format=layout)

    if contender.plain_loop:
        parameters = list(learner.parameters.values())
        loop = PLAIN_LOOPS[contender.plain_loop](learner.model, parameters, setting.kept_count)
        return Stepper(learner, partial(_within_step, learner, lambda: loop(x)))
    if contender.loss:
        loss = partial(LOSSES[contender.loss], learner, x, setting.fuse)
        return Stepper(
            learner, partial(_within_step, learner, lambda: learner.gradient(loss(), len(x)))
        )
    period = math.ceil(lane.method.update_period(len(x)) / len(x))
    return Stepper(learner, partial(lane.method, x), period)


def _within_step(learner: Learner, work: Callable[[], object]) -> object:
    with learner.stepping():
        return work()


def time_step(
    setting: Setting, contender: Contender, is_channels_last: bool | None = None
) -> Figures:
    """Measure a step's seconds, over whole periods between updates, and the memory it needs."""
    if not contender.plain_loop:  # the runner's allocator is no part of a plain loop
        hardware.keep_freed_memory()
    device = torch.device(setting.device)
    layouts = {True: torch.channels_last, False: torch.contiguous_format, None: None}
    with rigged(setting) as rig:
        learner, step, period = stepper(rig, contender, layout=layouts[is_channels_last])
        hardware.reset_peak_memory(device)
        at_rest = hardware.peak_memory(device)
        times = []
        for _ in range(1 + setting.repeats):
            start = time.perf_counter()
            for _ in range(period):
                step()
            devices.synchronize(device)
            times.append((time.perf_counter() - start) / period)
        peak = hardware.peak_memory(device)
    if learner.counts["skipped_non_finite"]:
        raise Failed("A gradient was not finite, so the steps were not whole.")
    return speed_of(times[1:] or times, setting.batch_size) | {
        "peak_bytes": peak,
        "step_bytes": peak - at_rest,
        "fused": bool(learner.notes.get("fused")),
    }


def speed_of(times: list[float], batch_size: int) -> Figures:
    seconds = median(times)
    return {"seconds": seconds, "all_seconds": times, "images_per_second": batch_size / seconds}


def time_run(setting: Setting, contender: Contender, steps: int) -> Figures:
    """Measure the real loop on JPEG files, with decoding, scoring and writing."""
    hardware.keep_freed_memory()
    images = steps * setting.batch_size
    with rigged(setting, images) as rig:
        experiment = rig.experiment([*contender.overrides, f"samples={images}"])
        sample = sample_steps(experiment, steps, rig.resources)
    return {
        "seconds": sample.seconds / steps,
        "images": images,
        "images_per_second": images / sample.seconds,
        "over_steps_alone": sample.seconds / sum(sample.step_seconds),
        "peak_bytes": sample.process_memory,
    }


def time_host(setting: Setting, contenders: dict[str, Contender]) -> Figures:
    """Measure each step's least seconds on a thin model, with one thread and every input kept.

    A GPU cannot finish a step sooner than Python can issue it, whatever the batch.
    """
    hardware.keep_freed_memory()
    torch.set_num_threads(1)
    thin = ["+model.thin=true", f"model.input.size={THIN_SIDE}", f"model.input.resize={THIN_SIDE}"]
    seconds = {}
    with rigged(replace(setting, device="cpu", precision="fp32", kept=1, batch_size=2)) as rig:
        if not stepper(rig, Contender(["method=source", *thin])).learner.couples_inputs:
            rig.setting = replace(rig.setting, batch_size=1)
        for name, contender in contenders.items():
            step = stepper(rig, Contender([*contender.overrides, *thin])).step
            times = []
            for _ in range(1 + _HOST_STEPS * setting.repeats):
                start = time.process_time()
                step()
                times.append(time.process_time() - start)
            seconds[name] = min(times)
    return seconds


def count_steps(setting: Setting, contenders: dict[str, Contender]) -> Figures:
    """Count the kernels and traffic of each one's second step, as it is set up for a GPU."""
    counted: Figures = {}
    with rigged(replace(setting, device="cuda", precision="fp32", fuse=bool(setting.fuse))) as rig:
        for name, contender in contenders.items():
            try:
                step = stepper(rig, contender, torch.device("meta")).step
                counts.count(step)
                counted[name] = counts.count(step)
            except (RuntimeError, InputError) as error:  # it reads values, or there is no compiler
                counted[name] = {"error": first_line(error)}
    return counted


def gradient_error(setting: Setting, contenders: dict[str, Contender]) -> Figures:
    """Measure how far the precision puts each gradient from float64's, relative to its length."""
    errors = {}
    with rigged(setting) as rig, rigged(replace(setting, precision="fp32", fuse=False)) as plain:
        for name, contender in contenders.items():
            got: Any = stepper(rig, contender).step()
            exact: Any = stepper(plain, contender, dtype=torch.float64).step()
            errors[name] = float((got - exact).norm() / exact.norm())
    return errors
