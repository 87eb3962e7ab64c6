"""The tables beside accuracy: what each method costs, and the mean corruption error."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean

import pandas as pd

from retta.catalogue import TEST_CORRUPTIONS
from retta.errors import require
from retta.records import Record
from retta.report.accuracy import accuracy_table, by_seed, summarised
from retta.report.layout import Cell, Column, Row, Section, Table
from retta.report.naming import by_label, describe
from retta.report.reading import grouped
from retta.report.summary import summary_table

# Hendrycks and Dietterich's top-1 errors of AlexNet on ImageNet-C, averaged over the severities.
ALEXNET_ERRORS = pd.Series(
    [
        *(0.886428, 0.894468, 0.922640, 0.819880, 0.826268, 0.785948, 0.798360, 0.866816),
        *(0.826572, 0.819324, 0.564592, 0.853204, 0.646056, 0.717840, 0.606500),
    ],
    TEST_CORRUPTIONS,
)


def tables_of(records: Sequence[Record], only: str | None = None) -> list[Table]:
    makers: dict[str, Callable[[Sequence[Record]], Table]] = {
        "accuracy": accuracy_table,
        "summary": summary_table,
        "mce": mce_table,
        "cost": cost_table,
    }
    tables = [makers[name](records) for name in ([only] if only else ["accuracy", "mce", "cost"])]
    filled = [table for table in tables if table.sections]
    require(filled, "mCE needs all 15 corruptions at all five severities: -m severity=1,2,3,4,5.")
    return filled


def cost_table(records: Sequence[Record]) -> Table:
    heads = {
        "source_data": "Source data",
        "online": "Online",
        "forward": "Forward",
        "backward": "Backward",
    }
    heads |= {"seconds": "Seconds", "per_second": "Inputs/s", "peak_gib": "Peak GiB"}
    shared, groups = grouped(records)
    sections = [
        Section(group.caption, [Row(label, _costs(own)) for label, own in group.rows.items()])
        for group in groups
    ]
    notes = [
        "Passes are counted per input. One for score matching carries three streams.",
        f"Timed on: {'; '.join(sorted({record['hardware'] for record in records}))}.",
    ]
    columns = [Column(key, head) for key, head in heads.items()]
    return Table(f"Mean cost of one cell: {shared}", columns, sections, notes)


def mce_table(records: Sequence[Record]) -> Table:
    by_protocol = defaultdict[str, list[Record]](list)
    for group in grouped(records)[1]:
        protocol = json.dumps(group.protocol | {"severity": None})
        by_protocol[protocol] += [r for r in group.records if r["corruption"] in TEST_CORRUPTIONS]
    rows = {
        protocol: [
            Row(label, [cell])
            for label, own in by_label(alike).items()
            if (cell := _mce(own)).value is not None
        ]
        for protocol, alike in by_protocol.items()
    }
    shared, captions = describe([json.loads(protocol) for protocol in rows])
    sections = [Section(c, own) for c, own in zip(captions, rows.values(), strict=True) if own]
    note = "Errors relative to AlexNet's on ImageNet-C; for other data that is only a weighting."
    return Table(f"Mean corruption error: {shared}", [Column("mce", "mCE")], sections, [note])


def _mce(records: Sequence[Record]) -> Cell:
    levels = [[record for record in records if record["severity"] == s] for s in range(1, 6)]
    if not all(levels):
        return Cell()
    errors = sum(100 - by_seed(level).reindex(columns=TEST_CORRUPTIONS) for level in levels) / 5
    return summarised((errors / ALEXNET_ERRORS).mean(axis=1, skipna=False))


def _costs(records: Sequence[Record]) -> list[Cell]:
    def mean(of: Callable[[Record], float], style: str) -> Cell:
        return Cell(fmean(map(of, records)), style=style)

    method = records[0]["settings"]["method"]
    needs_source = method.get("base", method).get("fisher_samples")
    is_online = records[0]["adapted"] and not records[0]["counts"].get("episodes")
    return [
        Cell("yes" if needs_source else "no"),
        Cell("yes" if is_online else "no"),
        mean(lambda record: record["share"] * record["counts"]["forward"], ",.0f"),
        mean(lambda record: record["share"] * record["counts"]["backward"], ",.0f"),
        mean(lambda record: record["share"] * record["seconds"], ".1f"),
        mean(lambda record: record["samples"] / record["share"] / record["seconds"], ",.1f"),
        Cell(max(record["peak_memory_bytes"] for record in records) / 2**30, style=".2f"),
    ]
