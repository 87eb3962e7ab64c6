"""Choosing cells by their settings, and rows by their names."""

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
    shared = ({k: v for k, v in r["settings"].items() if k not in OF_ONE_CELL} for r in records)
    described = zip(
        records, once_each(by_command_line_key, shared), places_of(records), strict=True
    )
    cells = [
        (
            record,
            settings | {key: record[key] for key in OF_ONE_CELL} | {"held_out": place.is_held_out},
        )
        for record, settings, place in described
    ]
    for key, wanted in where.items():
        keys = sorted({key for _, values in cells for key in values})
        require(key in keys, f"These runs have no setting '{key}'. They have: {some_of(keys, 60)}.")
        there = list(dict.fromkeys(_plain(values.get(key)) for _, values in cells))
        for value in wanted:
            require(
                _plain(value) in there,
                f"None of these runs has {key}={_plain(value)}. They have: {some_of(there, 30)}.",
            )
        cells = [cell for cell in cells if _plain(cell[1].get(key)) in map(_plain, wanted)]
    return [record for record, _ in cells]


def parse_where(words: Sequence[str]) -> Where:
    for word in words:
        require("=" in word, f"--where takes key=value, such as scenario=continual, not '{word}'.")
    return {key: values.split(",") for key, _, values in (word.partition("=") for word in words)}


def row_named(name: str, sheet: pd.DataFrame, others: Sequence[str] = ()) -> str:
    """By its title in any case, or by its method's name if that has one row."""
    labels = [*sheet["label"].unique(), *others]
    of_method = sheet.loc[[record["method"] == name for record in sheet["record"]], "label"]
    alike = [label for label in labels if label.casefold() == name.casefold()]
    for found in ([name] * (name in labels), alike, of_method.unique()):
        if len(found) == 1:
            return str(found[0])
    raise InputError(f"Unknown row '{name}'. The rows are: {_listed(labels)}.")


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
