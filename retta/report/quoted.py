"""The one CSV form for other people's figures: a user's quoted ones, and the published ones."""

import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from retta.data import tables
from retta.errors import InputError, require, some_of
from retta.report.layout import AVERAGE, SEEDS, Column
from retta.report.measures import MEASURES, Measure
from retta.report.places import HEADS

Figure = tuple[float, float | None]  # a value and its deviation

_NAMES = ("method", "source", "metric")
_AVERAGES = (AVERAGE, "avg", "mean")
_ROUNDING = 0.1  # points, by which a printed average may differ from that of its printed parts
_MISSING = ("", "-", "–", "—", "n/a", "na", "nan")


class Quote(NamedTuple):
    """One row of such a file."""

    place: str  # the line and the file, for messages
    method: str
    source: str
    metric: str
    cells: dict[str, str]  # the other ones that are filled, by their heads

    def figure(self, head: str, measure: Measure) -> Figure:
        """Return the number under `head`, as the table's measure."""
        text = self.cells[head]
        where = f"{self.place} gives {self.method} '{text}' under {head}."
        numbers = _numbers(text)
        require(numbers, f"{where} Write a number, such as 61.2 or 61.2±0.3.")
        theirs = self.measure_for(measure)
        is_possible = all(0 <= number <= 100 for number in numbers)
        require(is_possible or not theirs.is_percent, f"{where} A percentage is from 0 to 100.")
        require(min(numbers[1:], default=0) >= 0, f"{where} A deviation cannot be negative.")
        return measure.shown(theirs.shown(numbers[0])), (*numbers, None)[1]

    def measure_for(self, measure: Measure) -> Measure:
        """Return its own measure, which may be the table's complement: accuracy for error."""
        if self.metric in ("", measure.name):
            return measure
        theirs = MEASURES.get(self.metric)
        if theirs is None or (theirs.source or theirs.name) != (measure.source or measure.name):
            raise InputError(
                f"{self.place} gives the {self.metric} of {self.method}, and the table shows "
                f"{measure.name}. Quote that instead."
            )
        return theirs


def read_quotes(path: Path) -> list[Quote]:
    """Read the rows under the line that names `method` and `source`. Titles are passed over."""
    table = tables.TextTable(path, _NAMES)
    readings = (
        rows[start:]
        for rows in map(table.delimited, tables.DELIMITERS)
        for start, row in enumerate(rows)
        if {"method", "source"} <= set(map(_key, row.cells))
    )
    reading = next(readings, [])
    require(reading, f"A line of {path} must name the columns method and source.")
    first, *rows = reading
    heads, quotes = list(map(_key, first.cells)), []
    named = list(filter(None, heads))
    require(len(set(named)) == len(named), f"{path} names a column twice. Keep one of them.")
    for row in rows:
        if row.cells == first.cells or not any(row.cells[1:]):
            continue
        place, cells = table.place(row.line), {head: row.cell(i) for i, head in enumerate(heads)}
        require(
            not any(row.cells[len(heads) :]),
            f"{place} has more cells than there are columns. Put quotes around text with commas.",
        )
        method, source, metric = (cells.pop(name, "") for name in _NAMES)
        require(method and source, f"{place} needs a method, and the source that it is from.")
        require(
            metric or "metric" not in heads,
            f"{place} leaves the metric of {method} empty. Write accuracy or error there.",
        )
        filled = {head: text for head, text in cells.items() if text.lower() not in _MISSING}
        filled.pop("", None)
        quotes.append(Quote(place, method, source, _key(metric), filled))
    require(quotes, f"{path} has no rows to quote. Add some, or leave out `quoted`.")
    return quotes


def quotes_by_method(path: Path) -> dict[str, Quote]:
    found: dict[str, Quote] = {}
    for quote in read_quotes(path):
        require(quote.method not in found, f"{quote.place} repeats {quote.method}. Rename one.")
        found[quote.method] = quote
    return found


def quoted_figures(
    quote: Quote, columns: Sequence[Column], measures: Sequence[Measure], domains: Collection[str]
) -> dict[str, Figure]:
    """Return a row's figures by the keys of a table's columns.

    The file may also have columns for any corruption, for these other `domains`, and for remarks.
    """
    keys = {_key(name): each.key for each in columns for name in (each.head, each.key)}
    keys.pop(SEEDS, None)
    if AVERAGE in keys:
        keys |= dict.fromkeys(_AVERAGES, AVERAGE)
    elsewhere = {*map(_key, (*HEADS, *HEADS.values(), *domains, *_AVERAGES))} - keys.keys()
    for head in quote.cells.keys() - keys.keys() - elsewhere - {SEEDS}:
        _pass_over(quote, head, keys)
    by_name = {measure.name: measure for measure in measures}
    wanted = {head: by_name.get(keys[head], measures[0]) for head in quote.cells if head in keys}
    require(wanted, f"{quote.place} has no figure of {quote.method} for any column of the table.")
    found = {keys[head]: quote.figure(head, measure) for head, measure in wanted.items()}
    _refuse_fractions(quote, wanted)

    averaged = {column.key for column in columns if column.is_averaged}
    theirs = f"The quoted average of {quote.method}"
    if averaged and averaged <= found.keys():
        mean = fmean(found[key][0] for key in averaged)
        if abs(found.setdefault(AVERAGE, (mean, None))[0] - mean) > _ROUNDING:
            found[AVERAGE] = mean, None
            warnings.warn(f"{theirs} is not that of the table's columns.", stacklevel=2)
    elif averaged and elsewhere & quote.cells.keys():  # their average is over other domains
        found.pop(AVERAGE, None)
    elif AVERAGE in found:
        warnings.warn(f"{theirs} is taken to be over the same domains as ours.", stacklevel=2)
    return {key: found.get(key, (math.nan, None)) for key in keys.values()}


def _pass_over(quote: Quote, head: str, keys: Collection[str]) -> None:
    """Let a column of remarks be, but not one of figures under a mistyped name."""
    if _numbers(quote.cells[head]):
        require(
            not get_close_matches(head, set(keys) - quote.cells.keys(), cutoff=0.65),
            f"{quote.place} has the column '{head}', and the table only "
            f"{some_of(list(keys), 30)}. Rename or remove it.",
        )
        warnings.warn(f"The table has no place for the quoted column '{head}'.", stacklevel=2)


def _refuse_fractions(quote: Quote, wanted: Mapping[str, Measure]) -> None:
    """Refuse a row of accuracies up to 1, or any error so small, unless it says % there."""
    percents = {head: quote.measure_for(m) for head, m in wanted.items() if m.is_percent}
    small = [h for h in percents if "%" not in quote.cells[h] and _numbers(quote.cells[h])[0] <= 1]
    for head in small:
        require(
            len(small) < len(percents) and not percents[head].is_complement,
            f"{quote.place} gives {quote.method} '{quote.cells[head]}' under {head}, which looks "
            "like a fraction. Write percentages, such as 15.1, and 0.2% for one that is so small.",
        )


def _key(head: str) -> str:
    return "_".join(head.casefold().replace("-", " ").replace("(%)", "").strip(" .").split())


def _numbers(text: str) -> list[float]:
    """Return a value and any deviation, or nothing if the text is something else."""
    for sign, plain in (("+/-", "±"), ("+-", "±"), ("%", ""), (",", "."), ("−", "-")):
        text = text.replace(sign, plain)
    try:
        numbers = [float(part) for part in text.split("±")]
    except ValueError:
        return []
    return numbers if len(numbers) < 3 and all(map(math.isfinite, numbers)) else []
