"""The papers' table: top-1 accuracy by domain, with mean and deviation over seeds."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from retta.records import Record
from retta.report import notes, paper, published_cifar, published_clip
from retta.report.caveats import Run, row_of
from retta.report.layout import Cell, Column, Row, Section, Table, mark_best
from retta.report.paper import AVERAGE
from retta.report.places import BENCHMARK, Place, averaged_among, columns_of, places_by_protocol
from retta.report.protocols import describe
from retta.report.seeds import at, averages, by_seed, summarised
from retta.report.sheet import ROW

_SEEDS, _HELD_OUT = "seeds", "held_out_average"
_Key = Place | str  # a column: a place, an average or the number of seeds
_PASS = [*ROW, "is_clean_pass"]


def accuracy_by_domain(sheet: pd.DataFrame, asked: Iterable[str] = ()) -> Table:
    """`asked` names domains that should have a column even if no run of them finished."""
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
    if sheet["seed"].nunique() > 1:
        columns[_SEEDS] = Column(_SEEDS, "Seeds")

    measured, rows = defaultdict(list), defaultdict[str, list[Row]](list)
    for first, scores, runs in by_seed(sheet.sort_values("is_clean_pass", kind="stable"), _PASS):
        protocol, label, is_clean_pass = (first[name] for name in _PASS)
        means = {AVERAGE: averaged[protocol], _HELD_OUT: held_out[protocol]}
        cells = _cells(scores, places[protocol], means, runs)
        label += ", clean after" * is_clean_pass
        row = row_of(label, [cells.get(key, Cell("")) for key in columns], runs)
        published = _published(first["record"], places[protocol], averaged[protocol])
        measured[protocol, is_clean_pass].append(row)
        rows[protocol] += [row, *beside_published(row, [published.get(k) for k in columns])]
    for rivals in measured.values():
        mark_best(rivals)

    shared, captions = describe(sheet["protocol"].unique())
    sections = [Section(caption, rows[protocol]) for protocol, caption in captions.items()]
    said = notes.on_accuracy(sheet, sections)
    said += ["Held-out corruptions stay out of the average of the others."] * (most > 0)
    said += ["Each section is averaged over its own columns."] * (len(counts) > 1)
    return Table(f"Top-1 accuracy (%): {shared}", list(columns.values()), sections, said)


def _cells(
    scores: pd.DataFrame,
    places: Sequence[Place],
    means: Mapping[str, Sequence[Place]],
    runs: Sequence[Run],
) -> dict[_Key, Cell]:
    seeds, marked = len(scores), defaultdict[Place, list[Run]](list)
    for run in (each for each in runs if each.marks):
        marked[run.place].append(run)
    cells: dict[_Key, Cell] = {_SEEDS: Cell(str(seeds))}
    for place, values in zip(places, at(scores, places), strict=True):
        cells[place] = summarised(values, seeds, marked[place])
    for key, own in means.items():
        if own:
            within = (run for place in own for run in marked[place])
            cells[key] = summarised(averages(scores, own), seeds, within)
    return cells


def _published(
    record: Record, places: Sequence[Place], averaged: Sequence[Place]
) -> Mapping[_Key, float]:
    theirs = paper.published(record) or published_cifar.published(record)
    theirs = theirs or published_clip.published(record)
    usable: dict[_Key, float] = {p: theirs[p.name] for p in places if p.name in theirs}
    if AVERAGE in theirs and averaged == BENCHMARK:
        usable[AVERAGE] = theirs[AVERAGE]
    return usable


def beside_published(row: Row, published: Sequence[float | None]) -> list[Row]:
    if all(value is None for value in published):
        return []
    theirs = [Cell("" if value is None else value) for value in published]
    gaps = [
        Cell(cell.value - value, style="+.1f", marks=cell.marks)
        if value is not None and isinstance(cell.value, float)
        else Cell("")
        for cell, value in zip(row.cells, published, strict=True)
    ]
    return [Row(f"{row.label}: published", theirs), Row(f"{row.label}: difference", gaps)]
