"""A resolved configuration as plain values: are they valid, and which decide the result?"""

from collections.abc import Mapping
from dataclasses import fields
from inspect import isclass, isroutine
from typing import Any

from retta.config.targets import as_path, locate
from retta.config.trees import Config, omit
from retta.data.domain import ALL_CORRUPTIONS, CLEAN
from retta.data.listing import FileLists
from retta.data.spelling import SPLITS
from retta.errors import require, require_choice, require_count, require_range
from retta.learner.precision import PRECISIONS
from retta.models.inputs import ImageInput
from retta.runs.by_value import qualified_name
from retta.runs.code_digest import own_code_digest
from retta.runs.devices import check_device_name
from retta.score.estimators import DRAWS_PER_PASS
from retta.score.fusion import check_fuse
from retta.streams.scenario import Scenario
from retta.system.hashing import digest

# Keys of the model's node that are no arguments of its factory.
FOR_METHODS = ("lr", "top_layers", "tuned", "pocket")
FOR_LOADING = ("checkpoint", "checkpoint_part", "normalization", "input")
_DATA_PLACES = (
    *("root", "clean", "manifest", "list", "lists", "classes", "folders", "names", "partial"),
    *("sizes", "labels"),
)
_SWITCHES = ("skip_damaged", "save_predictions", "save_weights", "dry_run", "pocket")


def deciding_settings(config: Config, files: FileLists) -> Config:
    """What decides an experiment's results, beside its seed, domains and weights. No paths."""
    model = omit(config["model"], (*FOR_METHODS, *FOR_LOADING, "robustbench_dir"))
    model["own_checkpoint"] = bool(config["model"].get("checkpoint")) or None
    if (
        "/" in (name := str(model.get("name")))
        and as_path(name.removeprefix("local-dir:")).is_dir()
    ):
        model["name"] = "local"
    data = omit(config["data"], (*_DATA_PLACES, "_target_"))
    if subset := config["data"].get("list"):
        data["list"] = digest(files.manifest(as_path(subset)).paths)[:8]
    scenario = omit(config["scenario"], ("_target_", "batch_size", "wild"))
    if (make := locate(config["scenario"].get("_target_"), "scenario")) is not Scenario:
        scenario |= {"_target_": make, "code": (own_code_digest(make) or "")[:8] or None}
    if outliers := scenario.get("outliers"):
        scenario["outliers"] = (
            "/".join(as_path(outliers).parts[-2:])
            if _is_generic(outliers)
            else as_path(outliers).name
        )
    for key in {"order", "schedule"} & scenario.keys():
        scenario[key] = _as_node(scenario[key])
    metrics = {name: _as_node(each) for name, each in (config.get("metrics") or {}).items()}

    is_live = "described" in config["method"]  # and so has its corrections, and a name as target

    def method(node: Config) -> Config:
        node = node.get("described") or node
        node = node if is_live else corrections_of(locate(node.get("_target_"), "method")) | node
        draws_by_chunk = node.get("estimator") in DRAWS_PER_PASS
        node = omit(node, ("default_lr", "table_rank", "table_note", "quick_settings"))
        own = node if draws_by_chunk else omit(node, ["chunk"])
        return own | {"base": method(own["base"])} if "base" in own else own

    return _canonical(
        {
            "method": method(config["method"]) | ({"oracle": True} if config["oracle"] else {}),
            "model": model,
            "data": data,
            "scenario": scenario,
            **({"metrics": metrics} if metrics else {}),
            **({"probe": config["probe"]} if config.get("probe") else {}),
            **({"cosines": int(config["cosines"])} if config["cosines"] else {}),
            **{key: config[key] for key in ("lr", "batch_size", "samples", "precision")},
        }
    )


def _is_generic(path: str) -> bool:
    """Whether a name such as `test.npy` needs its folder's to tell what it holds."""
    return any(
        word in (*SPLITS, "images", "data") for word in as_path(path).stem.lower().split("_")
    )


def corrections_of(target: object) -> Config:
    """As a setting, if the target is a built-in method that was mended, or a subclass of one."""
    count = getattr(target, "version", 0) or getattr(target, "corrections", 0)
    return {"corrections": count} if count else {}


def _as_node(part: Any) -> Any:
    """The ways to name a user's order, schedule or metric come to the same."""
    is_target = "." in part if isinstance(part, str) else not isinstance(part, Mapping)
    return {"_target_": part} if is_target and part is not None else part


def _canonical(value: Any) -> Any:
    """1.0 and 1 are the same setting, JSON has no infinity, and an object goes by its name."""
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items()}
    if isinstance(value, float):
        return int(value) if value.is_integer() else value if abs(value) < 1e300 else str(value)
    if value is None or isinstance(value, str | int | list):
        return value
    value = getattr(value, "func", value)
    return qualified_name(value if isclass(value) or isroutine(value) else type(value))


def check_top_level(config: Config) -> None:
    require_count("seed", config["seed"], 0)
    require_count("batch_size", config["batch_size"])
    require_choice("severity", config["severity"], range(1, 6))
    require_range("lr", config["lr"], 0, 1e6)
    require_range("checkpoint_seconds", config["checkpoint_seconds"], 0)
    require_choice("precision", config["precision"], PRECISIONS)
    check_device_name(config["device"])
    check_fuse(config["fuse"])
    for key, least in (("samples", 1), ("workers", 0)):
        if config[key] is not None:
            require_count(key, config[key], least)
    require(
        isinstance(probe := config.get("probe") or False, int) and probe >= 0,
        f"probe must be true, false or a number of inputs, not {probe!r}.",
    )
    require(
        isinstance(every := config["cosines"] or False, int) and every >= 0,
        f"cosines must be true, false or the number of steps between two, not {every!r}.",
    )
    for key in (*_SWITCHES, "oracle", "estimate", "deterministic"):
        require(isinstance(config[key], bool), f"{key} must be true or false, not {config[key]!r}.")
    for name in (name for name, is_on in config["corruption"].items() if not is_on):
        require_choice("corruption", name, (*ALL_CORRUPTIONS, CLEAN))
    given = config["model"].get("input") or {}
    require(isinstance(given, dict), "Set model.input by its keys, such as model.input.size.")
    for key in (key for key in given if given[key] is not None):
        require_choice("setting of model.input", key, (each.name for each in fields(ImageInput)))
    for group in ("method", "data"):
        require("name" in config[group], f"The {group}'s YAML file needs a `name`.")
    require(
        isinstance(config.get("metrics") or {}, dict),
        "Give each metric a name and a class, as in metrics.brier=my_module.Brier.",
    )
