"""The papers' table: top-1 accuracy by domain, with mean and deviation over seeds."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from retta.records import Record
from retta.report import notes, published_rows
from retta.report.caveats import Run, row_of
from retta.report.layout import SEEDS, Cell, Column, Row, Section, Table, mark_best
from retta.report.metric import ACCURACY, Metric
from retta.report.paper import AVERAGE
from retta.report.places import (
    BENCHMARK,
    Place,
    averaged_among,
    columns_of,
    noun,
    places_by_protocol,
)
from retta.report.protocols import describe
from retta.report.seeds import at, averages, by_seed, summarised
from retta.report.sheet import ROW

CLEAN_AFTER = ", clean after"
_HELD_OUT = "held_out_average"
_Key = Place | str  # a column: a place, an average or the number of seeds
_PASS = [*ROW, "is_clean_pass"]


def accuracy_by_domain(
    sheet: pd.DataFrame, asked: Iterable[str] = (), metric: Metric = ACCURACY
) -> Table:
    """`asked` names domains that should have a column even if no run of them finished."""
    sheet = metric.in_sheet(sheet)
    places = places_by_protocol(sheet, asked)
    averaged = {protocol: averaged_among(own) for protocol, own in places.items()}
    columns: dict[_Key, Column] = {}
    columns |= columns_of([place for own in places.values() for place in own]).items()
    counts = {len(own) for own in averaged.values() if own}
    if max(counts, default=0) > 1:
        is_plain = len(counts) > 1 or all(own in ([], BENCHMARK) for own in averaged.values())
        columns[AVERAGE] = Column(AVERAGE, "Avg." if is_plain else f"Avg. of {max(counts)}")
    held_out = {
        protocol: [place for place in own if place.is_held_out and place not in averaged[protocol]]
        for protocol, own in places.items()
    }
    if (most := max(map(len, held_out.values()), default=0)) > 1:
        columns[_HELD_OUT] = Column(_HELD_OUT, "Held-out avg.")
    for key, column in columns.items():
        column.better = metric.better
        column.is_averaged = AVERAGE in columns and any(key in own for own in averaged.values())
    if sheet["seed"].nunique() > 1:
        columns[SEEDS] = Column(SEEDS, "Seeds")

    measured, rows = defaultdict(list), defaultdict[str, list[Row]](list)
    for first, scores, runs in by_seed(sheet.sort_values("is_clean_pass", kind="stable"), _PASS):
        protocol, label, is_clean_pass = (first[name] for name in _PASS)
        means = {AVERAGE: averaged[protocol], _HELD_OUT: held_out[protocol]}
        cells = _cells(scores, places[protocol], means, runs, metric.style)
        label += CLEAN_AFTER * is_clean_pass
        row = row_of(label, [cells.get(key, Cell("")) for key in columns], runs)
        published = _published(first["record"], places[protocol], averaged[protocol])
        measured[protocol, is_clean_pass].append(row)
        rows[protocol] += [row, *beside_published(row, list(map(published.get, columns)), metric)]
    for rivals in measured.values():
        mark_best(rivals, columns.values())

    shared, captions = describe(sheet["protocol"].unique())
    sections = [Section(caption, rows[protocol]) for protocol, caption in captions.items()]
    said = notes.on_accuracy(sheet, sections, metric.key == ACCURACY.key)
    said += [f"Held-out {noun(sheet)}s stay out of the average of the others."] * (most > 0)
    said += ["Each section is averaged over its own columns."] * (len(counts) > 1)
    return Table(f"{metric.title}: {shared}", list(columns.values()), sections, said)


def _cells(
    scores: pd.DataFrame,
    places: Sequence[Place],
    means: Mapping[str, Sequence[Place]],
    runs: Sequence[Run],
    style: str,
) -> dict[_Key, Cell]:
    seeds, marked = len(scores), defaultdict[Place, list[Run]](list)
    for run in (each for each in runs if each.marks):
        marked[run.place].append(run)
    cells: dict[_Key, Cell] = {SEEDS: Cell(str(seeds))}
    for place, values in zip(places, at(scores, places), strict=True):
        cells[place] = summarised(values, seeds, marked[place], scores.index, style)
    for key, own in means.items():
        if own:
            within = (run for place in own for run in marked[place])
            cells[key] = summarised(averages(scores, own), seeds, within, scores.index, style)
    return cells


def _published(
    record: Record, places: Sequence[Place], averaged: Sequence[Place]
) -> Mapping[_Key, float]:
    theirs = published_rows.figures(record, [p.name for p in places], averaged == BENCHMARK)
    usable: dict[_Key, float] = {p: theirs[p.name] for p in places if p.name in theirs}
    if AVERAGE in theirs:
        usable[AVERAGE] = theirs[AVERAGE]
    return usable


def beside_published(row: Row, accuracies: Sequence[float | None], metric: Metric) -> list[Row]:
    if metric.key != ACCURACY.key or all(value is None for value in accuracies):
        return []
    published = [None if value is None else metric.shown(value) for value in accuracies]
    theirs = [Cell("" if value is None else value) for value in published]
    gaps = [
        Cell(cell.value - value, style="+.1f", marks=cell.marks)
        if value is not None and isinstance(cell.value, float)
        else Cell("")
        for cell, value in zip(row.cells, published, strict=True)
    ]
    return [Row(f"{row.label}: published", theirs), Row(f"{row.label}: difference", gaps)]
