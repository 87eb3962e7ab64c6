"""The errors that others have published on CIFAR-C, and the runs that may be set beside them."""

import math
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from retta.catalogue import TEST_CORRUPTIONS
from retta.hashing import without_nulls
from retta.records import Record, uses_rate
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
    settings = record["settings"]
    data, model, scenario, method = (settings[k] for k in ("data", "model", "scenario", "method"))
    if data["name"] not in ("cifar10_c", "cifar100_c"):
        return []
    keys = ("order", "schedule", "concentration", "rounds")
    stream = settings["batch_size"], *map(scenario.get, keys)
    recurring = 64, "dirichlet", "recurring", 0.1 if data["num_classes"] == 10 else 0.01, 20
    known = _PROTOCOLS | {recurring: "recurring20_dirichlet"}
    protocol = next((name for own, name in known.items() if own == stream), None)
    order = _ROTTAS_ORDER if scenario.get("rounds") else list(TEST_CORRUPTIONS)
    mean, std = (0, 1) if model.get("name") == "cifar_wrn28" else (0.5, 0.5)
    is_theirs = (
        not (record["generated"] or model.get("own_checkpoint") or record["hashes"].get("source"))
        and not (record["after"] or scenario.get("outliers"))
        and (record["severity"], record["stream_length"]) == (5, 10_000)
        and [model["input"].get(key) for key in ("size", "mean", "std")]
        == [32, [mean] * 3, [std] * 3]
        and settings.get("stream") in (None, order)
        and (settings.get("lr") == 1e-3 or not uses_rate(method))
        and _has_fields_settings(method, data["num_classes"])
    )
    wanted = {"data": [data["name"]], "model": [model.get("name")], "method": [method["name"]]}
    protocols = (protocol, "none") if protocol == "reset" else (protocol,)
    rows = [row for own in protocols for row in matching("cifar_c", wanted | {"protocol": [own]})]
    return rows[:1] if is_theirs else []


def _has_fields_settings(method: Mapping[str, Any], classes: int) -> bool:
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
    own = {key: value for key, value in flat(without_nulls(method)).items() if key not in _FREE}
    is_built_in = str(own.pop("_target_", "")).lower() == f"retta.{method['name']}"
    return is_built_in and own == theirs.get(method["name"])
