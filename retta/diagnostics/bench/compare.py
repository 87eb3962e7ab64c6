"""Which contenders there are, running each in a fresh process, and the ratios between them."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from typing import Any

import torch

from retta.config.composer import Composer
from retta.config.overrides import parse_axes, to_overrides
from retta.config.trees import is_under
from retta.diagnostics import timing
from retta.diagnostics.bench.reference_loops import PLAIN_LOOPS
from retta.diagnostics.rig import THIN, Setting
from retta.diagnostics.subprocesses import Call, run_apart
from retta.diagnostics.timing import LOSSES, Contender, Figures
from retta.errors import require, require_choice
from retta.runs import devices

_BASELINES = ("tent", "eata", "sar", "deyo")
CONTENDERS = {
    **{name: Contender(["method=tent"], loss=name) for name in LOSSES},
    **{name: Contender([f"method={name}"]) for name in ("source", "retta", *PLAIN_LOOPS)},
    **{f"plain_{name}": Contender([f"method={name}"], plain_loop=name) for name in PLAIN_LOOPS},
}
_RUNS = {"run": 1, "run_10x": 10}  # of DeYO, with so many steps for each repeat
_GROUPS = {
    "score": tuple(LOSSES),
    "steps": (*_BASELINES, "retta"),
    "plain": tuple(f"plain_{name}" for name in _BASELINES),
    "run": tuple(_RUNS),
    "precision": ("gradient_error",),
}
_USUAL = ("counts", "score", "steps", "plain", "run")
_COUNTED = ("entropy", "eager_jets", "jets", "deyo", "retta")
# The name of each ratio, the figure that it compares, its numerator and its denominator.
_RATIOS = [
    ("SSM: speed-up of jets over nested autograd", "seconds", "nested", "jets"),
    ("SSM: memory of jets over nested autograd", "step_bytes", "jets", "nested"),
    ("SSM: speed-up of jets over eager jets", "seconds", "eager_jets", "jets"),
    ("SSM: time in entropy steps (the floor is 3)", "seconds", "jets", "entropy"),
    ("ReTTA step: time over a DeYO step", "seconds", "retta", "deyo"),
    *((f"{n} step: speed-up over a plain loop", "seconds", f"plain_{n}", n) for n in PLAIN_LOOPS),
    ("Whole run: peak memory at ten times the images", "peak_bytes", "run_10x", "run"),
]


def configured(setting: Setting, overrides: Sequence[str]) -> dict[str, Contender]:
    """Return the methods that these overrides sweep, each under a name that tells it apart."""
    composer = Composer(config_dir=setting.config_dir)
    typed = composer.grid(overrides)
    for key in typed:
        require(
            is_under(key, ("method", "base")),
            f"retta bench takes only a method's settings, not {key}. See its --help for the rest.",
        )
    contenders = {}
    for choices, config in composer.sweep(typed | parse_axes(setting.overrides)) if typed else ():
        given = {key: value for key, value in choices.items() if key in typed}
        swept = {key: given[key] for key in given if len(typed[key]) > 1 and key != "method"}
        name = " ".join([config["method"]["name"], *to_overrides(swept)])
        contenders[name] = Contender(to_overrides(given))
    return contenders


def compare(
    setting: Setting, only: Sequence[str], methods: Mapping[str, Contender], rounds: int = 1
) -> Figures:
    """Measure the contenders and groups in `only`, and the `methods`, or else the usual ones.

    With several `rounds` the contenders take turns, so a machine's slow spell hits them alike.
    """
    architecture = setting.architecture()
    asked = list(only) or (["counts"] if methods else list(_USUAL))
    if not only and not methods and architecture in THIN:
        asked.append("host")
    known = [*CONTENDERS, *_GROUPS, *chain(*_GROUPS.values()), "counts", "host"]
    for name in asked:
        require_choice("contender or group", name, dict.fromkeys(known))
    require(
        "host" not in asked or architecture in THIN,
        f"{setting.model} has no thin form on which to time the host. "
        "Use --model resnet50_bn, resnet50_gn or vit_b_ln.",
    )
    timed = [
        name
        for each in asked
        if each not in ("counts", "host")
        for name in _GROUPS.get(each, [each])
    ]
    if list(only) != ["counts"]:
        timed += methods
    results: dict[str, Figures] = {}
    for name in list(dict.fromkeys(timed)) * rounds:
        latest = _time(setting, name, CONTENDERS | dict(methods))
        results[name] = _pooled(results.get(name, {}), latest, setting.batch_size)
    return {
        "setting": asdict(setting) | {"architecture": architecture},
        "hardware": devices.describe(torch.device(setting.device)),
        "torch": torch.__version__,
        "contenders": results,
        "counts": _count(setting, methods) if "counts" in asked else {},
        "host_seconds": _time_host(setting) if "host" in asked else {},
        "ratios": _ratios(results),
    }


def _time(setting: Setting, name: str, contenders: Mapping[str, Contender]) -> Figures:
    if name in contenders:
        return _measure(name, "time_step", setting, contenders[name])
    if name in _RUNS:
        steps = max(1, setting.repeats) * _RUNS[name]
        return _measure(name, "time_run", setting, CONTENDERS["deyo"], steps)
    losses = {
        "entropy_gradient_error": CONTENDERS["entropy"],
        "ssm_gradient_error": CONTENDERS["jets"],
    }
    return _measure(name, "gradient_error", setting, losses)


def _count(setting: Setting, methods: Mapping[str, Contender]) -> Figures:
    counted = dict(methods) or {name: CONTENDERS[name] for name in _COUNTED}
    counts = _measure("kernels", "count_steps", setting, counted)
    return dict.fromkeys(counted, counts) if "error" in counts else counts


def _time_host(setting: Setting) -> Figures:
    contenders = {name: CONTENDERS[name] for name in ("source", *_BASELINES)}
    contenders["retta, eager"] = Contender(["method=retta", "fuse=false"])
    if setting.fuse:
        contenders["retta, fused"] = Contender(["method=retta", "fuse=true"])
    return _measure("the host", "time_host", setting, contenders)


def _measure(name: str, function: str, *arguments: Any) -> Figures:
    print(f"Measuring {name}", file=sys.stderr)
    ((_, outcome),) = run_apart([Call(name, f"{timing.__name__}:{function}", arguments)])
    return outcome.value if outcome.status == "ok" else {"error": outcome.cause}


def _pooled(earlier: Figures, latest: Figures, batch_size: int) -> Figures:
    if "all_seconds" in earlier and "all_seconds" in latest:
        return latest | timing.speed_of(earlier["all_seconds"] + latest["all_seconds"], batch_size)
    return earlier if "error" in earlier else latest


def _ratios(results: Mapping[str, Figures]) -> dict[str, float]:
    ratios = {
        label: results[top][figure] / results[bottom][figure]
        for label, figure, top, bottom in _RATIOS
        if all(results.get(name, {}).get(figure) for name in (top, bottom))
    }
    if overhead := results.get("run_10x", {}).get("over_steps_alone"):
        ratios["Whole run: time over its steps alone"] = overhead
    return ratios
