"""A recurring stream, with a column for each round through its domains."""

from collections import defaultdict

import pandas as pd

from retta.report import notes, published_cifar
from retta.report.accuracy import beside_published
from retta.report.caveats import row_of
from retta.report.layout import Cell, Column, Row, Section, Table, mark_best
from retta.report.metric import ACCURACY, Metric
from retta.report.paper import AVERAGE
from retta.report.places import averaged_among, noun, places_by_protocol
from retta.report.protocols import describe
from retta.report.seeds import averages, by_seed, summarised
from retta.report.sheet import ROW


def is_recurring(sheet: pd.DataFrame) -> pd.Series:
    schedules = (record["settings"]["scenario"].get("schedule") for record in sheet["record"])
    return pd.Series([schedule == "recurring" for schedule in schedules], sheet.index, bool)


def rounds_table(sheet: pd.DataFrame, metric: Metric = ACCURACY) -> Table:
    sheet = metric.in_sheet(sheet[is_recurring(sheet)])
    if sheet.empty:
        return Table("", [], [])
    rounds = range(1, max(place.visit for place in sheet["place"]) + 1)
    columns = [Column(f"round_{n}", str(n), "Round", metric.better, True) for n in rounds]
    columns.append(Column(AVERAGE, "Avg.", "", metric.better))
    measured, rows = defaultdict(list), defaultdict[str, list[Row]](list)
    for protocol, part in sheet.groupby("protocol"):
        firsts = [p for p in averaged_among(places_by_protocol(part)[protocol]) if p.visit == 1]
        for first, scores, runs in by_seed(part, ROW):
            asked = first["record"]["settings"]["scenario"].get("rounds") or len(rounds)
            visits = [[place.at_visit(n + 1) for place in firsts] for n in range(asked)]
            cells = [
                summarised(
                    averages(scores, own),
                    len(scores),
                    (r for r in runs if r.place in own),
                    scores.index,
                    metric.style,
                )
                for own in [*visits, [place for own in visits for place in own]]
            ]
            cells = [*(cells[n - 1] if n <= asked else Cell("") for n in rounds), cells[-1]]
            row = row_of(first["label"], cells, runs)
            theirs = published_cifar.published(first["record"]).get(AVERAGE)
            measured[protocol].append(row)
            rows[protocol] += [row, *beside_published(row, [*[None] * len(rounds), theirs], metric)]
        mark_best(measured[protocol], columns)
    shared, captions = describe(rows)
    sections = [Section(caption, rows[protocol]) for protocol, caption in captions.items()]
    said = [f"Each round is the mean over its {noun(sheet)}s, and there is no reset."]
    said += notes.on_any_table(sheet, sections) + notes.on_missing(sheet, sections)
    return Table(f"{metric.title} by round: {shared}", columns, sections, said)
