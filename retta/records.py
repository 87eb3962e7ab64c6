"""The names and the version of the files that runs write and reports read."""

from pathlib import Path
from typing import Any

from retta.errors import require
from retta.files import read_json

FORMAT = 1
RESULT = "result.json"
TRACE = "trace.csv"
LOGITS = "logits.json"
PREDICTIONS = "predictions.csv"
WEIGHTS = "weights.safetensors"

Record = dict[str, Any]


def read_record(path: Path) -> Record | None:
    """The record, or None if the file is missing, torn or someone else's."""
    record = read_json(path)
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        return None
    require_known_format(record["format"], path)
    if not {"method", "accuracy", "settings", "hashes"} <= record.keys():
        return None
    # The first release wrote none of these keys.
    return {"domain": record.get("corruption"), "visit": 1, "metrics": {}} | record


def require_known_format(version: int, path: Path) -> None:
    require(
        version <= FORMAT,
        f"{path} is in format {version}, and this release reads up to {FORMAT}. Upgrade retta.",
    )
