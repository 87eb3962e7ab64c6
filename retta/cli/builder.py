"""From a resolved configuration to the objects that a job runs with."""

import json
import logging
from collections.abc import Mapping
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from retta.catalogue import ALL_CORRUPTIONS, CLEAN
from retta.cli.composer import Composed, Config
from retta.cli.targets import as_path, bind, require_arguments
from retta.data.listing import FileLists
from retta.data.samples import DataSet
from retta.data.tables import read_manifest
from retta.errors import require, require_choice, require_count, require_range
from retta.hashing import digest
from retta.learner import Learner
from retta.methods.method import Method
from retta.models.classifier import Classifier, load_classifier, top_layers
from retta.models.text import TextInput
from retta.precision import PRECISIONS
from retta.runs.hardware import check_device_name
from retta.runs.job import Job
from retta.runs.loggers import Logger

# Keys that the runner reads; the others in a node are its target's arguments.
_FOR_METHODS = ("lr", "top_layers", "tuned", "pocket")
_FOR_LOADING = ("checkpoint", "normalization", "input")
_METHOD_KEYS = ("name", "title", "default_lr", "learner", "base", "fisher_samples")
_DATA_PLACES = ("root", "clean", "manifest", "list", "classes", "folders", "names", "partial")
_SWITCHES = ("skip_damaged", "save_predictions", "save_weights", "dry_run", "pocket")

logging.getLogger("hydra.utils").disabled = True  # it would repeat our import errors


def build_job(composed: Composed, files: FileLists) -> Job:
    config = composed.config
    _check_top_level(config)
    model, method = _omit(config["model"], _FOR_METHODS), config["method"]
    load = partial(_classifier, json.dumps(model, sort_keys=True))
    data = _data(json.dumps(_omit(config["data"], ["name"]), sort_keys=True), files)
    corruptions = list(config["corruption"])
    scenario = bind(_omit(config["scenario"], ("name", "batch_size", "wild")), "scenario")()
    for severity in scenario.severities(config["severity"]):
        data.check(corruptions, severity)
    fisher_samples = method.get("base", method).get("fisher_samples")
    if fisher_samples is not None:
        require_count("fisher_samples", fisher_samples)
    return Job(
        load_classifier=load,
        make_learner=partial(build_learner, config),
        make_method=lambda learner, **shared: build_method(method, load(), learner, **shared),
        fisher_samples=fisher_samples,
        data=data,
        scenario=scenario,
        corruptions=corruptions,
        settings=_deciding_settings(config),
        overrides=composed.overrides,
        output=as_path(config["output"]),
        **{key: config[key] for key in ("severity", "seed", "samples", "batch_size")},
        **{key: config[key] for key in ("device", "workers", "checkpoint_seconds")},
        **{key: config[key] for key in ("skip_damaged", "save_predictions", "save_weights")},
    )


def build_learner(config: Config, classifier: Classifier) -> Learner:
    options = config["method"].get("learner") or {}
    require(isinstance(options, dict), "Set method.learner by its keys, such as `adapt`.")
    frozen = options.get("frozen") or []
    require(isinstance(frozen, str | list), "Give the frozen layers as names, such as [layer4].")
    frozen = top_layers(classifier.network) if frozen == "auto" else frozen
    frozen = [*([frozen] if isinstance(frozen, str) else frozen), *classifier.fixed_layers]
    make = bind({"_target_": "retta.Learner"} | options | {"frozen": frozen}, "method.learner")
    return make(classifier.network, config["lr"], precision=config["precision"])


def build_method(
    node: Config, classifier: Classifier, learner: Learner, where: str = "method", **shared: Any
) -> Method:
    first: Learner | Method = learner
    if "base" in node:
        first, shared = build_method(node["base"], classifier, learner, "base", **shared), {}
    normalisation = {key: classifier.input_settings().get(key) for key in ("mean", "std")}
    make = bind(_omit(node, _METHOD_KEYS), where, **normalisation, **shared)
    require_arguments(make, where, first)
    method = make(first)
    require(isinstance(method, Method), f"{where}._target_ must be a subclass of retta.Method.")
    require(
        not (method.needs_images and isinstance(classifier.input, TextInput)),
        f"This {where}, {node.get('name')}, needs an image model. For text use method=tent, or "
        "ReTTA with base=filter and a score-matching estimator.",
    )
    return method


def build_logger(config: Config, group: str) -> Logger:
    return bind(config["logger"], "logger", group=group)()


@lru_cache(3)
def _classifier(node_as_json: str) -> Classifier:
    node = json.loads(node_as_json)
    checkpoint = Path(node["checkpoint"]).expanduser() if node.get("checkpoint") else None
    factory = bind(_omit(node, _FOR_LOADING), "model")
    require_arguments(factory, "model")
    return load_classifier(
        factory, checkpoint, node.get("normalization", "native"), node.get("input")
    )


@cache
def _data(node_as_json: str, files: FileLists) -> DataSet:
    """Shared between jobs, so that a manifest or a file of reviews is read once."""
    return bind(json.loads(node_as_json), "data", files=files)()


def _deciding_settings(config: Config) -> Config:
    """What decides a job's results, beside its seed, corruptions and weights. No paths."""
    model = _omit(config["model"], (*_FOR_METHODS, *_FOR_LOADING))
    model["own_checkpoint"] = bool(config["model"].get("checkpoint")) or None
    if "/" in str(model.get("name")) and as_path(model["name"]).is_dir():
        model["name"] = "local"
    data = _omit(config["data"], (*_DATA_PLACES, "_target_"))
    if subset := config["data"].get("list"):
        data["list"] = digest([entry.path for entry in read_manifest(as_path(subset))])[:8]

    def method(node: Config) -> Config:
        draws_by_chunk = node.get("estimator") in ("sm", "cd")
        own = _omit(node, ["default_lr"] if draws_by_chunk else ["default_lr", "chunk"])
        return own | {"base": method(own["base"])} if "base" in own else own

    return _canonical(
        {
            "method": method(config["method"]),
            "model": model,
            "data": data,
            "scenario": _omit(config["scenario"], ("_target_", "batch_size", "wild")),
            **{key: config[key] for key in ("lr", "batch_size", "samples", "precision")},
        }
    )


def _canonical(value: Any) -> Any:
    """1.0 and 1 are the same setting, and JSON has no infinity."""
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items()}
    if isinstance(value, float):
        return int(value) if value.is_integer() else value if abs(value) < 1e300 else str(value)
    return value


def _check_top_level(config: Config) -> None:
    require_count("seed", config["seed"], 0)
    require_count("batch_size", config["batch_size"])
    require_choice("severity", config["severity"], range(1, 6))
    require_range("lr", config["lr"], 0, 1e6)
    require_range("checkpoint_seconds", config["checkpoint_seconds"], 0)
    require_choice("precision", config["precision"], PRECISIONS)
    check_device_name(config["device"])
    for key, least in (("samples", 1), ("workers", 0)):
        if config[key] is not None:
            require_count(key, config[key], least)
    for key in _SWITCHES:
        require(isinstance(config[key], bool), f"{key} must be true or false, not {config[key]!r}.")
    for name in config["corruption"]:
        require_choice("corruption", name, (*ALL_CORRUPTIONS, CLEAN))
    for group in ("method", "data"):
        require("name" in config[group], f"The {group}'s YAML file needs a `name`.")


def _omit(node: Mapping[str, Any], keys: Any) -> Config:
    return {key: value for key, value in node.items() if key not in keys}
