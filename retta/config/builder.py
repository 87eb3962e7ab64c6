"""From a resolved configuration to an experiment."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from inspect import isclass
from typing import Any, TypeVar

from torch import nn

from retta.config.composer import Composed
from retta.config.method_nodes import (
    classes_of,
    method_factory,
    method_settings,
    traits_of,
)
from retta.config.objects import NO_OBJECTS, UserObjects
from retta.config.schema import check_values
from retta.config.settings import FOR_LOADING, FOR_METHODS, deciding_settings, name_of
from retta.config.targets import as_path, bind, part, require_arguments
from retta.config.trees import Config, omit
from retta.data.domain import ALL_CORRUPTIONS, CLEAN, Domain
from retta.data.samples import ALL, DataSet
from retta.data.torch_datasets import TorchDatasets
from retta.errors import require, require_choice
from retta.learner.precision import PRECISIONS
from retta.learner.wrappers import unwrapped
from retta.methods.method import Method
from retta.methods.state import outside_kept
from retta.models.classifier import load_classifier
from retta.models.inputs import SETTINGS as INPUT_SETTINGS
from retta.runs.devices import check_device_name, settle
from retta.runs.experiment import Experiment
from retta.runs.lane import trial_lane
from retta.runs.model_loader import ModelLoader
from retta.runs.resources import Resources
from retta.runs.scoring.detection import Detection
from retta.score.fusion import check_fuse
from retta.streams.scenario import ORDER_OFFERS, Scenario
from retta.system.calls import open_parameters

T = TypeVar("T")
_AS_THEY_ARE = (
    *("seed", "samples", "batch_size", "device", "workers", "checkpoint_seconds", "rerun"),
    *("skip_damaged", "deterministic"),
    *("save_predictions", "save_weights", "save_logits", "save_features"),
)


class Builder:
    """Equal nodes give the very same part, so that a sweep loads and checks each only once."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self._built: dict[tuple[object, ...], Any] = {}
        self._latest: tuple[object, Any] = None, None

    def experiment(self, composed: Composed, objects: UserObjects = NO_OBJECTS) -> Experiment:
        config = _settled(composed.config)
        method, model, scenario = config["method"], config["model"], config["scenario"]
        data = self._once(_data, omit(config["data"], ["name"]), objects.data)
        for_method = {key: config[key] for key in ("method", "lr", "precision", "fuse")}
        detection = {"open_set": Detection} if scenario.get("outliers") else {}
        metrics = detection | (config["metrics"] or {})
        classes = self._once(classes_of, method)
        return Experiment(
            model=self._once(_model, omit(model, FOR_METHODS), objects.model),
            method=self._once(method_factory, for_method, objects.method),
            data=data,
            scenario=self._once(_scenario, scenario, objects.order, objects.schedule),
            domains=_domains(config, self.resources.data(data)),
            metrics=self._once(_metrics, metrics, objects.metrics),
            probe=config["probe"] or False,
            cosines=int(config["cosines"] or 0),
            held_out=_held_out(config, self.resources.data(data)),
            ledger=as_path(config["ledger"]) if config["ledger"] else None,
            settings=deciding_settings(
                _naming(config, objects), method_settings(method, classes), self.resources.files
            ),
            traits=traits_of(method, classes),
            default_lr=method.get("default_lr", model.get("lr")),
            output=as_path(config["output"]),
            logger=self._once(_logger, config["logger"]),
            **{key: config[key] for key in _AS_THEY_ARE},
        )

    def built_method(self, experiment: Experiment) -> Method:
        """Return its method, to ask it about itself. The seed is the same for all."""
        key = experiment.model, experiment.data, id(experiment.method)
        if key != self._latest[0]:  # each holds a copy of the model
            with outside_kept(experiment.method.makers):
                self._latest = key, trial_lane(replace(experiment, seed=0), self.resources).method
        return self._latest[1]

    def _once(self, build: Callable[..., T], node: Config, *objects: object) -> T:
        key = build, repr(node), *map(id, objects)
        if key not in self._built:  # the objects are kept, so that their ids stay theirs
            self._built[key] = build(node, *objects), objects
        return self._built[key][0]


def _settled(config: Config) -> Config:
    """Check the values, and return them with the device and the precision that the job will use."""
    check_values(config)
    require_choice("precision", config["precision"], PRECISIONS)
    check_device_name(config["device"])
    check_fuse(config["fuse"])
    device, precision = settle(config["device"], config["precision"])
    return config | {"device": device, "precision": precision}


def _naming(config: Config, objects: UserObjects) -> Config:
    """Return the configuration with the names of the order, schedule and metrics that are given."""

    def named(node: Config | None, given: Mapping[str, Any]) -> Config:
        return (node or {}) | {key: {"_target_": name_of(each)} for key, each in given.items()}

    return config | {
        "scenario": named(config["scenario"], objects.of_scenario),
        "metrics": named(config["metrics"], objects.metrics or {}),
    }


def _model(node: Config, module: nn.Module | None) -> ModelLoader:
    stated, output = node.get("input") or {}, node.get("output")
    require(isinstance(stated, dict), "Set model.input by its keys, such as model.input.size.")
    for key in (key for key in stated if stated[key] is not None):
        require_choice("setting of model.input", key, INPUT_SETTINGS)
    factory: Any
    if module is None:
        factory = bind(omit(node, (*FOR_LOADING, "output")), "model")
        if output is not None and "output" in open_parameters(factory):  # the factory's own
            factory = partial(factory, output=output)
            output = None
        require_arguments(factory, "model", offered=["class_names"])
    else:
        factory = unwrapped(module)
    load = partial(
        load_classifier,
        factory,
        checkpoint=as_path(node["checkpoint"]) if node.get("checkpoint") else None,
        checkpoint_part=node.get("checkpoint_part"),
        normalization=node.get("normalization", "native"),
        input=node.get("input"),
        output=output,
    )
    if module is not None:
        return ModelLoader(load, needs_image_side=not stated.get("size"))
    names = open_parameters(factory).get("class_names")
    is_published = node["_target_"].startswith("retta.") and not node.get("checkpoint")
    return ModelLoader(
        load,
        needs_image_side=not (is_published or stated.get("size")),
        needs_class_names=names is not None and names.default is names.empty,
    )


def _data(node: Config, given: Any) -> Callable[..., DataSet]:
    datasets = given if isinstance(given, Mapping) else {"data": given}
    make = bind(node, "data", None if given is None else partial(TorchDatasets, datasets))
    require_arguments(make, "data", offered=["files"])
    return make


def _scenario(node: Config, order: Any, schedule: Any) -> Scenario:
    parts = {}
    if order is not None or "order" in node:
        given = part(node["order"], "scenario.order") if order is None else order
        parts["order"] = _of_stream(given, "scenario.order", ("labels", "rng"), ORDER_OFFERS)
    if schedule is not None or "schedule" in node:
        given = part(node["schedule"], "scenario.schedule") if schedule is None else schedule
        parts["schedule"] = _of_stream(given, "scenario.schedule", ("domains",), ())
    scenario = bind(omit(node, ("name", "batch_size", "wild", *parts)), "scenario")(**parts)
    require(
        isinstance(scenario, Scenario),
        "scenario._target_ must give a retta.streams.scenario.Scenario. For a stream of your own, "
        "name a function as scenario.order or scenario.schedule.",
    )
    return scenario


def _of_stream(given: Any, where: str, takes: tuple[str, ...], offered: tuple[str, ...]) -> Any:
    """Return an order or a schedule, checked. A class is built first."""
    if isclass(getattr(given, "func", given)):
        require_arguments(given, where)
        given = given()
    if callable(given):
        require_arguments(given, where, *takes, offered=offered)
    return given


def _metrics(node: Config, given: Mapping[str, Any] | None) -> Config:
    metrics = {name: part(each, f"metrics.{name}") for name, each in node.items() if each}
    for name, metric in (given or {}).items():
        is_made = not isclass(metric) and hasattr(metric, "update")  # each cell needs its own
        metrics[name] = partial(copy.deepcopy, metric) if is_made else metric
    for name, make in metrics.items():
        require(callable(make), f"metrics.{name} must name a class, such as my_module.Brier.")
        require_arguments(make, f"metrics.{name}", offered=["classes", "length"])
    return metrics


def _held_out(config: Config, data: DataSet) -> list[str]:
    names = _names(config["held_out"])
    found = data.domains(names, config["severity"]) if names and data.natural else ()
    return sorted({domain.name for domain in found})


def _logger(node: Config) -> Any:
    return bind(node, "logger")


def _domains(config: Config, data: DataSet) -> list[Domain]:
    switches = config["corruption"]
    for name in (name for name, is_on in switches.items() if not is_on):
        require_choice("corruption", name, (*ALL_CORRUPTIONS, CLEAN))
    corruptions = [name for name, is_on in switches.items() if is_on]
    require(
        corruptions or config["domain"] is not None,
        "Every corruption is switched off. For the clean inputs, write corruption=none.",
    )
    require(
        not data.natural or corruptions == [CLEAN],
        "This data set has domains of its own, and no corruptions. Choose among them with "
        "domain=, or corrupt one domain's folder with data=folder.",
    )
    if config["domain"] is None:
        return data.domains([ALL] if data.natural else corruptions, config["severity"])
    names = _names(config["domain"])
    require(names, "domain=[] names no domain. Give at least one, or domain=all.")
    return data.domains(names, config["severity"])


def _names(given: object) -> list[str]:
    names = given if isinstance(given, list) else [given]
    return [str(name) for name in names if name is not None]
