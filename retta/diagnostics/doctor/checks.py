"""The checks. Each returns a line of text and its figures, or raises."""

import os
import signal
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from retta import records
from retta.config.builder import Builder
from retta.config.composer import Composer
from retta.config.overrides import parse_axes, quoted
from retta.diagnostics.doctor.machine import Finding
from retta.diagnostics.subprocesses import Failed
from retta.learner.learner import Learner
from retta.learner.losses import entropy
from retta.learner.norms import suited_layout
from retta.models.factories import from_pocket
from retta.models.templates import import_open_clip
from retta.models.weight_files import weights_file
from retta.runs.job import Job, run_job
from retta.runs.loggers import Logger
from retta.runs.plan import Planner
from retta.runs.resources import Resources
from retta.score import reference
from retta.score.estimators import ssm
from retta.score.fusion import choose_runner, running
from retta.streams.scenario import Visit
from retta.system.files import write_json
from retta.system.optional import import_optional
from retta.system.signals import Interrupted

# In float32 a ReLU whose input is near 0 can fall on either side, which moves a whole gradient.
_TOLERANCES = {torch.float64: 1e-8, torch.float32: 1e-2}
_BRIEFLY = {
    "memo": "method.views=4 samples=4",
    "tea": "method.steps=2",
    "eata": "method.fisher_samples=16",
    "cotta": "method.views=2",
    "rotta": "method.period=8",
    "note": "method.period=8",
    "tda": "method.views=4",
    "zero": "method.views=4",
    "tpt": "method.views=4 samples=4",
    "foa": "method.source_samples=16 method.population=6",
}


def score_gradient(model: str, device: str) -> Finding:
    """The jets on the device, against nested autograd in float64 on the CPU."""
    learner, x, v = _setting(model, "cpu", torch.float64)
    learner.model.to(memory_format=torch.contiguous_format)
    exact = learner.gradient(reference.score_matching(learner.model, x.contiguous(), v), len(x))
    errors = {}
    for dtype, tolerance in _TOLERANCES.items():
        (gradient,) = _gradients(model, device, dtype, fuse=False)
        errors[str(dtype).removeprefix("torch.")] = _within(tolerance, gradient, exact)
    return ", ".join(f"{name} is off by {error:.0e}" for name, error in errors.items()), errors


def fused_rules(model: str, device: str, with_entropy: bool) -> Finding:
    both = (_gradients(model, device, torch.float32, fuse, with_entropy) for fuse in (True, False))
    error = max(_within(_TOLERANCES[torch.float32], *pair) for pair in zip(*both, strict=True))
    return f"off the eager rules by {error:.0e}", {"float32": error}


def method(name: str, model: str, device: str) -> Finding:
    """A few steps through the real loop, with its decoding workers if the device gets any."""
    if name == "foa":  # within the job, a missing package would count as a failure
        import_optional("cma", "FOA")
    with tempfile.TemporaryDirectory() as output:
        words = f"method={name} model={model} {_BRIEFLY.get(name, '')}"
        if model == "clip":
            words += f" model.checkpoint={_tiny_clip(Path(output))}"
        record = _run(words, device, output)
    counts = record["counts"]
    if record["non_finite"] or counts["skipped_non_finite"]:
        raise Failed("A prediction or a gradient was not finite.")
    if record["adapted"] and not counts["updates"]:
        raise Failed("It made no update.")
    return f"{counts['steps']} step(s), {counts['updates']} update(s)", counts


def resume(device: str) -> Finding:
    """A run that a signal stops and that is started again, against one that goes straight on."""
    words = "method=retta model=pocket_gn samples=48 lr=0.01 fuse=false save_weights=true"
    with tempfile.TemporaryDirectory() as whole, tempfile.TemporaryDirectory() as parts:
        _run(words, device, whole)
        with suppress(Interrupted):
            _run(words, device, parts, _Quiet(stop_at=2))
        _run(words, device, parts, second := _Quiet())
        if second.steps[:1] in ([], [1]):
            raise Failed("The second start did not continue from the first one's checkpoint.")
        # Two runs on a GPU differ by rounding anyway.
        error = _within(0 if device == "cpu" else 1e-2, _drift(parts), _drift(whole))
    return f"from step {second.steps[0]}, off a whole run by {error:.0e}", {"error": error}


def _tiny_clip(folder: Path) -> Path:
    towers = {"vision_cfg": {"image_size": 32, "patch_size": 8, "width": 64, "layers": 1}}
    config = towers | {"text_cfg": {"width": 16, "heads": 2, "layers": 1}, "embed_dim": 16}
    write_json(folder / "open_clip_config.json", {"model_cfg": config})
    weights = weights_file(import_open_clip().CLIP(**config))
    (folder / "open_clip_model.safetensors").write_bytes(weights)
    return folder


def _setting(model: str, device: str, dtype: torch.dtype) -> tuple[Learner, Tensor, Tensor]:
    network = from_pocket(model).network.eval()
    layout = suited_layout(network, torch.device(device))
    pair = torch.randn(2, 4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    x, v = (part.to(device, dtype, memory_format=layout) for part in pair)
    return Learner(network.to(device, dtype, memory_format=layout)), x, v  # type: ignore[call-overload]


def _gradients(
    model: str, device: str, dtype: torch.dtype, fuse: bool, with_entropy: bool = False
) -> list[Tensor]:
    """Of the score-matching loss, and perhaps of an entropy that shares its pass as in ReTTA."""
    learner, x, v = _setting(model, device, dtype)
    with learner.stepping(), running(choose_runner(fuse, x.device)):
        ((loss, logits),) = ssm(learner.predict, x, v, learner.generator("directions"))
        losses = [loss / len(x), entropy(logits).mean()][: 1 + with_entropy]
        return [learner.gradient(each, len(x), keep_graph=True) for each in losses]


def _within(tolerance: float, got: Tensor, expected: Tensor) -> float:
    error = float((got.to(expected) - expected).norm() / expected.norm())
    if not error <= tolerance:
        raise Failed(f"It is off by {error:.1e} of its length, and may be by {tolerance:g}.")
    return error


class _Quiet(Logger):
    def __init__(self, stop_at: int | None = None) -> None:
        self.stop_at, self.steps = stop_at, list[int]()

    def step(self, visit: Visit, row: Mapping[str, Any]) -> None:
        self.steps.append(row["step"])
        if row["step"] == self.stop_at:
            os.kill(os.getpid(), signal.SIGUSR2)

    def say(self, message: str) -> None:
        pass


def _run(words: str, device: str, output: str, logger: Logger | None = None) -> records.Record:
    common = ["corruption=fog", "samples=24", "batch_size=8", f"device={quoted(device)}"]
    (composed,) = Composer().sweep(parse_axes([*common, *words.split(), f"output={output}"]))
    experiment = Builder(resources := Resources()).experiment(composed)
    experiment = replace(experiment, logger=lambda: logger or _Quiet())
    (episode,) = Planner(resources).plan(experiment)
    for cause in run_job(Job(experiment, [episode]), resources).values():
        raise Failed(cause.partition(f" See {output}")[0])
    record = episode.cells[0].record()
    assert record is not None
    return record


def _drift(output: str) -> Tensor:
    adapted = load_file(next(Path(output).rglob(records.WEIGHTS)))
    source = from_pocket("pocket_gn").network.state_dict()
    return torch.cat([(adapted[name] - source[name]).flatten() for name in source])
