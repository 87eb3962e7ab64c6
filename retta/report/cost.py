"""What each method costs: passes through the model, time and memory."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean

import pandas as pd

from retta.records import Record
from retta.report.layout import Cell, Column, Row, Section, Table
from retta.report.naming import base_of
from retta.report.protocols import describe
from retta.report.sheet import ROW

_HEADS = {
    "source_data": "Source data",
    "online": "Online",
    "forward": "Forward",
    "backward": "Backward",
    "seconds": "Seconds",
    "per_second": "Inputs/s",
    "peak_gib": "Peak GiB",
}


def cost_table(sheet: pd.DataFrame) -> Table:
    rows = defaultdict(list)
    for (protocol, label), records in sheet.groupby(ROW, sort=False)["record"]:
        rows[protocol].append(Row(label, _costs(records.tolist())))
    shared, captions = describe(rows)
    sections = [Section(caption, rows[protocol]) for protocol, caption in captions.items()]
    notes = [
        "Passes are counted per input. One for score matching carries three streams.",
        f"Timed on: {'; '.join(sorted({record['hardware'] for record in sheet['record']}))}.",
    ]
    columns = [Column(key, head) for key, head in _HEADS.items()]
    return Table(f"Mean cost of one cell: {shared}", columns, sections, notes)


def _costs(records: Sequence[Record]) -> list[Cell]:
    def mean(of: Callable[[Record], float], style: str) -> Cell:
        return Cell(fmean(map(of, records)), style=style)

    method = records[0]["settings"]["method"]
    needs_source = base_of(method).get("fisher_samples")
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
