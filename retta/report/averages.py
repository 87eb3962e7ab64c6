"""The summary, many protocols in one narrow table: a column of average accuracy for each."""

import json
import math
from collections import defaultdict

import pandas as pd

from retta.report import notes
from retta.report.caveats import Run, row_of
from retta.report.layout import Cell, Column, Section, Table, mark_best
from retta.report.places import averaged_among, noun, places_by_protocol
from retta.report.protocols import amended, describe
from retta.report.seeds import averages, by_seed, summarised
from retta.report.sheet import ROW, held_out_apart


def summary_table(sheet: pd.DataFrame) -> Table:
    """Protocols that differ only in the stream's length share a column, in separate sections."""
    sheet = held_out_apart(sheet[~sheet["is_clean_pass"]])
    averaged = {
        protocol: averaged_among(own) or own
        for _, part in sheet.groupby("is_held_out")
        for protocol, own in places_by_protocol(part).items()
    }
    seeds = sheet["seed"].nunique()
    cells: dict[tuple[float, str, str], Cell] = {}
    ranks = defaultdict[float, dict[str, int]](dict)
    runs = defaultdict[tuple[float, str], list[Run]](list)
    for first, scores, own in by_seed(sheet, ROW):
        protocol, label, places = first["protocol"], first["label"], averaged[first["protocol"]]
        length = json.loads(protocol)["samples"] or math.inf
        wanted = set(places)
        counted = [run for run in own if run.place in wanted]
        cell = summarised(averages(scores, places), seeds, counted)
        cells[length, label, amended(protocol, {"samples": None})] = cell
        ranks[length][label] = first["rank"]
        runs[length, label] += counted

    shared, captions = describe(protocol for _, _, protocol in cells)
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
        mark_best(rows)
        sections.append(
            Section("all samples" if length == math.inf else f"{length:,} samples", rows)
        )
    columns = [Column(caption or "average", caption or "Avg.") for caption in captions.values()]
    counts = " or ".join(map(str, sorted({len(own) for own in averaged.values()})))
    said = [f"Averages over {counts} {noun(sheet)}(s) and {seeds} seed(s)."]
    said += ["Each visit counts as one."] * any(place.visit > 1 for place in sheet["place"])
    said += notes.on_any_table(sheet, sections) + notes.on_missing(sheet, sections)
    return Table(f"Top-1 accuracy (%): {shared}", columns, sections, said)
