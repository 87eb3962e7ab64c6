"""Differences between methods that saw the same streams, with their uncertainty."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from retta.report import notes
from retta.report.caveats import Run, marks_among, row_of
from retta.report.layout import Cell, Column, Row, Section, Table
from retta.report.metric import ACCURACY, LOWER, Metric
from retta.report.places import averaged_among, noun
from retta.report.protocols import describe
from retta.report.seeds import by_seed
from retta.report.selection import row_named
from retta.report.sheet import ROW, held_out_apart

SIGNIFICANT = "*"
_HEADS = {
    "accuracy": "Top-1",
    "difference": "Difference",
    "low": "95% from",
    "high": "to",
    "better": "Cells better",
    "worse": "worse",
    "seeds": "Seeds",
}


class _Side(NamedTuple):
    scores: pd.DataFrame
    runs: list[Run]


def paired_table(sheet: pd.DataFrame, against: str, metric: Metric = ACCURACY) -> Table:
    sheet = held_out_apart(metric.in_sheet(sheet[~sheet["is_clean_pass"]]))
    against = row_named(against, sheet)
    sides = defaultdict[str, dict[str, _Side]](dict)
    for first, scores, runs in by_seed(sheet, ROW):
        sides[first["protocol"]][first["label"]] = _Side(scores, runs)
    shared, captions = describe(sides)
    sections, left_out = [], []
    for protocol, by_label in sides.items():
        if against in by_label:
            scores = by_label[against].scores.dropna(axis=1, how="all")
            scores = scores[averaged_among(scores.columns) or scores.columns]
            base = by_label[against] = by_label[against]._replace(scores=scores)
            rows = [_row(label, own, base, metric) for label, own in by_label.items()]
            sections.append(Section(captions[protocol], rows))
        else:
            left_out += [f"{label} {captions[protocol]}".rstrip() for label in by_label]
    note = (
        f"Means over the {noun(sheet)}s of {against}, "
        "for the seeds at which both rows have them all. "
        "The interval is Student's t over those seeds: it covers stream order and noise, not the "
        "choice of images or of the trained model."
    )
    heads = _HEADS | ({} if metric == ACCURACY else {"accuracy": metric.head})
    heads |= {} if metric.better else {"better": "Cells higher", "worse": "lower"}
    columns = [Column(metric.name if key == "accuracy" else key, own) for key, own in heads.items()]
    title = f"{metric.title} paired with {against}: {shared}"
    said = [note, *notes.on_any_table(sheet, sections)]
    said += notes.on_left_out(left_out, f"for lack of a run of {against} under their protocol")
    return Table(title, columns, sections, said)


def mark_significant(rows: Sequence[Row], base: Row) -> None:
    """The cells whose 95% interval of the difference from `base` leaves out zero."""
    for row in (own for own in rows if own is not base):
        for cell, theirs in zip(row.cells, base.cells, strict=True):
            ours, others = (pd.Series(own.values, own.seeds, float) for own in (cell, theirs))
            gaps = (ours - others).dropna()
            if (reach := _reach(gaps)) is not None and abs(gaps.mean()) > reach + 1e-9:
                cell.marks += SIGNIFICANT


def _reach(gaps: pd.Series) -> float | None:
    """Half the width of Student's interval."""
    from scipy import stats  # it takes a second, which other tables need not wait

    return float(stats.t.ppf(0.975, len(gaps) - 1) * gaps.sem()) if len(gaps) > 1 else None


def _row(label: str, own: _Side, base: _Side, metric: Metric) -> Row:
    """A difference is as doubtful as either of its sides."""
    gaps = (own.scores.reindex_like(base.scores) - base.scores).dropna()
    if gaps.empty:
        return Row(label, [Cell() for _ in _HEADS])
    places, seeds = set(gaps.columns), set(gaps.index)
    ours, theirs = (
        [run for run in side.runs if run.place in places and run.record["seed"] in seeds]
        for side in (own, base)
    )
    cells = _cells(own.scores, gaps, own is base, metric)
    cells[0].marks = marks_among(ours)
    cells[1].marks = "" if own is base else marks_among(ours + theirs)
    return row_of(label, cells, ours, theirs)


def _cells(own: pd.DataFrame, gaps: pd.DataFrame, is_base: bool, metric: Metric) -> list[Cell]:
    means, count, style = gaps.mean(axis=1), len(gaps), ".2f" if metric.is_percent else metric.style
    accuracy = Cell(float(own.reindex_like(gaps).mean(axis=None)), style=style)
    if is_base:
        return [accuracy, *[Cell("")] * 5, Cell(str(count))]
    mean, reach = float(means.mean()), _reach(means)
    gains = -gaps if metric.better == LOWER else gaps
    ends = [None, None] if reach is None else [mean - reach, mean + reach]
    return [
        accuracy,
        *(Cell(value, style=f"+z{style}") for value in (mean, *ends)),
        *(Cell(f"{side.to_numpy().sum()} of {gaps.size}") for side in (gains > 0, gains < 0)),
        Cell(str(count)),
    ]
