"""Differences between methods that saw the same streams, with their uncertainty."""

from collections import defaultdict
from typing import NamedTuple

import pandas as pd

from retta.errors import require_choice
from retta.report import notes
from retta.report.caveats import Run, marks_among, row_of
from retta.report.layout import Cell, Column, Row, Section, Table
from retta.report.places import averaged_among, noun
from retta.report.protocols import describe
from retta.report.seeds import by_seed
from retta.report.sheet import ROW, held_out_apart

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


def paired_table(sheet: pd.DataFrame, against: str) -> Table:
    sheet = held_out_apart(sheet[~sheet["is_clean_pass"]])
    labels = {label.lower(): label for label in sheet["label"].unique()}
    against = labels.get(against.lower(), against)
    require_choice("row", against, labels.values())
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
            rows = [_row(label, own, base) for label, own in by_label.items()]
            sections.append(Section(captions[protocol], rows))
        else:
            left_out += [f"{label} {captions[protocol]}".rstrip() for label in by_label]
    note = (
        f"Means over the {noun(sheet)}s of {against}, "
        "for the seeds at which both rows have them all. "
        "The interval is Student's t over those seeds: it covers stream order and noise, not the "
        "choice of images or of the trained model."
    )
    columns = [Column(key, head) for key, head in _HEADS.items()]
    title = f"Top-1 accuracy (%) paired with {against}: {shared}"
    said = [note, *notes.on_any_table(sheet, sections)]
    said += notes.on_left_out(left_out, f"for lack of a run of {against} under their protocol")
    return Table(title, columns, sections, said)


def _row(label: str, own: _Side, base: _Side) -> Row:
    """A difference is as doubtful as either of its sides."""
    gaps = (own.scores.reindex_like(base.scores) - base.scores).dropna()
    if gaps.empty:
        return Row(label, [Cell() for _ in _HEADS])
    places, seeds = set(gaps.columns), set(gaps.index)
    ours, theirs = (
        [run for run in side.runs if run.place in places and run.record["seed"] in seeds]
        for side in (own, base)
    )
    cells = _cells(own.scores, gaps, own is base)
    cells[0].marks = marks_among(ours)
    cells[1].marks = "" if own is base else marks_among(ours + theirs)
    return row_of(label, cells, ours, theirs)


def _cells(own: pd.DataFrame, gaps: pd.DataFrame, is_base: bool) -> list[Cell]:
    from scipy import stats  # it takes a second, which other tables need not wait

    means, count = gaps.mean(axis=1), len(gaps)
    accuracy = Cell(float(own.reindex_like(gaps).mean(axis=None)), style=".2f")
    if is_base:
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
