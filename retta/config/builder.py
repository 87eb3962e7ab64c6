"""From a resolved configuration to an experiment."""

from collections.abc import Callable
from functools import partial
from inspect import isclass
from typing import Any, TypeVar

from torch import nn

from retta.config.composer import Composed
from retta.config.overrides import to_overrides
from retta.config.settings import FOR_LOADING, FOR_METHODS, check_top_level, deciding_settings
from retta.config.targets import as_path, bind, part, require_arguments
from retta.config.trees import Config, omit
from retta.data.domain import CLEAN, Domain
from retta.data.samples import ALL, DataSet
from retta.errors import require, require_count
from retta.learner.wrappers import unwrapped
from retta.models.classifier import Classifier, load_classifier
from retta.runs.detection import Detection
from retta.runs.devices import settle
from retta.runs.experiment import Experiment
from retta.runs.method_factory import MethodFactory
from retta.runs.resources import Resources
from retta.streams.scenario import ORDER_OFFERS, Scenario
from retta.system.calls import SUPPLIES, open_parameters

T = TypeVar("T")
# Keys that the runner reads; the others in a method's node are its target's arguments.
_METHOD_KEYS = ("name", "title", "default_lr", "learner", "base", "fisher_samples", "described")
_METHOD_KEYS += ("table_rank", "table_note", "quick_settings")  # type: ignore[assignment]
_AS_THEY_ARE = (
    *("seed", "samples", "batch_size", "device", "workers", "checkpoint_seconds"),
    *("skip_damaged", "save_predictions", "save_weights", "deterministic"),
    *("save_logits", "save_features"),
)


class Builder:
    """Equal nodes give the very same part, so that a sweep loads and checks each only once."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self._parts: dict[tuple[object, object], Any] = {}

    def experiment(self, composed: Composed) -> Experiment:
        check_top_level(config := composed.config)
        device, precision = settle(config["device"], config["precision"])
        config = config | {"device": device, "precision": precision}
        data = self._once(_data, omit(config["data"], ["name"]))
        recipe = {key: config[key] for key in ("method", "lr", "precision", "fuse")}
        is_live = "described" in config["method"]  # the option chosen only lent it its learner
        detection = {"open_set": Detection} if config["scenario"].get("outliers") else {}
        return Experiment(
            model=self._once(_model, omit(config["model"], FOR_METHODS)),
            method=self._once(method_factory, recipe),
            data=data,
            scenario=self._once(_scenario, config["scenario"]),
            domains=_domains(config, self.resources.data(data)),
            metrics=self._once(_metrics, detection | (config.get("metrics") or {})),
            probe=config.get("probe") or False,
            cosines=int(config["cosines"] or 0),
            held_out=_held_out(config, self.resources.data(data)),
            ledger=as_path(config["ledger"]) if config["ledger"] else None,
            settings=deciding_settings(config, self.resources.files),
            overrides=to_overrides(omit(composed.choices, ["method"] * is_live)),
            default_lr=config["method"].get("default_lr", config["model"].get("lr")),
            output=as_path(config["output"]),
            logger=self._once(_logger, config["logger"]),
            **{key: config[key] for key in _AS_THEY_ARE},
        )

    def _once(self, build: Callable[[Config], T], node: Config) -> T:
        key = build, _key(node)
        if key not in self._parts:
            self._parts[key] = build(node)
        return self._parts[key]


def _key(node: Any) -> Any:
    if isinstance(node, dict):
        return tuple((key, _key(value)) for key, value in node.items())
    if type(node) is list:
        return tuple(map(_key, node))
    return repr(node) if node is None or isinstance(node, str | int | float) else id(node)


def method_factory(config: Config) -> MethodFactory:
    node, makers, where = config["method"], list[Any](), "method"
    options = node.get("learner") or {}
    require(isinstance(options, dict), "Set method.learner by its keys, such as `adapt`.")
    for key in {"lr", "precision", "seed"} & options.keys():
        require(False, f"The learner's {key} is a setting of its own. Write {key}={options[key]}.")
    frozen = options.get("frozen") or []
    require(isinstance(frozen, str | list), "Give the frozen layers as names, such as [layer4].")
    given = {key: value for key, value in omit(options, ["frozen"]).items() if value is not None}
    learner = bind({"_target_": "retta.Learner"} | given, "method.learner")
    while True:
        makers.insert(0, make := bind(omit(node, _METHOD_KEYS), where, fuse=config["fuse"]))
        require_arguments(make, where, "learner", offered=SUPPLIES)
        if "base" not in node:
            break
        node, where = node["base"], "base"
        require(isinstance(node, dict), "A method's base is a node, such as `base: ${base}`.")
    if (samples := node.get("fisher_samples")) is not None:
        require_count("fisher_samples", samples)
    return MethodFactory(
        makers,
        partial(learner, lr=config["lr"], precision=config["precision"]),
        None if frozen == "auto" else [frozen] if isinstance(frozen, str) else frozen,
        samples,
    )


def _model(node: Config) -> Callable[..., Classifier]:
    factory, output = node.get("_target_"), node.get("output")
    if isinstance(factory, nn.Module):
        factory = unwrapped(factory)
    else:
        factory = bind(omit(node, (*FOR_LOADING, "output")), "model")
        if output is not None and "output" in open_parameters(factory):  # the factory's own
            factory, output = partial(factory, output=output), None
        require_arguments(factory, "model", offered=["class_names"])
    load = partial(
        load_classifier,
        factory,
        checkpoint=as_path(node["checkpoint"]) if node.get("checkpoint") else None,
        checkpoint_part=node.get("checkpoint_part"),
        normalization=node.get("normalization", "native"),
        input=node.get("input"),
        output=output,
    )
    wanted = None if isinstance(factory, nn.Module) else open_parameters(factory).get("class_names")
    if wanted is None or wanted.default is not wanted.empty:
        load = partial(load, class_names=None)
    is_published = str(node.get("_target_")).startswith("retta.") and not node.get("checkpoint")
    has_size = is_published or (node.get("input") or {}).get("size")
    return partial(load, image_side=None) if has_size else load  # one load then serves all data


def _data(node: Config) -> Callable[..., DataSet]:
    require_arguments(make := bind(node, "data"), "data", offered=["files"])
    return make


def _scenario(node: Config) -> Scenario:
    parts = {}
    for key in {"order", "schedule"} & node.keys():
        parts[key] = made = part(node[key], f"scenario.{key}")
        if isclass(getattr(made, "func", made)):
            require_arguments(partial(made), f"scenario.{key}")
            parts[key] = made = made()
        if callable(made):
            given = ("labels", "rng") if key == "order" else ("domains",)
            offered = ORDER_OFFERS if key == "order" else ()
            require_arguments(partial(made), f"scenario.{key}", *given, offered=offered)
    scenario = bind(omit(node, ("name", "batch_size", "wild", *parts)), "scenario")(**parts)
    require(
        isinstance(scenario, Scenario),
        "scenario._target_ must give a retta.streams.scenario.Scenario. For a stream of your own, "
        "name a function as scenario.order or scenario.schedule.",
    )
    return scenario


def _metrics(node: Config) -> Config:
    metrics = {name: part(each, f"metrics.{name}") for name, each in node.items() if each}
    for name, make in metrics.items():
        require(callable(make), f"metrics.{name} must name a class, such as my_module.Brier.")
        require_arguments(partial(make), f"metrics.{name}", offered=["classes", "length"])
    return metrics


def _held_out(config: Config, data: DataSet) -> list[str]:
    given = config["held_out"] if isinstance(config["held_out"], list) else [config["held_out"]]
    names = [str(name) for name in given if name is not None]
    found = data.domains(names, config["severity"]) if names and data.natural else ()
    return sorted({domain.name for domain in found})


def _logger(node: Config) -> Any:
    return bind(node, "logger")


def _domains(config: Config, data: DataSet) -> list[Domain]:
    asked, switches = config.get("domain"), config["corruption"]
    corruptions = [name for name, is_on in switches.items() if is_on]
    require(
        corruptions or asked is not None,
        "Every corruption is switched off. For the clean inputs, write corruption=none.",
    )
    require(
        not data.natural or corruptions == [CLEAN],
        "This data set has domains of its own, and no corruptions. Choose among them with "
        "domain=, or corrupt one domain's folder with data=folder.",
    )
    if asked is None:
        return data.domains([ALL] if data.natural else corruptions, config["severity"])
    names = [str(name) for name in (asked if isinstance(asked, list) else [asked])]
    require(names, "domain=[] names no domain. Give at least one, or domain=all.")
    return data.domains(names, config["severity"])
