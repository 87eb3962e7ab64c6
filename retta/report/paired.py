"""Differences between methods that saw the same streams, with their uncertainty."""

from collections.abc import Sequence

import pandas as pd
from scipy import stats

from retta.errors import require_choice
from retta.records import Record
from retta.report.accuracy import by_seed, notes_on_data
from retta.report.layout import Cell, Column, Row, Section, Table
from retta.report.reading import grouped

_HEADS = {
    "accuracy": "Top-1",
    "difference": "Difference",
    "low": "95% from",
    "high": "to",
    "better": "Cells better",
    "worse": "worse",
    "seeds": "Seeds",
}


def paired_table(records: Sequence[Record], against: str) -> Table:
    shared, groups = grouped([record for record in records if not record["after"]])
    labels = {label.lower(): label for group in groups for label in group.rows}
    against = labels.get(against.lower(), against)
    require_choice("row", against, labels.values())
    sections = []
    for group in (group for group in groups if against in group.rows):
        scores = {label: by_seed(own) for label, own in group.rows.items()}
        rows = [Row(label, _cells(own, scores[against])) for label, own in scores.items()]
        sections.append(Section(group.caption, rows))
    note = (
        f"Means over the corruptions of {against}, for the seeds at which both rows have them all. "
        "The interval is Student's t over those seeds: it covers stream order and noise, not the "
        "choice of images or of the trained model."
    )
    columns = [Column(key, head) for key, head in _HEADS.items()]
    title = f"Top-1 accuracy (%) paired with {against}: {shared}"
    return Table(title, columns, sections, [note, *notes_on_data(records)])


def _cells(own: pd.DataFrame, base: pd.DataFrame) -> list[Cell]:
    gaps = (own.reindex_like(base) - base).dropna()
    if gaps.empty:
        return [Cell() for _ in _HEADS]
    means, count = gaps.mean(axis=1), len(gaps)
    accuracy = Cell(float(own.reindex_like(gaps).mean(axis=None)), style=".2f")
    if own is base:
        return [accuracy, *[Cell("")] * 5, Cell(str(count))]
    reach = float(stats.t.ppf(0.975, count - 1) * means.sem()) if count > 1 else None
    mean = float(means.mean())
    ends = [None, None] if reach is None else [mean - reach, mean + reach]
    return [
        accuracy,
        *(Cell(value, style="+z.2f") for value in (mean, *ends)),
        *(Cell(f"{side.to_numpy().sum()} of {gaps.size}") for side in (gaps > 0, gaps < 0)),
        Cell(str(count)),
    ]
