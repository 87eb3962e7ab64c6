"""What is measured beside accuracy: on open-set streams, and by the forgetting probe."""

from collections import defaultdict
from dataclasses import replace

import pandas as pd

from retta.records import CLEAN_ACCURACY
from retta.report import notes
from retta.report.caveats import row_of
from retta.report.layout import Cell, Column, Row, Section, Table, mark_best
from retta.report.metric import HIGHER, METRICS, OPEN_SET
from retta.report.naming import base_of
from retta.report.places import (
    averaged_among,
    columns_of,
    noun,
    places_by_protocol,
    position,
    stream_order,
)
from retta.report.protocols import describe
from retta.report.seeds import at, averages, by_seed, summarised
from retta.report.sheet import ROW

_OPEN_SET = [
    Column("accuracy", "Accuracy", "", HIGHER),
    *(Column(key, head, "By energy", better) for key, (head, better) in OPEN_SET.items()),
    *(Column(f"{key}_entropy", head, "By entropy", way) for key, (head, way) in OPEN_SET.items()),
]


def open_set_table(sheet: pd.DataFrame) -> Table:
    sheet = _having(sheet[~sheet["is_clean_pass"]], "auroc_entropy")
    if sheet.empty:
        return Table("", [], [])
    averaged = {key: averaged_among(own) or own for key, own in places_by_protocol(sheet).items()}
    measures = [METRICS[column.key].in_sheet(sheet) for column in _OPEN_SET]
    rows = defaultdict[str, list[Row]](list)
    for parts in zip(*(by_seed(each, ROW) for each in measures), strict=True):
        first, scores, runs = parts[0]
        places = averaged[first["protocol"]]
        cells = [summarised(averages(own, places), len(scores), runs) for _, own, _ in parts]
        rows[first["protocol"]].append(row_of(first["label"], cells, runs))
    for rivals in rows.values():
        mark_best(rivals, _OPEN_SET)
    said = [
        f"Means over the {noun(sheet)}s. Accuracy counts only known inputs, and a lower FPR@95 is "
        "better. A method that returns log-probabilities, as LAME does, has no energy."
    ]
    return _table("Open-set results (%)", _OPEN_SET, rows, sheet, said)


def probe_table(sheet: pd.DataFrame) -> Table:
    sheet = METRICS[CLEAN_ACCURACY].in_sheet(
        _having(sheet[~sheet["is_clean_pass"]], CLEAN_ACCURACY)
    )
    if sheet.empty:
        return Table("", [], [])
    places = places_by_protocol(sheet)
    stream = stream_order(sheet["record"])
    met = {place for own in places.values() for place in own}
    columns = columns_of(sorted(met, key=lambda place: position(place, stream)))
    rows = defaultdict[str, list[Row]](list)
    for first, scores, runs in by_seed(sheet, ROW):
        own = places[first["protocol"]]
        found = {p: summarised(v, len(scores)) for p, v in zip(own, at(scores, own), strict=True)}
        cells = [found.get(place, Cell("")) for place in columns]
        rows[first["protocol"]].append(row_of(first["label"], cells, runs))
    for rivals in rows.values():
        mark_best(rivals, (replace(own, better=HIGHER) for own in columns.values()))
    title = f"Clean accuracy (%) of the frozen method after each {noun(sheet)}"
    said = ["BatchNorm takes its statistics as in the run, for most methods from the clean batch."]
    settings = [record["settings"] for record in sheet["record"]]
    if any(own["batch_size"] == 1 and "window" in base_of(own["method"]) for own in settings):
        said.append(
            f"On single inputs, ROID and CMF take them from the {noun(sheet)}'s last inputs."
        )
    if any(record.get("share", 1) < 1 for record in sheet["record"]):
        said.append("Cells that share their batches, as in a mixed stream, share one probe.")
    return _table(title, list(columns.values()), rows, sheet, said)


def _having(sheet: pd.DataFrame, metric: str) -> pd.DataFrame:
    return sheet.loc[[metric in record["metrics"] for record in sheet["record"]]]


def _table(
    title: str,
    columns: list[Column],
    rows: dict[str, list[Row]],
    sheet: pd.DataFrame,
    said: list[str],
) -> Table:
    shared, captions = describe(rows)
    sections = [Section(caption, rows[protocol]) for protocol, caption in captions.items()]
    return Table(
        f"{title}: {shared}", columns, sections, said + notes.on_any_table(sheet, sections)
    )
