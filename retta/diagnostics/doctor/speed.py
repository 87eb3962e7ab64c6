"""Timing the paper's architectures on random weights, and from that its tables."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from retta.config.builder import Builder
from retta.config.composer import ROOT, Composer
from retta.config.overrides import Choices, combinations, parse_axes, to_overrides
from retta.config.trees import is_under
from retta.diagnostics.doctor.machine import Finding
from retta.diagnostics.rig import Rig, Setting, rigged
from retta.diagnostics.timing import Contender, stepper, time_step
from retta.errors import InputError
from retta.runs.resources import Resources

_TIMED = {"source": "Source", "deyo": "DeYO", "retta": "ReTTA"}
_YARDSTICK = "deyo"  # a method that is not timed takes as long for each pass as this one
_IMAGENET_IMAGES = 50_000  # for a data set that does not state its number

Seconds = Mapping[str, Mapping[str, Any]]  # per image, by model and then by what was timed


def methods(model: str, device: str, batch_size: int, quick: bool) -> Finding:
    """Find the seconds per image of each timed method, and of ReTTA with eager rules too."""
    setting = _setting(model, device, batch_size)
    if quick:
        setting = replace(setting, repeats=1, fuse=False)
    timed = {name: time_step(setting, _method(name)) for name in _TIMED}
    rates = [f"{title} {timed[name]['images_per_second']:,.1f}" for name, title in _TIMED.items()]
    retta = timed["retta"]
    how = "eager"
    if retta["fused"]:
        eager = timed["retta_eager"] = time_step(replace(setting, fuse=False), _method("retta"))
        how = f"fused, {eager['seconds'] / retta['seconds']:.2f} times as fast as eager"
    line = f"images/s: {', '.join(rates)} ({how}; peak {retta['peak_bytes'] / 2**30:.1f} GiB)"
    seconds = {name: figures["seconds"] / batch_size for name, figures in timed.items()}
    return Finding(line, seconds | {"fused": retta["fused"]})


def options(model: str, device: str, batch_size: int) -> Finding:
    """Find DeYO's seconds per image in each memory layout, and on a GPU with less and more TF32."""
    setting = _setting(model, device, batch_size)
    deyo = _method("deyo")
    timed = {
        "channels_last": time_step(setting, deyo, is_channels_last=True),
        "contiguous": time_step(setting, deyo, is_channels_last=False),
    }
    if torch.device(device).type == "cuda":
        timed |= {p: time_step(replace(setting, precision=p), deyo) for p in ("fp32", "tf32")}
    rates = (f"{name} {figures['images_per_second']:,.1f}" for name, figures in timed.items())
    seconds = {name: figures["seconds"] / batch_size for name, figures in timed.items()}
    return Finding(f"DeYO's images/s: {', '.join(rates)}", seconds)


def tables(
    in_batches: Seconds, singly: Seconds, patterns: tuple[str, ...] = ("table*", "appendix*")
) -> Finding:
    """Find the hours that each table's jobs take one after another, if its models were timed."""
    paths = [path for each in patterns for path in sorted((ROOT / "sweeps").glob(f"{each}.yaml"))]
    hours: dict[str, float | None] = {}
    with rigged(Setting("pocket_bn", 2, "cpu", fuse=False)) as rig:
        costs = _Costs(rig, in_batches, singly)
        for path in paths:
            jobs = [job for row in Composer(path.stem).rows() for job in combinations(row)]
            seconds = [costs.seconds(job) for job in jobs]
            hours[path.stem] = None if None in seconds else sum(filter(None, seconds)) / 3600
    lines = (
        f"{name:12}{'not timed' if total is None else f'{total:,.1f}':>12}"
        for name, total in hours.items()
    )
    heading = "on this device alone, with half of the inputs kept:"
    return Finding("\n".join([heading, *lines]), hours)


class _Work(NamedTuple):
    passes: float  # forward and backward, for each input
    makes_batches: bool  # of its own, such as of an input's views


class _Costs:
    """Scales the timings by the passes that each method makes on a small model."""

    def __init__(self, rig: Rig, in_batches: Seconds, singly: Seconds) -> None:
        self._architecture = cache(_architecture)
        self._in_batches = {self._architecture(model): in_batches[model] for model in in_batches}
        self._singly = {self._architecture(model): singly[model] for model in singly}
        self._work = cache(partial(_work, rig))
        self._stream = cache(partial(_stream, rig.composer, Builder(Resources())))

    def seconds(self, job: Choices) -> float | None:
        architecture = self._architecture(job["model"])
        if architecture not in self._in_batches:
            return None
        inputs, batch_size = self._stream(_overrides(job, "data", "scenario", "corruption"))
        work = self._work(_overrides(job, "method", "base"))
        is_single = batch_size == 1 and not work.makes_batches
        timed = (self._singly if is_single else self._in_batches).get(architecture)
        if timed is None:
            return None
        like = job["method"] if job["method"] in _TIMED else _YARDSTICK
        return inputs * timed[like] * work.passes / self._work((f"method={like}",)).passes


def _work(rig: Rig, overrides: tuple[str, ...]) -> _Work:
    learner, step, _ = stepper(rig, Contender(overrides))
    sizes = []
    learner.model.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].shape[0]))
    step()
    size = rig.setting.batch_size
    passes = (learner.counts["forward"] + learner.counts["backward"]) / size
    return _Work(passes, max(sizes) > size)


def _stream(composer: Composer, builder: Builder, overrides: tuple[str, ...]) -> tuple[float, int]:
    """Return a job's number of inputs and its batch size, from its stream on the pocket set."""
    grid = parse_axes(overrides)
    config = composer.sweep(grid)[0].config
    domains = ",".join(name for name, is_on in config["corruption"].items() if is_on)
    (small,) = composer.sweep({"scenario": grid["scenario"], "domain": [f"[{domains}]"]})
    experiment, resources = builder.experiment(small), builder.resources
    first = experiment.domains[0]
    repeats = resources.stream_length(experiment, first) / len(resources.opener(experiment)(first))
    legs = sum(map(len, experiment.scenario.episodes(experiment.domains)))
    return config["data"].get("images", _IMAGENET_IMAGES) * repeats * legs, config["batch_size"]


def _architecture(model: str) -> str | None:
    try:
        return Setting(model, 1, "cpu").architecture()
    except InputError:  # a text model, which has no form with random weights
        return None


def _overrides(job: Choices, *parents: str) -> tuple[str, ...]:
    return tuple(to_overrides({key: job[key] for key in job if is_under(key, parents)}))


def _method(name: str) -> Contender:
    return Contender([f"method={name}"])


def _setting(model: str, device: str, batch_size: int) -> Setting:
    return Setting(model, batch_size, device, precision="tf32_conv")  # as in the paper's sweeps
