"""The papers' table: top-1 accuracy by domain, with mean and deviation over seeds."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set

import pandas as pd

from retta.records import Record
from retta.report import notes, paper
from retta.report.layout import Cell, Column, Row, Section, Table, mark_best
from retta.report.paper import AVERAGE
from retta.report.places import BENCHMARK, Place, averaged_among, columns_of, places_by_protocol
from retta.report.protocols import describe
from retta.report.seeds import at, averages, by_seed, summarised
from retta.report.sheet import ROW, sheet_of

_SEEDS = "seeds"
_Key = Place | str  # a column: a place, the average or the number of seeds
_PASS = [*ROW, "is_clean_pass"]


def accuracy_table(records: Sequence[Record], asked: Iterable[str] = ()) -> Table:
    """`asked` names domains that should have a column even if no run of them finished."""
    return accuracy_by_domain(sheet_of(records), asked)


def accuracy_by_domain(sheet: pd.DataFrame, asked: Iterable[str] = ()) -> Table:
    places = places_by_protocol(sheet, asked)
    averaged = {protocol: averaged_among(own) for protocol, own in places.items()}
    columns: dict[_Key, Column] = {}
    columns |= columns_of([place for own in places.values() for place in own]).items()
    counts = {len(own) for own in averaged.values() if own}
    if max(counts, default=0) > 1:
        is_plain = len(counts) > 1 or all(own in ([], BENCHMARK) for own in averaged.values())
        columns[AVERAGE] = Column(AVERAGE, "Avg." if is_plain else f"Avg. of {max(counts)}")
    if sheet["seed"].nunique() > 1:
        columns[_SEEDS] = Column(_SEEDS, "Seeds")

    collapsed = sheet[sheet["collapsed"]].groupby(_PASS)["place"].agg(set)
    measured, rows = defaultdict(list), defaultdict[str, list[Row]](list)
    for first, scores in by_seed(sheet.sort_values("is_clean_pass", kind="stable"), _PASS):
        protocol, label, is_clean_pass = key = tuple(first[name] for name in _PASS)
        cells = _cells(scores, places[protocol], averaged[protocol], collapsed.get(key, set()))
        row = Row(
            label + ", clean after" * is_clean_pass, [cells.get(k, Cell("")) for k in columns]
        )
        published = _published(first["record"], places[protocol], averaged[protocol])
        measured[protocol, is_clean_pass].append(row)
        rows[protocol] += [row, *_beside_paper(row, [published.get(k) for k in columns])]
    for rivals in measured.values():
        mark_best(rivals)

    shared, captions = describe(sheet["protocol"].unique())
    sections = [Section(caption, rows[protocol]) for protocol, caption in captions.items()]
    said = notes.on_accuracy(sheet, [c for own in rows.values() for row in own for c in row.cells])
    said += ["Each section is averaged over its own columns."] * (len(counts) > 1)
    return Table(f"Top-1 accuracy (%): {shared}", list(columns.values()), sections, said)


def _cells(
    scores: pd.DataFrame, places: Sequence[Place], averaged: Sequence[Place], collapsed: Set[Place]
) -> dict[_Key, Cell]:
    seeds = len(scores)
    cells: dict[_Key, Cell] = {_SEEDS: Cell(str(seeds))}
    for place, values in zip(places, at(scores, places), strict=True):
        cells[place] = summarised(values, seeds, place in collapsed)
    if averaged:
        cells[AVERAGE] = summarised(averages(scores, averaged), seeds)
    return cells


def _published(
    record: Record, places: Sequence[Place], averaged: Sequence[Place]
) -> Mapping[_Key, float]:
    theirs = paper.published(record)
    usable: dict[_Key, float] = {p: theirs[p.name] for p in places if p.name in theirs}
    if AVERAGE in theirs and averaged == BENCHMARK:
        usable[AVERAGE] = theirs[AVERAGE]
    return usable


def _beside_paper(row: Row, published: Sequence[float | None]) -> list[Row]:
    if all(value is None for value in published):
        return []
    theirs = [Cell("" if value is None else value) for value in published]
    gaps = [
        Cell(cell.value - value, style="+.1f")
        if value is not None and isinstance(cell.value, float)
        else Cell("")
        for cell, value in zip(row.cells, published, strict=True)
    ]
    return [Row(f"{row.label}: published", theirs), Row(f"{row.label}: difference", gaps)]
