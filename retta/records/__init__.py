"""The files that runs write and reports read: their names, their version and their meaning."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from retta.errors import require
from retta.system.files import read_json

FORMAT = 1
RESULT = "result.json"
TRACE = "trace.csv"
LOGITS = "logits.json"
PREDICTIONS = "predictions.csv"
WEIGHTS = "weights.safetensors"

CLEAN_ACCURACY = "clean_accuracy"  # the forgetting probe's metric
FEW_UPDATES = 0.1  # as a share of the steps

_WITHOUT_GRADIENTS = [f"retta.{n}" for n in ("Source", "Norm", "LAME", "T3A", "FOA", "TDA", "ZERO")]

Record = dict[str, Any]


def uses_rate(method: Mapping[str, Any]) -> bool:
    """These take no gradient step, so their cells at any two rates are one cell."""
    return method.get("_target_") not in _WITHOUT_GRADIENTS


_NEEDED = {"method", "accuracy", "collapsed", "counts", "settings", "hashes"}
# What a record of the first release means by the keys that it lacks.
_UNSAID = {"visit": 1, "metrics": {}, "constant": False, "on_the_fly": False, "default_lr": None}
_UNSAID |= {"chance_check": None, "assumptions": [], "label_of": {}, "held_out": [], "origin": {}}
_UNSAID |= {"deterministic": False}


def read_record(path: Path) -> Record | None:
    """The record, or None if the file is missing, torn or someone else's.

    Other tools write `format` too, so a record of any format is known by `versions.retta`.
    """
    try:
        found = read_json(path)
        version, _ = found["format"], found["versions"]["retta"]
    except (TypeError, KeyError, RecursionError, IsADirectoryError):
        return None
    if not isinstance(version, int):
        return None
    require_known_format(version, path)
    if not found.keys() >= _NEEDED:
        return None
    record: Record = {"domain": found.get("corruption"), **_UNSAID, **found}
    # The first release flagged any narrow predictions, and Source adapts nothing.
    record["collapsed"] &= record["method"] != "source"
    return record


def chances_to_update(record: Record) -> int:
    """Its steps, if it has parameters to adapt. But MEMO updates once for each input, and a
    method that gathers inputs counts when an update is due. Older records lack that count."""
    counts, settings = record["counts"], record["settings"]
    if not record["adapted"]:
        return 0
    is_gathering = record["method"] == "roid" and settings["batch_size"] == 1
    window = settings["method"].get("window", 1) if is_gathering else 1
    return int(counts.get("episodes") or counts.get("due") or max(counts["steps"] // window, 1))


def is_stalled(record: Record) -> bool:
    """Whether a method that is meant to update did so rarely, or met values that are not finite."""
    counts = record["counts"]
    is_rare = counts["updates"] < FEW_UPDATES * chances_to_update(record)
    return bool(is_rare or counts["skipped_non_finite"])


def share_updated(records: Sequence[Record]) -> float | None:
    chances = sum(map(chances_to_update, records))
    return min(sum(own["counts"]["updates"] for own in records) / chances, 1) if chances else None


def percent_updated(records: Sequence[Record]) -> str:
    """It reads 0% or 100% only if that is exact."""
    share = share_updated(records) or 0
    return f"{100 * share if share == 1 else min(100 * share, 99.9):.3g}%"


def require_known_format(version: int, path: Path) -> None:
    require(
        version <= FORMAT,
        f"{path} is in format {version}, and this release reads up to {FORMAT}. Upgrade retta.",
    )
