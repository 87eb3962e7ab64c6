"""Results as a DataFrame with a row per cell, for users' own tables and plots."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from retta.records import Record, share_updated
from retta.report.caveats import Run, caveats_of, version_of
from retta.report.layout import in_words
from retta.report.naming import differing, flat, variant_of
from retta.report.places import Place, position
from retta.report.reading import collector_paused, find_records
from retta.report.sheet import MARKS, OF_ONE_CELL, once_each, sheet_of
from retta.system.hashing import without_nulls

_CELL = [
    "method",
    "label",
    "domain",
    "corruption",
    "severity",
    "seed",
    "visit",
    "after",
    "held_out",
]
_MEASURED = {
    "accuracy": float,
    "top5_accuracy": float,
    "calibration_error": float,
    "collapsed": bool,
    "constant": bool,
    "samples": "int64",
    "damaged": "int64",
    "updates": "int64",
    "updated_share": float,
    "seconds": float,
}
_TYPES = {"severity": "Int64", "seed": "int64", "visit": "int64", "held_out": bool, **_MEASURED}
_NAMES = ["model", "data", "scenario"]
_LAST = ["version", "notes", "assumptions", "folder"]
_FIXED = [*_CELL, *_MEASURED, *_NAMES, *_LAST]


def load_results(*folders: str | Path) -> pd.DataFrame:
    """The finished cells under the folders or in the ledgers, a row for each.

    The columns say which cell it is (`method`, `label`, `domain`, `corruption`, `severity`, `seed`,
    `visit`, `after`), what was measured (`accuracy` in percent, and the other metrics) and how it
    was run (`model`, `data`, `scenario`, each setting that varies between rows, and `folder`).
    `notes` holds what a table would say under the cell, and is empty if all is well.
    """
    with collector_paused():
        return _frame(find_records(*folders))


def frame_of(records: Iterable[Record]) -> pd.DataFrame:
    """The frame of `load_results`. The order of the records makes no difference."""
    resolved = cache(Path.resolve)
    located = [record | {"folder": _absolute(record.get("folder"), resolved)} for record in records]
    return _frame(located) if located else pd.DataFrame(columns=_FIXED).astype(_TYPES)


def _frame(records: Iterable[Record]) -> pd.DataFrame:
    sheet = sheet_of(sorted(records, key=lambda record: str(record["folder"])))
    settings = _settings(sheet)
    own = pd.DataFrame(list(map(_own_values, sheet["run"], sheet["label"].tolist())))
    metrics = pd.DataFrame([record["metrics"] for record in sheet["record"]], dtype=float)
    taken = {*_FIXED, *settings}
    metrics = metrics[sorted(metrics)].rename(columns=lambda n: f"metrics.{n}" if n in taken else n)
    parts = [own[[*_CELL, *_MEASURED]], metrics, settings, own[_LAST]]
    frame = pd.concat(parts, axis=1).astype(_TYPES)
    return frame.iloc[_natural_order(sheet, settings)].reset_index(drop=True)


def _absolute(folder: Path | None, resolved: Callable[[Path], Path]) -> Path | None:
    """Cells share their parents, so the disk is asked once for many."""
    return None if folder is None else resolved(folder.parent) / folder.name


def _own_values(run: Run, label: str) -> dict[str, Any]:
    record = run.record
    return {key: record.get(key) for key in (*_CELL, *_MEASURED)} | {
        "label": label,
        "held_out": run.place.is_held_out and not record["after"],
        "updates": record["counts"]["updates"],
        "updated_share": share_updated([record]),
        "version": version_of(record),
        "notes": in_words([*caveats_of([run])]),
        "assumptions": " ".join(record["assumptions"]),
        "folder": record["folder"] and str(record["folder"]),
    }


def _settings(sheet: pd.DataFrame) -> pd.DataFrame:
    """The names of the model, data and scenario, and whatever else varies."""
    shared = (
        {key: value for key, value in record["settings"].items() if key not in OF_ONE_CELL}
        for record in sheet["record"]
    )
    rows = once_each(by_command_line_key, shared)
    varying = set(differing(list({id(row): row for row in rows}.values()))) - set(_FIXED)
    keys = [*_NAMES, *sorted(varying, key=lambda key: ("." in key, key))]
    settings = pd.DataFrame({key: [row.get(key) for row in rows] for key in keys})
    marks = {key: [digest or None for digest in sheet[key].tolist()] for key in MARKS}
    return settings.assign(**{key: digests for key, digests in marks.items() if any(digests)})


def by_command_line_key(settings: Mapping[str, Any]) -> dict[str, Any]:
    method = variant_of(settings["method"], settings.get("lr")).settings
    leaves = flat(without_nulls({**settings, "method": None})) | {
        key if key.partition(".")[0] in ("lr", "base") else f"method.{key}": value
        for key, value in method.items()
    }
    for group in ("method", "base", *_NAMES):
        leaves.setdefault(group, leaves.pop(f"{group}.name", leaves.get(f"{group}._target_")))
    return {key: _hashable(value) for key, value in leaves.items()}


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        value = sorted(value.items())
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value


def _natural_order(sheet: pd.DataFrame, settings: pd.DataFrame) -> list[int]:
    """By method, settings and seed, and then as the cells were run."""

    def within_settings(record: Record, place: Place) -> tuple[Any, ...]:
        stream, severity = record["settings"].get("stream") or (), record["severity"] or 0
        swept = 0 if stream else severity
        return swept, record["seed"], position(place, stream), bool(record["after"]), severity

    columns = [_numbered(settings[key]) for key in settings]
    cells = map(within_settings, sheet["record"], sheet["place"])
    keys = list(zip(sheet["rank"], *columns, cells, sheet["protocol"].tolist(), strict=True))
    return sorted(range(len(keys)), key=keys.__getitem__)


def _numbered(values: pd.Series) -> list[int]:
    """Each value's place in a sort that takes any mixture: unset, then numbers, then text."""
    codes, distinct = pd.factorize(values)
    keys = [(0, v, "") if isinstance(v, int | float) else (1, 0, str(v)) for v in distinct.tolist()]
    places = {code: i for i, code in enumerate(sorted(range(len(keys)), key=keys.__getitem__))}
    return [places.get(code, -1) for code in codes.tolist()]
