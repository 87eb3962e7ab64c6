"""The settings of a cell: the values of a resolved configuration that decide its result."""

from collections.abc import Mapping
from inspect import isclass, isroutine
from typing import Any

from retta.config.targets import as_path, locate
from retta.config.trees import Config, omit
from retta.data.listing import FileLists
from retta.data.spelling import SPLITS
from retta.runs.code.by_value import qualified_name
from retta.streams.scenario import Scenario
from retta.system.hashing import digest

# Keys of the model's node that are no arguments of its factory.
FOR_METHODS = ("lr", "top_layers", "tuned", "pocket")
FOR_LOADING = ("checkpoint", "checkpoint_part", "normalization", "input")
_DATA_PLACES = (
    *("root", "clean", "manifest", "list", "lists", "classes", "folders", "names", "partial"),
    *("sizes", "labels"),
)


def deciding_settings(config: Config, method: Config, files: FileLists) -> Config:
    """Return what decides a job's results, beside its seed, domains and weights. It has no paths.

    `method` is that part of them.
    """
    settings = {
        "method": method | {"oracle": True} if config["oracle"] else method,
        "model": _of_model(config["model"]),
        "data": _of_data(config["data"], files),
        "scenario": _of_scenario(config["scenario"]),
    }
    if config["metrics"]:
        settings["metrics"] = {name: _as_node(each) for name, each in config["metrics"].items()}
    measuring = {"probe": config["probe"], "cosines": int(config["cosines"] or 0)}
    return canonical(
        settings
        | {key: value for key, value in measuring.items() if value}
        | {key: config[key] for key in ("lr", "batch_size", "samples", "precision")}
    )


def name_of(part: Any) -> str:
    """Return the name of a function or class, or else of the object's class."""
    part = getattr(part, "func", part)
    return qualified_name(part if isclass(part) or isroutine(part) else type(part))


def _of_model(node: Config) -> Config:
    model = omit(node, (*FOR_METHODS, *FOR_LOADING, "robustbench_dir"))
    model["own_checkpoint"] = bool(node.get("checkpoint")) or None
    name = str(model.get("name"))
    if "/" in name and as_path(name.removeprefix("local-dir:")).is_dir():
        model["name"] = "local"
    return model


def _of_data(node: Config, files: FileLists) -> Config:
    data = omit(node, (*_DATA_PLACES, "_target_"))
    if subset := node.get("list"):
        data["list"] = digest(files.manifest(as_path(subset)).paths)[:8]
    return data


def _of_scenario(node: Config) -> Config:
    scenario = omit(node, ("_target_", "batch_size", "wild"))
    make = locate(node.get("_target_"), "scenario")
    if make is not Scenario:
        scenario["_target_"] = name_of(make)
    if outliers := scenario.get("outliers"):
        scenario["outliers"] = _short_name(outliers)
    for key in {"order", "schedule"} & scenario.keys():
        scenario[key] = _as_node(scenario[key])
    return scenario


def _short_name(place: str) -> str:
    """Return the file's name, after its folder's if it is as bare as `test.npy`."""
    path = as_path(place)
    is_bare = any(word in (*SPLITS, "images", "data") for word in path.stem.lower().split("_"))
    return "/".join(path.parts[-2:]) if is_bare else path.name


def _as_node(part: Any) -> Any:
    """Give the ways to name a user's order, schedule or metric one form."""
    return {"_target_": part} if isinstance(part, str) and "." in part else part


def canonical(value: Any) -> Any:
    """Make 1.0 and 1 the same setting, and spell out an infinity, which JSON lacks."""
    if isinstance(value, Mapping):
        return {key: canonical(item) for key, item in value.items()}
    if not isinstance(value, float):
        return value
    if value.is_integer():
        return int(value)
    return value if abs(value) < 1e300 else str(value)
