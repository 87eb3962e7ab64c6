"""The checks. Each returns its finding, or raises."""

import os
import signal
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import yaml
from safetensors.torch import load_file, save_file
from torch import Tensor

from retta.config.builder import Builder
from retta.config.composer import ROOT, Composer
from retta.config.overrides import parse_axes, quoted
from retta.diagnostics.doctor.machine import Finding
from retta.diagnostics.subprocesses import Failed
from retta.learner.learner import Learner
from retta.learner.losses import entropy
from retta.learner.norms import suited_layout
from retta.models.factories import from_pocket
from retta.models.templates import import_open_clip
from retta.records.folders import WEIGHTS
from retta.runs.experiment import Experiment
from retta.runs.job import Job, run_job
from retta.runs.loggers import Logger
from retta.runs.plan import Planner
from retta.runs.preflight.sampling import sample_steps
from retta.runs.resources import Resources
from retta.score import reference
from retta.score.estimators import ssm
from retta.score.fusion import choose_runner, running
from retta.streams.scenario import Visit
from retta.system.files import write_json
from retta.system.signals import Interrupted

# In float32 a ReLU whose input is near 0 can fall on either side, which moves a whole gradient.
_TOLERANCES = {torch.float64: 1e-8, torch.float32: 1e-2}
_STEPS = 3


def score_gradient(model: str, device: str) -> Finding:
    """Compare the jets on the device with nested autograd in float64 on the CPU."""
    learner, x, v = _learner_and_inputs(model, "cpu", torch.float64)
    learner.model.to(memory_format=torch.contiguous_format)
    exact = learner.gradient(reference.score_matching(learner.model, x.contiguous(), v), len(x))
    errors = {}
    for dtype, tolerance in _TOLERANCES.items():
        (gradient,) = _gradients(model, device, dtype, fuse=False)
        errors[str(dtype).removeprefix("torch.")] = _within(tolerance, gradient, exact)
    line = ", ".join(f"{name} is off by {error:.0e}" for name, error in errors.items())
    return Finding(line, errors)


def fused_rules(model: str, device: str, with_entropy: bool) -> Finding:
    both = (_gradients(model, device, torch.float32, fuse, with_entropy) for fuse in (True, False))
    error = max(_within(_TOLERANCES[torch.float32], *pair) for pair in zip(*both, strict=True))
    return Finding(f"off the eager rules by {error:.0e}", {"float32": error})


def method(name: str, device: str) -> Finding:
    """Take a few steps through the real loop, with the quick settings of the method's file."""
    quick = yaml.safe_load((ROOT / f"conf/method/{name}.yaml").read_text()).get(
        "quick_settings", []
    )
    with tempfile.TemporaryDirectory() as folder:
        if "model=clip" in quick:
            quick.append(f"model.checkpoint={_tiny_clip(Path(folder))}")
        experiment, resources = _experiment(device, f"method={name}", *quick)
        (record,) = sample_steps(experiment, _STEPS, resources).records
    counts = record.counts
    if record.non_finite or counts["skipped_non_finite"]:
        raise Failed("A prediction or a gradient was not finite.")
    if record.adapted and not counts["updates"]:
        raise Failed("It made no update.")
    return Finding(f"{counts['steps']} step(s), {counts['updates']} update(s)", dict(counts))


def resume(device: str) -> Finding:
    """Compare a run that a signal stops, and that is started again, with one that goes on."""
    with tempfile.TemporaryDirectory() as whole, tempfile.TemporaryDirectory() as parts:
        _run(device, whole, _StepLogger())
        with suppress(Interrupted):
            _run(device, parts, _StepLogger(stop_at=2))
        _run(device, parts, second := _StepLogger())
        if second.steps[:1] in ([], [1]):
            raise Failed("The second start did not continue from the first one's checkpoint.")
        # Two runs on a GPU differ by rounding anyway.
        error = _within(0 if device == "cpu" else 1e-2, _drift(parts), _drift(whole))
    return Finding(f"from step {second.steps[0]}, off a whole run by {error:.0e}", {"error": error})


def _tiny_clip(folder: Path) -> Path:
    towers = {"vision_cfg": {"image_size": 32, "patch_size": 8, "width": 64, "layers": 1}}
    config = towers | {"text_cfg": {"width": 16, "heads": 2, "layers": 1}, "embed_dim": 16}
    write_json(folder / "open_clip_config.json", {"model_cfg": config})
    save_file(
        import_open_clip().CLIP(**config).state_dict(), folder / "open_clip_model.safetensors"
    )
    return folder


def _learner_and_inputs(
    model: str, device: str, dtype: torch.dtype
) -> tuple[Learner, Tensor, Tensor]:
    network = from_pocket(model).network.eval()
    layout = suited_layout(network, torch.device(device))
    pair = torch.randn(2, 4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    x, v = (part.to(device, dtype, memory_format=layout) for part in pair)
    return Learner(network.to(device, dtype, memory_format=layout)), x, v  # type: ignore[call-overload]


def _gradients(
    model: str, device: str, dtype: torch.dtype, fuse: bool, with_entropy: bool = False
) -> list[Tensor]:
    """Return the score-matching loss's, and perhaps that of an entropy that shares its pass."""
    learner, x, v = _learner_and_inputs(model, device, dtype)
    with learner.stepping(), running(choose_runner(fuse, x.device)):
        (term,) = ssm(learner.predict, x, v, learner.generator("directions"))
        loss = term.loss / len(x)
        losses = [loss, entropy(term.logits).mean()] if with_entropy else [loss]
        return [learner.gradient(each, len(x), keep_graph=True) for each in losses]


def _within(tolerance: float, got: Tensor, expected: Tensor) -> float:
    error = float((got.to(expected) - expected).norm() / expected.norm())
    if not error <= tolerance:
        raise Failed(f"It is off by {error:.1e} of its length, and may be by {tolerance:g}.")
    return error


class _StepLogger(Logger):
    def __init__(self, stop_at: int | None = None) -> None:
        self.stop_at = stop_at
        self.steps: list[int] = []

    def step(self, visit: Visit, row: Mapping[str, Any]) -> None:
        self.steps.append(row["step"])
        if row["step"] == self.stop_at:
            os.kill(os.getpid(), signal.SIGUSR2)

    def say(self, message: str) -> None:
        pass


def _experiment(device: str, *overrides: str) -> tuple[Experiment, Resources]:
    short = ["corruption=fog", f"samples={8 * _STEPS}", "batch_size=8", f"device={quoted(device)}"]
    (job,) = Composer().sweep(parse_axes(short) | parse_axes(overrides))
    resources = Resources()
    return Builder(resources).experiment(job), resources


def _run(device: str, output: str, logger: Logger) -> None:
    overrides = ["model=pocket_gn", "samples=48", "lr=0.01", "fuse=false", "save_weights=true"]
    experiment, resources = _experiment(device, *overrides, f"output={output}")
    experiment = replace(experiment, logger=lambda: logger)
    run_job(Job(experiment, Planner(resources).plan(experiment)), resources, keep_going=False)


def _drift(output: str) -> Tensor:
    adapted = load_file(next(Path(output).rglob(WEIGHTS)))
    source = from_pocket("pocket_gn").network.state_dict()
    return torch.cat([(adapted[name] - source[name]).flatten() for name in source])
