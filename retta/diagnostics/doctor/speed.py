"""Timing the paper's architectures on random weights, and from that its tables."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from retta.config.composer import ROOT, Composer
from retta.config.overrides import combinations
from retta.data.domain import TEST_CORRUPTIONS
from retta.diagnostics.bench.cases import time_step
from retta.diagnostics.bench.setting import Setting
from retta.diagnostics.doctor.machine import Finding
from retta.system import hardware

_TIMED = {"source": "Source", "deyo": "DeYO", "retta": "ReTTA"}
# Forward and backward passes per input, when the filters keep half. What is not timed takes as
# long per pass as DeYO does, or for the other estimators as ReTTA does.
_PASSES = {"deyo": 2.5, "tent": 2, "aea": 2, "eata": 2, "sar": 4, "tea": 45, "memo": 193}
_ESTIMATOR_PASSES = {"ssm": 6, "eq15": 7, "ssm_vr": 7, "sm": 16, "cd": 25}
_IMAGES = {"imagenet_c": 50_000, "imagenet_r": 30_000, "imagenet_v2": 10_000}
_IMAGES["imagenet_sketch"] = 50_889

Seconds = Mapping[str, Mapping[str, Any]]  # per image, by model and then by what was timed


def methods(model: str, device: str, batch_size: int, quick: bool) -> Finding:
    """Seconds per image of each timed method, and of ReTTA with eager rules beside fused ones."""
    setting = _setting(model, device, batch_size, quick)
    timed = {name: time_step(setting, name) for name in _TIMED}
    rates = [f"{_TIMED[name]} {own['images_per_second']:,.1f}" for name, own in timed.items()]
    retta, how = timed["retta"], "eager"
    if retta["fused"]:
        eager = timed["retta_eager"] = time_step(replace(setting, fuse=False), "retta")
        how = f"fused, {eager['seconds'] / retta['seconds']:.2f} times as fast as eager"
    line = f"images/s: {', '.join(rates)} ({how}; peak {retta['peak_bytes'] / 2**30:.1f} GiB)"
    seconds = {name: own["seconds"] / batch_size for name, own in timed.items()}
    return line, seconds | {"fused": retta["fused"]}


def options(model: str, device: str, batch_size: int) -> Finding:
    """Seconds per image of DeYO in each memory layout, and on a GPU with less and more TF32."""
    setting = _setting(model, device, batch_size, quick=False)
    changes: dict[str, dict[str, Any]] = {
        "channels_last": {"channels_last": True},
        "contiguous": {"channels_last": False},
    }
    if torch.device(device).type == "cuda":
        changes |= {precision: {"precision": precision} for precision in ("fp32", "tf32")}
    seconds = {
        name: time_step(replace(setting, **change), "deyo")["seconds"] / batch_size
        for name, change in changes.items()
    }
    rates = (f"{name} {1 / each:,.1f}" for name, each in seconds.items())
    return f"DeYO's images/s: {', '.join(rates)}", seconds


def tables(in_batches: Seconds, singly: Seconds) -> Finding:
    """The hours that each table's jobs take one after another, where its models were timed."""
    hours: dict[str, float | None] = {}
    for pattern in ("table*.yaml", "appendix*.yaml"):
        for path in sorted((ROOT / "sweeps").glob(pattern)):
            jobs = [job for row in Composer(path.stem).rows() for job in combinations(row)]
            seconds = [job_seconds(job, in_batches, singly) for job in jobs]
            hours[path.stem] = None if None in seconds else sum(filter(None, seconds)) / 3600
    lines = (
        f"{name:12}{'not timed' if own is None else f'{own:,.1f}':>12}"
        for name, own in hours.items()
    )
    return "\n".join(["on this device alone, with half of the inputs kept:", *lines]), hours


def job_seconds(job: Mapping[str, str], in_batches: Seconds, singly: Seconds) -> float | None:
    model, name = job["model"].removesuffix("_augreg2"), job["method"]
    is_single = job["scenario"] == "batch_size_1" and name != "memo"  # its views are its batch
    if (timed := (singly if is_single else in_batches).get(model)) is None:
        return None
    if name == "source":
        per_image = timed["source"]
    elif name == "retta" and job.get("method.ssm", "true").lower() == "true":
        passes = _ESTIMATOR_PASSES[job.get("method.estimator", "ssm")]
        per_image = timed["retta"] * passes / _ESTIMATOR_PASSES["ssm"]
    else:
        per_image = timed["deyo"] * _PASSES[job.get("base", "deyo") if name == "retta" else name]
        per_image /= _PASSES["deyo"]
    streams = 1 if "corruption" in job else len(TEST_CORRUPTIONS)
    streams *= 2 if job["scenario"] in ("label_shift", "lifelong") else 1
    return per_image * _IMAGES[job["data"]] * streams


def _setting(model: str, device: str, batch_size: int, quick: bool) -> Setting:
    hardware.keep_freed_memory()
    node = Composer().configs.tree({"model": model}).model
    architecture, top_layers = node.name.partition(".")[0], list(node.top_layers)
    precision = "tf32_conv"  # that of the paper's sweeps, whose hours are estimated from these
    setting = Setting(model, architecture, top_layers, batch_size, device, precision, 0.5, 3)
    return replace(setting, repeats=1, fuse=False) if quick else setting
