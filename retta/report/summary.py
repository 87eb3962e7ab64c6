"""Many protocols in one narrow table: a column of average accuracy for each."""

import json
from collections.abc import Sequence

from retta.catalogue import CLEAN
from retta.records import Record
from retta.report.accuracy import (
    COLLAPSED,
    FEWER_SEEDS,
    MISSING_NOTE,
    averaged_among,
    by_seed,
    notes_on_data,
    summarised,
)
from retta.report.layout import Cell, Column, Row, Section, Table, mark_best
from retta.report.naming import describe, rank
from retta.report.reading import Group, grouped


def summary_table(records: Sequence[Record]) -> Table:
    """Protocols that differ only in the stream's length share a column, in separate sections."""
    records = [record for record in records if not record["after"]]
    averaged = averaged_among({record["corruption"] for record in records}) or (CLEAN,)
    groups = grouped(records)[1]
    protocols = list(dict.fromkeys(map(_without_length, groups)))
    seeds = len({record["seed"] for record in records})
    sections = []
    for length in sorted({group.protocol["samples"] for group in groups}, reverse=True):
        alike = [group for group in groups if group.protocol["samples"] == length]
        cells = {
            (label, _without_length(group)): _average(own, averaged, seeds)
            for group in alike
            for label, own in group.rows.items()
        }
        ranks = {label: rank(own[0]) for group in alike for label, own in group.rows.items()}
        rows = [
            Row(label, [cells.get((label, protocol), Cell("")) for protocol in protocols])
            for label in sorted(ranks, key=ranks.__getitem__)
        ]
        mark_best(rows)
        sections.append(Section(f"{length:,} samples", rows))
    shared, captions = describe([json.loads(protocol) for protocol in protocols])
    columns = [Column(caption or "average", caption or "Avg.") for caption in captions]
    note = f"Averages over {len(averaged)} corruption(s) and {seeds} seed(s)."
    notes = [note, *notes_on_data(records), *_notes_on_marks(sections)]
    return Table(f"Top-1 accuracy (%): {shared}", columns, sections, notes)


def _without_length(group: Group) -> str:
    return json.dumps(group.protocol | {"samples": None})


def _average(records: Sequence[Record], corruptions: Sequence[str], seeds: int) -> Cell:
    """Over the seeds that have all the corruptions."""
    averages = by_seed(records).reindex(columns=corruptions).mean(axis=1, skipna=False)
    cell = summarised(averages)
    cell.marks = COLLAPSED * any(r["collapsed"] for r in records if r["corruption"] in corruptions)
    cell.marks += FEWER_SEEDS * bool(0 < averages.count() < seeds)
    return cell


def _notes_on_marks(sections: Sequence[Section]) -> list[str]:
    cells = [cell for section in sections for row in section.rows for cell in row.cells]
    meanings = {
        COLLAPSED: "includes a run that collapsed to a few classes",
        FEWER_SEEDS: "from fewer seeds",
    }
    marks = "".join(cell.marks for cell in cells)
    notes = [f"{mark} {meaning}." for mark, meaning in meanings.items() if mark in marks]
    return notes + [MISSING_NOTE] * any(cell.value is None for cell in cells)
