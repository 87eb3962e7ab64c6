"""The ways in which a run can depart from the protocol of a published figure, in words."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from retta.records import Record
from retta.report.naming import flat


def of_any_run(record: Record, has_their_weights: bool) -> Iterator[str]:
    """What rules out a published row, whoever published it."""
    if record["generated"]:
        yield "generated corruptions"
    if not has_their_weights:
        yield "other weights"
    if record["settings"]["precision"] == "bf16":
        yield "precision=bf16"
    if record["hashes"].get("source"):
        yield "code of your own"


def of_values(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> Iterator[str]:
    """Each setting that differs, by its dotted key. A setting that one side lacks is null there."""
    ours, theirs = flat(ours), flat(theirs)
    for key in ours | theirs:
        own, wanted = ours.get(key), theirs.get(key)
        are_floats = isinstance(own, float) and isinstance(wanted, float)
        if not (math.isclose(own, wanted) if are_floats else own == wanted):  # type: ignore[arg-type]
            yield f"{key}={_spelled(own)} (published: {_spelled(wanted)})"


def _spelled(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
