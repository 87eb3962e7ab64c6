"""Choosing cells by their settings, and rows by their names."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from retta.errors import InputError, require, some_of
from retta.records import Record
from retta.report.frame import by_command_line_key
from retta.report.places import places_of
from retta.report.sheet import OF_ONE_CELL, once_each

Where = Mapping[str, Sequence[Any]]  # the values that each key may have


def matching(records: Sequence[Record], where: Where) -> list[Record]:
    """A domain stays held out though the records that said so may be left behind."""
    shared = ({k: v for k, v in r["settings"].items() if k not in OF_ONE_CELL} for r in records)
    described = once_each(by_command_line_key, shared)
    cells = []
    for record, settings, place in zip(records, described, places_of(records), strict=True):
        marks = {"held_out": place.is_held_out, "oracle": "method.oracle" in settings}
        values = settings | {key: record[key] for key in OF_ONE_CELL} | marks
        cells.append(
            (record | {"held_out": [place.name]} if place.is_selected_on else record, values)
        )
    for key, wanted in where.items():
        keys = sorted({key for _, values in cells for key in values})
        require(key in keys, f"These runs have no setting '{key}'. They have: {some_of(keys, 60)}.")
        if key == "method":  # which may be named by its class
            names = {values["method._target_"]: values["method"] for _, values in cells}
            wanted = [names.get(value, value) for value in wanted]
        there = list(dict.fromkeys(_plain(values.get(key)) for _, values in cells))
        for value in wanted:
            require(
                _plain(value) in there,
                f"None of these runs has {key}={_plain(value)}. They have: {some_of(there, 30)}.",
            )
        cells = [cell for cell in cells if _plain(cell[1].get(key)) in map(_plain, wanted)]
    return [record for record, _ in cells]


def parse_where(words: Sequence[str]) -> Where:
    where = defaultdict[str, list[str]](list)
    for word in words:
        key, sign, values = word.partition("=")
        require(sign, f"--where takes key=value, such as scenario=continual, not '{word}'.")
        where[key] += values.strip("[]").split(",")
    return where


def row_named(name: str, sheet: pd.DataFrame, others: Sequence[str] = ()) -> str:
    """By its title in any case, or by its method's name if that has one row."""
    labels = [*sheet["label"].unique(), *others]
    of_method = sheet.loc[[name in _names_of(record) for record in sheet["record"]], "label"]
    alike = [label for label in labels if label.casefold() == name.casefold()]
    for found in ([name] * (name in labels), alike, of_method.unique()):
        if len(found) == 1:
            return str(found[0])
    raise InputError(f"Unknown row '{name}'. The rows are: {_listed(labels)}.")


def _names_of(record: Record) -> tuple[str, str]:
    return record["method"], record["settings"]["method"].get("_target_")


def _listed(labels: Sequence[str], most: int = 60) -> str:
    return "; ".join(labels[:most]) + f"; and {len(labels) - most} more" * (len(labels) > most)


def _plain(value: Any) -> str:
    """1e-3 and 0.001 are one value, and so are true and True."""
    if value is None or str(value).lower() in ("true", "false"):
        return "null" if value is None else str(value).lower()
    try:
        return f"{float(value):.12g}"
    except (TypeError, ValueError):
        return str(value)
