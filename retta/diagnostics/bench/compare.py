"""Running each contender in a fresh process, and the ratios between them."""

import multiprocessing
import sys
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict
from itertools import chain
from statistics import median
from typing import Any

import torch

from retta.diagnostics.bench.cases import (
    BASELINES,
    LATER,
    MethodMaker,
    count_step,
    gradient_error,
    time_step,
)
from retta.diagnostics.bench.host import THIN, architecture_of, check_thin, time_host
from retta.diagnostics.bench.setting import Setting
from retta.diagnostics.bench.whole_run import time_run
from retta.errors import InputError, first_line, require_choice
from retta.runs import devices
from retta.system import hardware

Figures = dict[str, Any]

GROUPS = {
    "score": ("entropy", "nested", "eager_jets", "jets"),
    "steps": (*BASELINES, "retta"),
    "plain": tuple(f"plain_{name}" for name in BASELINES),
    "run": ("run", "run_10x"),
    "precision": ("gradient_error",),
}
_DEFAULT_GROUPS = ("score", "steps", "plain", "run")
_COUNTED = ("entropy", "eager_jets", "jets", "deyo", "retta")
# The name of each ratio, the figure that it compares, its numerator and its denominator.
RATIOS = [
    ("SSM: speed-up of jets over nested autograd", "seconds", "nested", "jets"),
    ("SSM: memory of jets over nested autograd", "step_bytes", "jets", "nested"),
    ("SSM: speed-up of jets over eager jets", "seconds", "eager_jets", "jets"),
    ("SSM: time in entropy steps (the floor is 3)", "seconds", "jets", "entropy"),
    ("ReTTA step: time over a DeYO step", "seconds", "retta", "deyo"),
    *(
        (f"{n} step: speed-up over a plain loop", "seconds", f"plain_{n}", n)
        for n in BASELINES + LATER
    ),
    ("Whole run: peak memory at ten times the images", "peak_bytes", "run_10x", "run"),
]


def compare(
    setting: Setting,
    only: str = "",
    methods: Mapping[str, MethodMaker] | None = None,
    rounds: int = 1,
) -> Figures:
    """`methods` join the contenders named in `only`, and take the place of the default ones.

    With several `rounds` the contenders take turns, so a machine's slow spell hits them alike.
    """
    methods = methods or {}
    later = (each for name in LATER for each in (name, f"plain_{name}"))  # none suits every model
    choices = {name: (name,) for name in chain(*GROUPS.values(), later)} | GROUPS
    usual = [*_DEFAULT_GROUPS, "host"] if architecture_of(setting) in THIN else _DEFAULT_GROUPS
    asked = only.split(",") if only else ["counts", *([] if methods else usual)]
    for word in asked:
        require_choice("contender or group", word, [*choices, "counts", "host"])
    if "host" in asked:
        check_thin(setting)
    timed = dict.fromkeys(name for word in asked for name in choices.get(word, ()))
    timed |= {} if only == "counts" else methods
    results, counts, host = dict[str, Figures](), {}, {}
    for name in rounds * list(timed):
        print(f"Measuring {name}", file=sys.stderr)
        results[name] = _pooled(results.get(name, {}), _apart(_measure, setting, name, timed[name]))
    if "counts" in asked:
        print("Counting kernels", file=sys.stderr)
        counts = _count(setting, methods or dict.fromkeys(_COUNTED))
    if "host" in asked:
        print("Timing the host", file=sys.stderr)
        host = _apart(_measure, setting, "host")
    ratios = {
        label: results[top][figure] / results[bottom][figure]
        for label, figure, top, bottom in RATIOS
        if all(results.get(name, {}).get(figure) for name in (top, bottom))
    }
    if overhead := results.get("run_10x", {}).get("over_steps_alone"):
        ratios["Whole run: time over its steps alone"] = overhead
    return {
        "setting": asdict(setting),
        "hardware": devices.describe(torch.device(setting.device)),
        "torch": torch.__version__,
        "contenders": results,
        "counts": counts,
        "host_seconds": host,
        "ratios": ratios,
    }


def _pooled(earlier: Figures, latest: Figures) -> Figures:
    if "all_seconds" not in earlier.keys() & latest.keys():
        return earlier if "error" in earlier else latest
    times = earlier["all_seconds"] + latest["all_seconds"]
    rate = latest["images_per_second"] * latest["seconds"] / median(times)
    return latest | {"seconds": median(times), "all_seconds": times, "images_per_second": rate}


def _apart(function: Callable[..., Figures], *arguments: Any) -> Figures:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except BrokenProcessPool:
            return {"error": "killed, probably for lack of memory"}


def _measure(setting: Setting, name: str, make: MethodMaker | None = None) -> Figures:
    warnings.simplefilter("ignore")
    if not name.startswith("plain_"):  # the runner's tuning is no part of a plain loop
        hardware.keep_freed_memory()
    try:
        if name == "gradient_error":
            return gradient_error(setting)
        if name == "host":
            return time_host(setting)
        if name in GROUPS["run"]:
            return time_run(setting, max(1, setting.repeats) * (10 if name == "run_10x" else 1))
        return time_step(setting, name, make)
    except (RuntimeError, MemoryError, FloatingPointError, InputError) as error:
        is_memory = hardware.is_out_of_memory(error)
        return {
            "error": "out of memory; try a smaller --batch-size" if is_memory else first_line(error)
        }


def _count(setting: Setting, contenders: Mapping[str, MethodMaker | None]) -> Figures:
    counts = {}
    for name, make in contenders.items():
        try:
            counts[name] = count_step(setting, name, make)
        except (RuntimeError, InputError) as error:  # it reads values, or there is no compiler
            counts[name] = {"error": first_line(error)}
    return counts
