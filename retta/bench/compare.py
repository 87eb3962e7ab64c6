"""Running each contender in a fresh process, and the ratios between them."""

import multiprocessing
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict
from typing import Any

import torch

from retta.bench.contenders import BASELINES, gradient_error, time_step
from retta.bench.setting import Setting
from retta.bench.whole_run import time_run
from retta.errors import first_line, require_choice
from retta.runs import hardware

Figures = dict[str, Any]

GROUPS = {
    "score": ("entropy", "nested", "jets"),
    "steps": (*BASELINES, "retta"),
    "plain": tuple(f"plain_{name}" for name in BASELINES),
    "run": ("run", "run_10x"),
    "precision": ("gradient_error",),
}
# The name of each ratio, the figure that it compares, its numerator and its denominator.
RATIOS = [
    ("SSM: speed-up of jets over nested autograd", "seconds", "nested", "jets"),
    ("SSM: memory of jets over nested autograd", "step_bytes", "jets", "nested"),
    ("SSM: time in entropy steps (the floor is 3)", "seconds", "jets", "entropy"),
    ("ReTTA step: time over a DeYO step", "seconds", "retta", "deyo"),
    *((f"{n} step: speed-up over a plain loop", "seconds", f"plain_{n}", n) for n in BASELINES),
    ("Whole run: peak memory at ten times the images", "peak_bytes", "run_10x", "run"),
]


def compare(setting: Setting, only: str = "") -> Figures:
    choices = {name: (name,) for group in GROUPS.values() for name in group} | GROUPS
    asked = only.split(",") if only else ["score", "steps", "plain", "run"]
    for word in asked:
        require_choice("contender or group", word, choices)
    results = {}
    for name in dict.fromkeys(name for word in asked for name in choices[word]):
        print(f"Measuring {name}", file=sys.stderr)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                results[name] = pool.submit(_measure, setting, name).result()
            except BrokenProcessPool:
                results[name] = {"error": "killed, probably for lack of memory"}
    ratios = {
        label: results[top][figure] / results[bottom][figure]
        for label, figure, top, bottom in RATIOS
        if all(results.get(name, {}).get(figure) for name in (top, bottom))
    }
    if overhead := results.get("run_10x", {}).get("over_steps_alone"):
        ratios["Whole run: time over its steps alone"] = overhead
    return {
        "setting": asdict(setting),
        "hardware": hardware.describe(torch.device(setting.device)),
        "torch": torch.__version__,
        "contenders": results,
        "ratios": ratios,
    }


def summary(figures: Figures) -> str:
    setting = figures["setting"]
    lines = [
        f"{setting['model']}, batch {setting['batch_size']}, {setting['kept']:.0%} kept, "
        f"{setting['precision']}, {figures['hardware']}",
        f"{'':16}{'s/step':>9}{'images/s':>10}{'peak GiB':>10}{'step GiB':>10}",
    ]
    for name, result in figures["contenders"].items():
        if "seconds" in result:
            memory = (result[key] / 2**30 for key in ("peak_bytes", "step_bytes") if key in result)
            text = f"{result['seconds']:9.3f}{result['images_per_second']:10.1f}"
            text += "".join(f"{gib:10.2f}" for gib in memory)
        else:
            text = result.get("error") or ", ".join(f"{k} {v:.1e}" for k, v in result.items())
        lines.append(f"{name:16}{text}")
    return "\n".join([*lines, "", *(f"{k:50}{v:6.2f}" for k, v in figures["ratios"].items())])


def _measure(setting: Setting, name: str) -> Figures:
    warnings.simplefilter("ignore")
    if name not in GROUPS["plain"]:  # the runner's tuning is no part of a plain loop
        hardware.keep_freed_memory()
    try:
        if name == "gradient_error":
            return gradient_error(setting)
        if name in GROUPS["run"]:
            return time_run(setting, max(1, setting.repeats) * (10 if name == "run_10x" else 1))
        return time_step(setting, name)
    except (RuntimeError, MemoryError, FloatingPointError) as error:
        is_memory = hardware.is_out_of_memory(error)
        return {
            "error": "out of memory; try a smaller --batch-size" if is_memory else first_line(error)
        }
