"""The time that a step costs the host: the paper's layers, too thin for arithmetic to count.

A GPU cannot finish a step sooner than Python can issue it, whatever the batch.
"""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import timm
import torch

from retta.diagnostics.bench.cases import BASELINES, build_method, fixed_share_learner
from retta.diagnostics.bench.setting import Setting
from retta.errors import require

_SIDE, _STEPS = 64, 20
_THIN_RESNET = {"channels": (4, 4, 4, 4), "zero_init_last": False}
THIN: dict[str, dict[str, Any]] = {
    "resnet50": _THIN_RESNET,
    "resnet50_gn": _THIN_RESNET | {"norm_layer": partial(timm.layers.GroupNorm, num_groups=2)},
    "vit_base_patch16_224": {"img_size": _SIDE, "embed_dim": 24, "num_heads": 2},
}


def architecture_of(setting: Setting) -> str:
    return setting.architecture.partition(".")[0]


def check_thin(setting: Setting) -> None:
    require(
        architecture_of(setting) in THIN,
        f"{setting.model} has no thin form on which to time the host. "
        "Use --model resnet50_bn, resnet50_gn or vit_b_ln.",
    )


def time_host(setting: Setting) -> dict[str, float]:
    """The least seconds of each step, on one thread of the CPU and with every input kept."""
    torch.set_num_threads(1)
    seconds = {name: _least_seconds(setting, name, False) for name in ("source", *BASELINES)}
    seconds["retta, eager"] = _least_seconds(setting, "retta", False)
    if setting.fuse:
        seconds["retta, fused"] = _least_seconds(setting, "retta", True)
    return seconds


def _least_seconds(setting: Setting, name: str, fuse: bool) -> float:
    torch.manual_seed(0)
    architecture = architecture_of(setting)
    network = timm.create_model(architecture, num_classes=10, **THIN[architecture])
    network.eval().to(memory_format=torch.channels_last)
    learner = fixed_share_learner(replace(setting, precision="fp32"), network, name)
    images = torch.randn(2 if learner.couples_inputs else 1, 3, _SIDE, _SIDE)
    images = images.contiguous(memory_format=torch.channels_last)
    learner.kept = len(images)  # type: ignore[attr-defined]
    method, times = build_method(name, learner, fuse), []
    for _ in range(1 + _STEPS * setting.repeats):
        start = time.process_time()
        method(images)
        times.append(time.process_time() - start)
    return min(times)
