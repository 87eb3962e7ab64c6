"""Many protocols in one narrow table: a column of average accuracy for each."""

import json
from collections.abc import Sequence

import pandas as pd

from retta.catalogue import CLEAN
from retta.records import Record
from retta.report.accuracy import averaged_among, by_seed, notes_on_data, summarised
from retta.report.layout import Cell, Column, Row, Section, Table, mark_best
from retta.report.naming import describe, rank
from retta.report.reading import Group, grouped


def summary_table(records: Sequence[Record]) -> Table:
    """Protocols that differ only in the stream's length share a column, in separate sections."""
    records = [record for record in records if not record["after"]]
    averaged = averaged_among({record["corruption"] for record in records}) or (CLEAN,)
    groups = grouped(records)[1]
    protocols = list(dict.fromkeys(map(_without_length, groups)))
    sections, seed_counts = [], set[int]()
    for length in sorted({group.protocol["samples"] for group in groups}, reverse=True):
        alike = [group for group in groups if group.protocol["samples"] == length]
        cells: dict[tuple[str, str], Cell] = {}
        for group in alike:
            for label, own in group.rows.items():
                averages = _averages(own, averaged)
                seed_counts.add(averages.count())
                cells[label, _without_length(group)] = summarised(averages)
        ranks = {label: rank(own[0]) for group in alike for label, own in group.rows.items()}
        rows = [
            Row(label, [cells.get((label, protocol), Cell("")) for protocol in protocols])
            for label in sorted(ranks, key=ranks.__getitem__)
        ]
        mark_best(rows)
        sections.append(Section(f"{length:,} samples", rows))
    shared, captions = describe([json.loads(protocol) for protocol in protocols])
    columns = [Column(caption or "average", caption or "Avg.") for caption in captions]
    seeds = " or ".join(map(str, sorted(seed_counts)))
    note = f"Averages over {len(averaged)} corruption(s), from the {seeds} seed(s) that have all."
    title = f"Top-1 accuracy (%): {shared}"
    return Table(title, columns, sections, [note, *notes_on_data(records)])


def _without_length(group: Group) -> str:
    return json.dumps(group.protocol | {"samples": None})


def _averages(records: Sequence[Record], corruptions: Sequence[str]) -> pd.Series:
    """One for each seed; missing unless the seed has all the corruptions."""
    return by_seed(records).reindex(columns=corruptions).mean(axis=1, skipna=False)
