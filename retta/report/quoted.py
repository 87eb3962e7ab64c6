"""Rows that are quoted from other papers, read from the user's CSV file."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from retta.data import tables
from retta.errors import InputError, require, some_of
from retta.report.layout import SEEDS, Caveat, Cell, Column, Row
from retta.report.metric import METRICS, Metric
from retta.report.paper import AVERAGE
from retta.report.places import HEADS

QUOTED = " (quoted)"
_NAMES = ("method", "source", "metric")
_AVERAGES = (AVERAGE, "avg", "mean")
_ROUNDING = 0.1  # points, by which a printed average may differ from that of its printed parts
_MISSING = ("", "-", "–", "—", "n/a", "na", "nan")


class Quote(NamedTuple):
    path: Path
    method: str
    source: str
    metric: str
    figures: dict[str, tuple[float, float | None]]  # by the file's heads; with the deviation


def read_quotes(path: Path) -> list[Quote]:
    table = tables.Table(path, _NAMES)
    readings = [table.records()] if table.document else map(table.delimited, tables.DELIMITERS)
    rows = next((own for own in readings if own and {"method", "source"} <= {*_heads(own)}), None)
    if rows is None:
        raise InputError(f"The first line of {path} must name the columns method and source.")
    heads, quotes = _heads(rows), list[Quote]()
    named = list(filter(None, heads))
    require(len(set(named)) == len(named), f"{path} names a column twice. Keep one of them.")
    for row in (own for own in rows[1:] if own.cells != rows[0].cells):
        place, cells = table.place(row.line), {head: row.cell(i) for i, head in enumerate(heads)}
        require(
            not any(row.cells[len(heads) :]),
            f"{place} has more cells than there are columns. Put quotes around text with commas.",
        )
        method, source, metric = (cells.pop(name, "") for name in _NAMES)
        require(
            method and source, f"{place} needs a method, and the source that it is quoted from."
        )
        require(method not in (q.method for q in quotes), f"{place} repeats {method}. Rename one.")
        given = {
            head: text for head, text in cells.items() if head and text.lower() not in _MISSING
        }
        figures = {head: _figure(text, place, head) for head, text in given.items()}
        quotes.append(Quote(path, method, source, metric.lower(), figures))
    require(quotes, f"{path} has no rows to quote. Add some, or leave out `quoted`.")
    return quotes


def quoted_row(
    quote: Quote,
    label: str,
    columns: Sequence[Column],
    metrics: Sequence[Metric],
    domains: Iterable[str],
) -> Row:
    """The file may have columns for any corruption, and for these other domains."""
    keys = {_key(name): column.key for column in columns for name in (column.head, column.key)}
    keys |= dict.fromkeys(_AVERAGES, AVERAGE) if AVERAGE in keys else {}
    others = quote.figures.keys() - keys.keys()
    for head in sorted(others - {*map(_key, (*HEADS, *HEADS.values(), *domains, *_AVERAGES))}):
        raise InputError(
            f"{quote.path} has the column '{head}', and the table only "
            f"{some_of([column.key for column in columns], 30)}. Rename or remove it."
        )
    found = {
        keys[head]: (_converted(value, quote, metrics), deviation)
        for head, (value, deviation) in quote.figures.items()
        if head in keys
    }
    averaged = {column.key for column in columns if column.is_averaged}
    if averaged and averaged <= found.keys():
        mean = fmean(found[key][0] for key in averaged)
        if abs(found.setdefault(AVERAGE, (mean, None))[0] - mean) > _ROUNDING:
            found[AVERAGE] = mean, None
            warnings.warn(
                f"The quoted average of {quote.method} is not that of the table's columns, so "
                "theirs is shown.",
                stacklevel=2,
            )
    elif averaged and others:  # their average is over other domains
        found.pop(AVERAGE, None)
    elif AVERAGE in found:
        warnings.warn(
            f"The quoted average of {quote.method} is taken to be over the same domains as ours.",
            stacklevel=2,
        )
    require(found, f"{quote.path} has no figure of {quote.method} for any column of the table.")
    cells = [
        replace(Cell(*found.get(column.key, (None, None))), style=metrics[0].style)
        if column.key != SEEDS
        else Cell("")
        for column in columns
    ]
    return Row(label, cells, "", [Caveat("Quoted, and not run here", f", from {quote.source}")])


def _converted(value: float, quote: Quote, metrics: Sequence[Metric]) -> float:
    """Between accuracy and error."""
    if not quote.metric or [quote.metric] == [metric.name for metric in metrics]:
        return value
    theirs = METRICS.get(quote.metric)
    if theirs is None or [theirs.key] != [metric.key for metric in metrics]:
        raise InputError(
            f"{quote.path} gives the {quote.metric} of {quote.method}, and the table shows "
            f"{', '.join(metric.name for metric in metrics)}. Quote that instead."
        )
    return metrics[0].shown(theirs.shown(value))


def _heads(rows: Sequence[tables.Row]) -> list[str]:
    return list(map(_key, rows[0].cells))


def _key(head: str) -> str:
    return "_".join(head.casefold().replace("-", " ").strip(" .").split())


def _figure(text: str, place: str, head: str) -> tuple[float, float | None]:
    parts = text.replace("+-", "±").replace("%", "").replace(",", ".").replace("−", "-").split("±")
    try:
        value, *deviation = map(float, parts)
    except ValueError:
        value = math.nan
    require(
        math.isfinite(value),
        f"{place} has '{text}' under {head}. Write a number, such as 61.2 or 61.2±0.3, or remove "
        "the column.",
    )
    return value, deviation[0] if deviation else None
