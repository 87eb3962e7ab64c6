"""The errors that others have published on CIFAR-C, and the runs that may be set beside them."""

import math
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

from retta.data.domain import TEST_CORRUPTIONS
from retta.records import Record, uses_rate
from retta.report.departures import of_any_run, of_values
from retta.report.naming import flat
from retta.report.paper import AVERAGE, matching

_PROTOCOLS: dict[
    tuple[object, ...], str
] = {  # by batch size, order, schedule, concentration and rounds
    (200, "shuffled", None, None, None): "reset",
    (200, "shuffled", "continual", None, None): "continual",
    (200, "shuffled", "mixed", None, None): "mixed",
}
_ROTTAS_ORDER = [TEST_CORRUPTIONS[i] for i in (5, 7, 9, 1, 3, 11, 6, 10, 8, 12, 4, 0, 13, 14, 2)]
_ADAM = {"learner.optimizer._target_": "torch.optim.Adam"}
_FREE = ("name", "title", "corrections", "learner.optimizer._partial_")


def covers(record: Record) -> bool:
    return record["settings"]["data"]["name"] in ("cifar10_c", "cifar100_c")


def departures(record: Record) -> list[str]:
    if found := list(_departures(record)):
        return found
    return [] if _rows(record) else ["no figure for this model and method in this stream"]


def published(record: Record) -> dict[str, float]:
    """Accuracy by corruption, as far as it was printed. Empty unless the protocol is theirs."""
    rows = _rows(record)
    keys = {name: name for name in TEST_CORRUPTIONS} | {AVERAGE: "mean"}
    found = ((name, row[key]) for row in rows for name, key in keys.items())
    own = {name: 100 - error for name, error in found if not math.isnan(error)}
    return {AVERAGE: fmean(own.values())} | own if own else {}


def source(record: Record) -> str | None:
    return next((str(row["source"]).partition("@")[0] for row in _rows(record)), None)


def _rows(record: Record) -> list[dict[str, Any]]:
    if not covers(record) or any(_departures(record)):
        return []
    wanted = {key: [record["settings"][key].get("name")] for key in ("data", "model", "method")}
    protocol = _protocol(record["settings"])
    protocols = (protocol, "none") if protocol == "reset" else (protocol,)
    rows = [row for own in protocols for row in matching("cifar_c", wanted | {"protocol": [own]})]
    return rows[:1]


def _protocol(settings: Mapping[str, Any]) -> str | None:
    keys = ("order", "schedule", "concentration", "rounds")
    stream = settings["batch_size"], *map(settings["scenario"].get, keys)
    concentration = 0.1 if settings["data"]["num_classes"] == 10 else 0.01
    recurring = 64, "dirichlet", "recurring", concentration, 20
    known = _PROTOCOLS | {recurring: "recurring20_dirichlet"}
    return next((name for own, name in known.items() if own == stream), None)


def _departures(record: Record) -> Iterator[str]:
    """The content of RobustBench's weights is not known, so they count only as retta found them."""
    settings = record["settings"]
    data, model, scenario, method = (settings[k] for k in ("data", "model", "scenario", "method"))
    is_theirs = matching("cifar_c", {"model": [model.get("name")]}) and not model.get(
        "own_checkpoint"
    )
    yield from of_any_run(record, bool(is_theirs))
    if record["stream_length"] != 10_000:
        yield f"{record['stream_length']:,} samples"
    yield from of_values({"severity": record["severity"]}, {"severity": 5})
    order = _ROTTAS_ORDER if scenario.get("rounds") else list(TEST_CORRUPTIONS)
    if not _protocol(settings) or record["after"] or scenario.get("outliers"):
        yield f"this {scenario['name']} stream at batch_size={settings['batch_size']}"
    elif settings.get("stream") not in (None, order):
        yield "another sequence of corruptions"
    if not (theirs := _fields_settings(method["name"], data["num_classes"])):
        yield "no figure for this method"
    elif is_theirs:
        mean, std = (0, 1) if model["name"] == "cifar_wrn28" else (0.5, 0.5)
        images = {"size": 32, "mean": [mean] * 3, "std": [std] * 3}
        ours = {key: model["input"].get(key) for key in images}
        yield from of_values({"model.input": ours}, {"model.input": images})
        if uses_rate(method):
            yield from of_values({"lr": settings.get("lr")}, {"lr": 1e-3})
        own = {key: value for key, value in flat(method).items() if key not in _FREE}
        if str(target := own.pop("_target_", "")).lower() != f"retta.{method['name']}":
            yield f"method._target_={target}"
        yield from of_values({"method": own}, {"method": theirs})


def _fields_settings(method: str, classes: int) -> dict[str, Any] | None:
    entropy = {"entropy": "shannon", "learner.frozen": []}
    filtered = entropy | {"entropy_threshold": 0.4}
    fisher = {"fisher_weight": 1, "fisher_samples": 2000}
    teacher = {"learner.adapt": "all", "views": 32, "teacher_momentum": 0.999}
    recovery = {"recovery_threshold": 0.2 / math.log(classes), "full_recovery": False}
    theirs: dict[str, dict[str, Any]] = {
        "source": {"learner.adapt": "none"},
        "norm": {"learner.adapt": "none"},
        "tent": _ADAM | entropy,
        "eata": _ADAM | filtered | fisher | {"max_similarity": 0.4 if classes == 10 else 0.1},
        "sar": filtered | recovery | {"radius": 0.05},
        "cotta": _ADAM
        | teacher
        | {"restore_share": 0.01, "symmetric": False}
        | {"confidence_threshold": 0.92 if classes == 10 else 0.72},
        "roid": _ADAM | {"source_pull": 0.01, "prior_correction": True, "window": 64},
        "lame": {"learner.adapt": "none", "affinity": "rbf", "neighbours": 5, "symmetric": False},
        "rotta": _ADAM
        | {"capacity": 64, "period": 64, "statistics_rate": 0.05, "teacher_momentum": 0.999}
        | {"age_weight": 1, "uncertainty_weight": 1},
    }
    return theirs.get(method)
