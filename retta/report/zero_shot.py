"""CLIP's usual table, with a column for ImageNet and for each of its variants."""

from collections import defaultdict
from typing import Any

import pandas as pd

from retta.data.domain import CLEAN
from retta.report import notes, published_clip
from retta.report.accuracy import beside_published
from retta.report.caveats import Run, row_of
from retta.report.layout import Cell, Column, Row, Section, Table, mark_best
from retta.report.metric import ACCURACY, HIGHER
from retta.report.published_clip import DATA
from retta.report.seeds import averages, by_seed, summarised
from retta.report.sheet import ROW

_HEADS = ("ImageNet", "A", "V2", "R", "Sketch")
_COLUMNS = [Column(*each, "", HIGHER) for each in zip(DATA, _HEADS, strict=True)]
_Entry = tuple[Cell, list[Run], float | None]  # and the published figure


def is_on_variants(sheet: pd.DataFrame) -> pd.Series:
    """One of these data sets alone is served by the accuracy table."""
    settings = [record["settings"] for record in sheet["record"]]
    data = pd.Series([own["data"]["name"] for own in settings], sheet.index, object)
    is_plain = [
        "class_names" in own["model"] and own["corruption"] == CLEAN and not own.get("stream")
        for own in settings
    ]
    chosen = data.isin(DATA) & pd.Series(is_plain, sheet.index, bool)
    return chosen & (data[chosen].nunique() > 1)


def variants_table(sheet: pd.DataFrame) -> Table:
    sheet = sheet[is_on_variants(sheet)]
    if sheet.empty:
        return Table("", [], [])
    found = defaultdict[str, dict[str, dict[str, _Entry]]](lambda: defaultdict(dict))
    for first, scores, runs in by_seed(sheet, ROW):
        record = first["record"]
        rows, data = found[_caption(record["settings"])], record["settings"]["data"]["name"]
        label = _label(record["settings"], first["label"])
        while data in rows[label]:  # other files under the same name
            label += " again"
        cell = summarised(averages(scores, [first["place"]]), len(scores), runs)
        rows[label][data] = cell, runs, published_clip.published(record).get(CLEAN)
    sections = [Section(caption, _rows(own)) for caption, own in found.items()]
    said = notes.on_any_table(sheet, sections)
    if any(record["partial"] for record in sheet["record"]):
        said.append("Some runs are on a part of their data set.")
    return Table("Top-1 accuracy (%) on ImageNet and its variants", _COLUMNS, sections, said)


def _rows(found: dict[str, dict[str, _Entry]]) -> list[Row]:
    measured, rows = [], []
    for label, entries in found.items():
        cells, runs, theirs = zip(
            *(entries.get(d, (Cell(""), [], None)) for d in DATA), strict=True
        )
        measured.append(row := row_of(label, list(cells), [run for own in runs for run in own]))
        rows += [row, *beside_published(row, theirs, ACCURACY)]
    mark_best(measured, _COLUMNS)
    return rows


def _label(settings: Any, label: str) -> str:
    """TDA's paper has settings and templates for each data set, which make one row."""
    method, templates = settings["method"], settings["model"]["templates"]
    if not published_clip.is_papers_row(settings):
        return label + f" ({templates})" * (templates != "single")
    title = "Zero-shot" if method["name"] == "source" else str(method.get("title"))
    return title + f" ({templates})" * (templates != "single" and method["name"] != "tda")


def _caption(settings: Any) -> str:
    model, samples = settings["model"], settings.get("samples")
    parts = [model.get("name") or "CLIP", f"weights {model['weights'][:8]}"]
    parts += [f"{model['input'].get('size')} pixels", settings["scenario"]["name"]]
    parts += [f"batch {settings['batch_size']}", settings["precision"]]
    return ", ".join(parts + ([f"{samples:,} samples"] if samples else []))
