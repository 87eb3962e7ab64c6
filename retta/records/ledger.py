"""A ledger: a CSV file with a line for each finished cell, small enough to commit.

What cells have in common stands once in a JSON file beside it, under a digest.
"""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

from retta.errors import InputError, first_line, require
from retta.records import Record, require_known_format
from retta.system.files import read_json, spreadsheet_text, write_atomically
from retta.system.hashing import digest, without_nulls
from retta.system.lines import read_lines
from retta.system.locks import claim

_NUMBERS = ("seed", "visit", "samples", "accuracy", "top5_accuracy", "calibration_error", "seconds")
_COUNTS = ("steps", "updates", "forward", "backward")
COLUMNS = (
    *("cell", "method", "domain", *_NUMBERS, *_COUNTS),
    *("peak_mib", "other", "settings", "setup", "revision"),
)
# These go into `other`, unless they have the usual value.
_USUAL: Record = {
    "after": None,
    "collapsed": False,
    "constant": False,
    "non_finite": 0,
    "damaged": 0,
    "deterministic": False,
}
_USUAL |= {"share": 1, "metrics": {}, "counts": {"skipped_empty": 0, "skipped_non_finite": 0}}
_OF_SETUP = (
    *("format", "severity", "stream_length", "generated", "on_the_fly", "partial", "hardware"),
    *("assumptions", "chance_check", "held_out"),
)
_OF_CELL = ("corruption", "domain", "severity", "after", "visit", "seed")
_NO_SETTINGS = ("seed", "output", "ledger", "tuned", "launcher", "hydra")

_Line = dict[str, str]


class Ledger:
    def __init__(self, path: Path) -> None:
        require(
            path.suffix.lower() == ".csv" and not path.is_dir(),
            f"A ledger is a CSV file, and {path} is not. Name one, such as results/cells.csv.",
        )
        self.path, self.shared_path = path, path.with_suffix(".settings.json")
        self._read()

    def record(self, key: str) -> Record | None:
        """All that tables need. Of the `adapted` tensors it has only the number."""
        if (line := self._lines.get(key)) is None:
            return None
        try:
            record = _unpacked(line, *(self._shared[line[name]] for name in ("settings", "setup")))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The line of cell {key} in {self.path} is damaged, or {self.shared_path.name} is "
                "not the file that was written with it. Restore both, or delete that line."
            ) from error
        require_known_format(record["format"], self.path)
        return record | {"folder": self.path / key}

    def records(self) -> Iterator[Record]:
        return filter(None, map(self.record, self._lines))

    def add(self, records: Mapping[str, Record]) -> None:
        """By their cells' keys. Jobs that run side by side take turns."""
        records = {key: record for key, record in records.items() if self._is_news(key, record)}
        if not records:
            return
        with claim(self.path.with_name(f".{self.path.name}.lock"), wait=True):
            self._read()
            for key, record in records.items():
                self._lines[key] = self._lines.get(key, {"cell": key}) | self._packed(record)
            entries = (f"{json.dumps(key)}:{_compact(own)}" for key, own in self._shared.items())
            write_atomically(self.shared_path, ("{\n" + ",\n".join(entries) + "\n}\n").encode())
            writer = csv.DictWriter(text := io.StringIO(), self._columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows(self._lines.values())
            write_atomically(self.path, text.getvalue().encode(errors="backslashreplace"))

    def _is_news(self, key: str, record: Record) -> bool:
        return (kept := self.record(key)) is None or kept["held_out"] != record["held_out"]

    def _read(self) -> None:
        """The lines come first, since what they refer to is written before them."""
        reader = csv.DictReader(read_lines(self.path) if self.path.exists() else ())
        try:
            self._columns = list(reader.fieldnames or COLUMNS)
            require(
                set(self._columns) >= set(COLUMNS),
                f"{self.path} is not a ledger as retta writes it, with commas and the columns "
                f"{', '.join(COLUMNS[:3])} and so on. Restore it, or name another file.",
            )
            self._lines = {line["cell"]: line for line in reader if line["cell"]}
        except csv.Error as error:
            raise InputError(f"{self.path} is not CSV: {first_line(error)}. Restore it.") from error
        for key, line in self._lines.items():
            require(
                len(line) == len(self._columns),
                f"The line of cell {key} in {self.path} has more values than there are columns. "
                "Remove them, or give them a column.",
            )
        shared = read_json(self.shared_path)
        require(
            isinstance(shared, dict) or not (self._lines or self.shared_path.exists()),
            f"{self.path} needs {self.shared_path.name} beside it, whole. Restore that file.",
        )
        self._shared: dict[str, Any] = shared or {}

    def _packed(self, record: Record) -> _Line:
        settings = {key: own for key, own in record["settings"].items() if key not in _OF_CELL}
        method = {key: settings.pop(key) for key in ("method", "lr")} | {
            "default_lr": record["default_lr"],
            "adapted": len(record["adapted"]),
            "overrides": list(_portable(record["overrides"])),
        }
        setup = {key: record.get(key) for key in _OF_SETUP} | {
            "settings": settings,
            "is_natural": record["corruption"] is None,
            "hashes": _without(record["hashes"], ["predictions"]),
            "versions": _without(record["versions"], ["revision"]),
        }
        keys = {"settings": digest(method)[:8], "setup": digest(setup)[:8]}
        self._shared |= {keys["settings"]: without_nulls(method), keys["setup"]: setup}
        counts = {k: count for k, count in record["counts"].items() if count and k not in _COUNTS}
        other = {key: record[key] for key, usual in _USUAL.items() if record[key] != usual}
        other = _without(other, ["counts"]) | ({"counts": counts} if counts else {})
        numbers = {key: record[key] for key in _NUMBERS} | {k: record["counts"][k] for k in _COUNTS}
        numbers |= {"seconds": float(f"{record['seconds']:.4g}")}
        return {
            **{key: spreadsheet_text(record[key]) for key in ("method", "domain")},
            **{key: "" if own is None else f"{own:.10g}" for key, own in numbers.items()},
            "seed": str(record["seed"]),
            "peak_mib": str(round(record["peak_memory_bytes"] / 2**20)),
            "other": _compact(other) if other else "",
            "revision": record["versions"].get("revision", ""),
            **keys,
        }


def _unpacked(line: _Line, method: Mapping[str, Any], setup: Mapping[str, Any]) -> Record:
    other = json.loads(line["other"] or "{}")
    record: Record = {**setup, **_USUAL, **other, "label_of": {}, "origin": {}}
    record |= {key: float(line[key]) if line[key] else None for key in _NUMBERS}
    record |= {key: int(line[key]) for key in ("seed", "visit", "samples")}
    typed = line["domain"].removeprefix("'")
    domain = typed if spreadsheet_text(typed) == line["domain"] else line["domain"]
    record |= {
        "method": method["method"]["name"],
        "domain": domain,
        "corruption": None if record.pop("is_natural") else domain,
        "counts": _USUAL["counts"] | record["counts"] | {key: int(line[key]) for key in _COUNTS},
        "peak_memory_bytes": 2**20 * int(line["peak_mib"]),
        "versions": setup["versions"] | {"revision": line["revision"]},
        "default_lr": method.get("default_lr"),
        "adapted": range(method["adapted"]),
        "overrides": method["overrides"],
    }
    own = {key: record[key] for key in _OF_CELL} | {key: method[key] for key in ("method", "lr")}
    own["domain"] = None if record["corruption"] else domain
    own["visit"] = record["visit"] if record["visit"] > 1 else None
    return record | {"settings": setup["settings"] | own}


def _portable(words: Iterable[str]) -> Iterator[str]:
    """Without the words that change no result, and with only the last part of an absolute path."""
    for key, _, value in (word.partition("=") for word in words):
        path = PurePath(value.strip("'\""))
        if key.lstrip("+").partition(".")[0] not in _NO_SETTINGS:
            yield f"{key}={f'{path.name!r}' if path.is_absolute() else value}"


def _without(mapping: Mapping[str, Any], keys: list[str]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
