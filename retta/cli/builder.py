"""From a resolved configuration to the objects that a job runs with."""

import json
import logging
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from retta.cli.composer import Composed, Config
from retta.cli.settings import FOR_LOADING, FOR_METHODS, check_top_level, deciding_settings, omit
from retta.cli.targets import as_path, bind, require_arguments
from retta.data.listing import FileLists
from retta.data.samples import DataSet
from retta.errors import require, require_count
from retta.learner import Learner
from retta.methods.method import Method
from retta.models.classifier import Classifier, load_classifier, top_layers
from retta.models.text import TextInput
from retta.runs.job import Job
from retta.runs.loggers import Logger
from retta.score.fusion import Fuse

# Keys that the runner reads; the others in a method's node are its target's arguments.
_METHOD_KEYS = ("name", "title", "default_lr", "learner", "base", "fisher_samples")

logging.getLogger("hydra.utils").disabled = True  # it would repeat our import errors


def build_job(composed: Composed, files: FileLists) -> Job:
    config = composed.config
    check_top_level(config)
    model, method = omit(config["model"], FOR_METHODS), config["method"]
    load = partial(_classifier, json.dumps(model, sort_keys=True))
    data = _data(json.dumps(omit(config["data"], ["name"]), sort_keys=True), files)
    corruptions = list(config["corruption"])
    scenario = bind(omit(config["scenario"], ("name", "batch_size", "wild")), "scenario")()
    for severity in scenario.severities(config["severity"]):
        data.check(data.domains(corruptions, severity))
    fisher_samples = method.get("base", method).get("fisher_samples")
    if fisher_samples is not None:
        require_count("fisher_samples", fisher_samples)
    return Job(
        load_classifier=load,
        make_learner=partial(build_learner, config),
        make_method=lambda learner, **shared: build_method(
            method, load(), learner, fuse=config["fuse"], **shared
        ),
        fisher_samples=fisher_samples,
        data=data,
        scenario=scenario,
        corruptions=corruptions,
        settings=deciding_settings(config),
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
    node: Config,
    classifier: Classifier,
    learner: Learner,
    where: str = "method",
    fuse: Fuse = "auto",
    **shared: Any,
) -> Method:
    first: Learner | Method = learner
    if "base" in node:
        first, shared = build_method(node["base"], classifier, learner, "base", fuse, **shared), {}
    normalisation = {key: classifier.input_settings().get(key) for key in ("mean", "std")}
    make = bind(omit(node, _METHOD_KEYS), where, fuse=fuse, **normalisation, **shared)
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
    factory = bind(omit(node, FOR_LOADING), "model")
    require_arguments(factory, "model")
    return load_classifier(
        factory, checkpoint, node.get("normalization", "native"), node.get("input")
    )


@cache
def _data(node_as_json: str, files: FileLists) -> DataSet:
    """Shared between jobs, so that a manifest or a file of reviews is read once."""
    return bind(json.loads(node_as_json), "data", files=files)()
