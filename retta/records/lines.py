"""A record as a line of a ledger, and back.

What many cells have in common stands once in a table of shared entries, and a line names two of
those. Whatever has no column and is not shared goes into the column `other`, as JSON.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

from retta.records.key import OF_ONE_CELL
from retta.records.record import COUNTS, Record
from retta.records.upgrade import upgrade
from retta.system.files import spreadsheet_text
from retta.system.hashing import digest, without_nulls

Line = dict[str, str]
Shared = dict[str, Any]

_WHOLE_NUMBERS = ("seed", "visit", "samples")
_PERCENTAGES = ("accuracy", "top5_accuracy", "calibration_error")
_COUNTS = ("steps", "updates", "forward", "backward")
NUMBERS = (*_WHOLE_NUMBERS, *_PERCENTAGES, "seconds", *_COUNTS, "peak_mib")
COLUMNS = ("cell", "method", "domain", *NUMBERS, "other", "settings", "setup", "revision")

_OF_METHOD = ("default_lr", "traits", "method_code", "online")
_COMMAND = ("overrides", "origin")
_OF_SETUP = (
    *("format", "severity", "stream_length", "generated", "on_the_fly", "partial", "hardware"),
    *("peak_is_shared", "assumptions", "chance_check", "held_out", "measures"),
)
_LEFT_OUT = ("adapted", "label_of", "file_sizes", "effective_classes")
_DEFAULTS = Record(method="", domain="", settings={}).to_json()


def to_line(record: Record) -> tuple[Line, Shared]:
    """Return the record's line, and the shared entries that it names."""
    rest = _without(record.to_json(), _LEFT_OUT)
    settings = _without(rest.pop("settings"), OF_ONE_CELL)
    versions, counts = dict(rest.pop("versions")), dict(rest.pop("counts"))
    peak = rest.pop("peak_memory_bytes")
    line = {
        "cell": record.key.name,
        **{name: spreadsheet_text(rest.pop(name)) for name in ("method", "domain")},
        **{name: str(rest.pop(name)) for name in _WHOLE_NUMBERS},
        **{name: _text_of(rest.pop(name), digits=10) for name in _PERCENTAGES},
        "seconds": _text_of(rest.pop("seconds"), digits=4),
        **{name: str(counts.pop(name)) for name in _COUNTS},
        "peak_mib": "" if peak is None else str(round(peak / 2**20)),
        "revision": versions.pop("revision", ""),
    }
    method = {name: settings.pop(name) for name in ("method", "lr")}
    method |= {name: rest.pop(name) for name in _OF_METHOD}
    method["adapted"] = rest.pop("adapted_tensors")
    method["overrides"] = list(_portable(rest.pop("overrides")))
    method["origin"] = _portable_origin(rest.pop("origin"))
    setup = {name: rest.pop(name) for name in _OF_SETUP} | {
        "settings": settings,
        "is_natural": rest.pop("corruption") is None,
        "hashes": _without(rest.pop("hashes"), ["predictions"]),
        "versions": versions,
    }
    other = {name: value for name, value in rest.items() if not _is_default(name, value)}
    if further := {name: count for name, count in counts.items() if count}:
        other["counts"] = further
    if record.summary:
        other["summary"] = {name: float(f"{v:.7g}") for name, v in record.summary.items()}
    # Their letters keep a spreadsheet from taking them for numbers.
    line |= {"settings": f"m{digest(method)[:8]}", "setup": f"s{digest(setup)[:8]}"}
    line["other"] = compact(other) if other else ""
    return line, {line["settings"]: without_nulls(method), line["setup"]: setup}


def from_line(line: Line, shared: Shared, path: Path) -> Record:
    """Return the record of a line of the ledger at `path`.

    Raises:
        ImpossibleValue: for a number that no run gives.
        KeyError, TypeError, ValueError: for any other damage.
    """
    method, setup = shared[line["settings"]], shared[line["setup"]]
    stored = {"after": None, "collapsed": False, **setup, **json.loads(line["other"] or "{}")}
    stored |= {name: method[name] for name in (*_OF_METHOD, *_COMMAND) if name in method}
    stored |= {name: _whole_number(line, name) for name in _WHOLE_NUMBERS}
    stored |= {name: _number(line, name, 100) if line[name] else None for name in _PERCENTAGES}
    counts = {name: _whole_number(line, name) for name in _COUNTS}
    domain = _without_quote(line["domain"])
    stored |= {
        "method": method["method"]["name"],
        "domain": domain,
        "corruption": None if setup["is_natural"] else domain,
        "counts": dict.fromkeys(COUNTS, 0) | stored.get("counts", {}) | counts,
        "seconds": _number(line, "seconds"),
        "peak_memory_bytes": 2**20 * _whole_number(line, "peak_mib") if line["peak_mib"] else None,
        "adapted_tensors": method["adapted"],
        "versions": setup["versions"] | {"revision": line["revision"]},
    }
    stored["settings"] = setup["settings"] | {
        "method": method["method"],
        "lr": method.get("lr"),
        **{name: stored[name] for name in OF_ONE_CELL},
        "domain": domain if setup["is_natural"] else None,
        "visit": stored["visit"] if stored["visit"] > 1 else None,
    }
    return Record.from_json(upgrade(stored, path), path / line["cell"])


class ImpossibleValue(ValueError):
    def __init__(self, line: Line, column: str) -> None:
        super().__init__(f"its {column} cannot be '{line[column]}'")


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _number(line: Line, column: str, most: float = math.inf) -> float:
    try:
        value = float(line[column])
    except ValueError:
        raise ImpossibleValue(line, column) from None
    if not (math.isfinite(value) and 0 <= value <= most):
        raise ImpossibleValue(line, column)
    return value


def _whole_number(line: Line, column: str) -> int:
    """A spreadsheet may write 64 as 64.0. One that it wrote with an exponent has lost digits."""
    whole, _, fraction = line[column].partition(".")
    if not whole.isdecimal() or fraction.strip("0"):
        raise ImpossibleValue(line, column)
    return int(whole)


def _text_of(value: float | None, digits: int) -> str:
    return "" if value is None else f"{float(f'{value:.{digits}g}'):.10g}"


def _without_quote(text: str) -> str:
    """Undo `spreadsheet_text`."""
    bare = text.removeprefix("'")
    return bare if spreadsheet_text(bare) == text else text


def _is_default(name: str, value: Any) -> bool:
    return value == _DEFAULTS[name] or not (value or _DEFAULTS[name])


def _portable(overrides: Iterable[str]) -> Iterator[str]:
    """Yield all but the seed, which has a column, with only the last part of an absolute path."""
    for key, _, value in (override.partition("=") for override in overrides):
        path = PurePath(value.strip("'\""))
        if key != "seed":
            yield f"{key}={f'{path.name!r}' if path.is_absolute() else value}"


def _portable_origin(origin: Mapping[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in origin.items() if value}
    for name, value in kept.items():
        if name == "words":
            kept[name] = list(_portable(value))
        elif isinstance(value, str) and PurePath(value).is_absolute():
            kept[name] = PurePath(value).name
    return kept


def _without(mapping: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}
