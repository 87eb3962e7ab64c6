"""The summary, many protocols in one narrow table: a column of average accuracy for each."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from retta.report import notes
from retta.report.layout import Cell, Column, Row, Section, Table, mark_best
from retta.report.places import averaged_among, noun, places_by_protocol
from retta.report.protocols import amended, describe
from retta.report.seeds import COLLAPSED, FEWER_SEEDS, averages, by_seed, summarised
from retta.report.sheet import ROW


def summary_table(sheet: pd.DataFrame) -> Table:
    """Protocols that differ only in the stream's length share a column, in separate sections."""
    sheet = sheet[~sheet["is_clean_pass"]]
    averaged = {key: averaged_among(own) or own for key, own in places_by_protocol(sheet).items()}
    seeds = sheet["seed"].nunique()
    collapsed = sheet[sheet["collapsed"]].groupby(ROW)["place"].agg(set)
    cells: dict[tuple[float, str, str], Cell] = {}
    ranks = defaultdict[float, dict[str, int]](dict)
    for first, scores in by_seed(sheet, ROW):
        protocol, label = first["protocol"], first["label"]
        length = json.loads(protocol)["samples"] or math.inf
        is_collapsed = not collapsed.get((protocol, label), set()).isdisjoint(averaged[protocol])
        cell = summarised(averages(scores, averaged[protocol]), seeds, is_collapsed)
        cells[length, label, amended(protocol, {"samples": None})] = cell
        ranks[length][label] = first["rank"]

    shared, captions = describe(protocol for _, _, protocol in cells)
    sections = []
    for length in sorted(ranks, reverse=True):
        rows = [
            Row(label, [cells.get((length, label, protocol), Cell("")) for protocol in captions])
            for label in sorted(ranks[length], key=ranks[length].__getitem__)
        ]
        mark_best(rows)
        sections.append(
            Section("all samples" if length == math.inf else f"{length:,} samples", rows)
        )
    columns = [Column(caption or "average", caption or "Avg.") for caption in captions.values()]
    counts = " or ".join(map(str, sorted({len(own) for own in averaged.values()})))
    said = [f"Averages over {counts} {noun(sheet)}(s) and {seeds} seed(s)."]
    said += ["Each visit counts as one."] * any(place.visit > 1 for place in sheet["place"])
    said += notes.on_data(sheet) + _on_marks(list(cells.values()))
    said += notes.on_missing(sheet, list(cells.values()))
    return Table(f"Top-1 accuracy (%): {shared}", columns, sections, said)


def _on_marks(cells: Sequence[Cell]) -> list[str]:
    meanings = {
        COLLAPSED: "includes a run that collapsed to a few classes",
        FEWER_SEEDS: "from fewer seeds",
    }
    marks = "".join(cell.marks for cell in cells)
    return [f"{mark} {meaning}." for mark, meaning in meanings.items() if mark in marks]
