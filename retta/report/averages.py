"""Narrow tables of averages: a column for each protocol, or for each metric."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from retta.report import notes
from retta.report.caveats import Run, row_of
from retta.report.layout import Cell, Column, Row, Section, Table, mark_best
from retta.report.metric import ACCURACY, Metric
from retta.report.places import averaged_among, noun, places_by_protocol
from retta.report.protocols import amended, describe
from retta.report.seeds import averages, by_seed, summarised
from retta.report.sheet import ROW, held_out_apart


class Average(NamedTuple):
    first: pd.Series  # of the row's cells
    cell: Cell
    runs: list[Run]
    domains: int


def row_averages(
    sheet: pd.DataFrame, metric: Metric = ACCURACY, by_model: bool = False
) -> Iterator[Average]:
    """Each row's, over all the sheet's domains, or with `by_model` over those of its model."""
    sheet = held_out_apart(metric.in_sheet(sheet[~sheet["is_clean_pass"]]))
    models = {own: str(json.loads(own)["weights"]) * by_model for own in sheet["protocol"].unique()}
    averaged = {
        protocol: averaged_among(own) or own
        for _, part in sheet.groupby(["is_held_out", sheet["protocol"].map(models)])
        for protocol, own in places_by_protocol(part).items()
    }
    seeds = sheet["seed"].nunique()
    for first, scores, own in by_seed(sheet, ROW):
        wanted = set(places := averaged[first["protocol"]])
        counted = [run for run in own if run.place in wanted]
        cell = summarised(averages(scores, places), seeds, counted, scores.index, metric.style)
        yield Average(first, cell, counted, len(places))


def summary_table(
    sheet: pd.DataFrame, metric: Metric = ACCURACY, side_by_side: bool = False
) -> Table:
    """Protocols that differ only in the stream's length share a column, in separate sections.

    With `side_by_side` there is one section, and each model is averaged over its own domains.
    """
    cells: dict[tuple[float, str, str], Cell] = {}
    ranks, counts = defaultdict[float, dict[str, int]](dict), dict[str, int]()
    runs = defaultdict[tuple[float, str], list[Run]](list)
    for first, cell, counted, domains in row_averages(sheet, metric, side_by_side):
        protocol, label, length = first["protocol"], first["label"], 0.0
        if not side_by_side:
            length = json.loads(protocol)["samples"] or math.inf
            protocol = amended(protocol, {"samples": None})
        cells[length, label, protocol], counts[protocol] = cell, domains
        ranks[length][label] = first["rank"]
        runs[length, label] += counted

    shared, captions = describe(counts)
    columns = [
        Column(own or "average", own or "Avg.", "", metric.better) for own in captions.values()
    ]
    sections = []
    for length in sorted(ranks, reverse=True):
        rows = [
            row_of(
                label,
                [cells.get((length, label, protocol), Cell("")) for protocol in captions],
                runs[length, label],
            )
            for label in sorted(ranks[length], key=ranks[length].__getitem__)
        ]
        mark_best(rows, columns)
        caption = "all samples" if length == math.inf else f"{length:,} samples" * bool(length)
        sections.append(Section(caption, rows))
    said = _notes(sheet[~sheet["is_clean_pass"]], sections, set(counts.values()))
    return Table(f"{metric.title}: {shared}", columns, sections, said)


def metrics_table(sheet: pd.DataFrame, metrics: Sequence[Metric]) -> Table:
    columns = [Column(metric.name, metric.title, "", metric.better) for metric in metrics]
    rows, counts = defaultdict[str, list[Row]](list), set()
    for parts in zip(*(row_averages(sheet, metric, True) for metric in metrics), strict=True):
        first, _, runs, domains = parts[0]
        rows[first["protocol"]].append(row_of(first["label"], [own.cell for own in parts], runs))
        counts.add(domains)
    for rivals in rows.values():
        mark_best(rivals, columns)
    shared, captions = describe(rows)
    sections = [Section(caption, rows[protocol]) for protocol, caption in captions.items()]
    return Table(f"Averages: {shared}", columns, sections, _notes(sheet, sections, counts))


def _notes(sheet: pd.DataFrame, sections: Sequence[Section], counts: set[int]) -> list[str]:
    domains, seeds = " or ".join(map(str, sorted(counts))), sheet["seed"].nunique()
    said = [f"Averages over {domains} {noun(sheet)}(s) and {seeds} seed(s)."]
    said += ["Each visit counts as one."] * any(place.visit > 1 for place in sheet["place"])
    return said + notes.on_any_table(sheet, sections) + notes.on_missing(sheet, sections)
