"""Differences between methods that saw the same streams, with their uncertainty."""

from collections import defaultdict

import pandas as pd

from retta.errors import require_choice
from retta.report.layout import Cell, Column, Row, Section, Table
from retta.report.notes import on_data
from retta.report.places import noun
from retta.report.protocols import describe
from retta.report.seeds import by_seed
from retta.report.sheet import ROW

_HEADS = {
    "accuracy": "Top-1",
    "difference": "Difference",
    "low": "95% from",
    "high": "to",
    "better": "Cells better",
    "worse": "worse",
    "seeds": "Seeds",
}


def paired_table(sheet: pd.DataFrame, against: str) -> Table:
    sheet = sheet[~sheet["is_clean_pass"]]
    labels = {label.lower(): label for label in sheet["label"].unique()}
    against = labels.get(against.lower(), against)
    require_choice("row", against, labels.values())
    scores = defaultdict[str, dict[str, pd.DataFrame]](dict)
    for first, own in by_seed(sheet, ROW):
        scores[first["protocol"]][first["label"]] = own
    shared, captions = describe(scores)
    sections = []
    for protocol, by_label in scores.items():
        if against in by_label:
            base = by_label[against] = by_label[against].dropna(axis=1, how="all")
            rows = [Row(label, _cells(own, base)) for label, own in by_label.items()]
            sections.append(Section(captions[protocol], rows))
    note = (
        f"Means over the {noun(sheet)}s of {against}, "
        "for the seeds at which both rows have them all. "
        "The interval is Student's t over those seeds: it covers stream order and noise, not the "
        "choice of images or of the trained model."
    )
    columns = [Column(key, head) for key, head in _HEADS.items()]
    title = f"Top-1 accuracy (%) paired with {against}: {shared}"
    return Table(title, columns, sections, [note, *on_data(sheet)])


def _cells(own: pd.DataFrame, base: pd.DataFrame) -> list[Cell]:
    from scipy import stats  # it takes a second, which other tables need not wait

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
