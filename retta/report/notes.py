"""What a reader must know beside the numbers."""

from collections.abc import Sequence

import pandas as pd

from retta.records import Record
from retta.report import paper
from retta.report.layout import Cell
from retta.report.places import Place, columns_of, noun
from retta.report.seeds import COLLAPSED, FEWER_SEEDS
from retta.report.sheet import ROW


def on_accuracy(sheet: pd.DataFrame, cells: Sequence[Cell]) -> list[str]:
    records = sheet["record"].tolist()
    notes = []
    if sheet["protocol"].nunique() > 1:
        notes.append(
            "The sections differ in protocol as captioned, and are never averaged together."
        )
    notes += on_data(sheet)
    if sheet["accuracy"].isna().any():
        notes.append(
            "Unlabelled data has no accuracy. save_predictions=true keeps its predictions."
        )
    else:
        notes += on_missing(sheet, cells)
    if any(FEWER_SEEDS in cell.marks for cell in cells):
        notes.append(f"{FEWER_SEEDS} from fewer seeds than the rest of its row.")
    if sheet["collapsed"].any():
        notes.append(f"{COLLAPSED} collapsed to a few classes: {_collapses(sheet)}.")
    if all(record["counts"]["steps"] == 1 for record in records):
        notes.append("Each stream is a single batch, which most methods predict before they adapt.")
    if damaged := sum(record["damaged"] for record in records):
        notes.append(f"{damaged} damaged image(s) were skipped.")
    if non_finite := sum(record["non_finite"] for record in records):
        notes.append(f"{non_finite} prediction(s) were not finite, and count as wrong.")
    if unbroken := sorted(set(map(_schedule, records)) - {"episodic"}):
        notes.append(f"There is no reset between {noun(sheet)}s in {' and '.join(unbroken)} runs.")
    if any(record["method"] in ("tea", "aea") for record in records):
        notes.append("TEA and AEA publish no settings for ImageNet; these are ours.")
    if any(record["settings"]["data"]["name"] == "amazon_electronics" for record in records):
        notes.append(paper.text_study())
    return notes


def on_data(sheet: pd.DataFrame) -> list[str]:
    generated = {record["corruption"] for record in sheet["record"] if record["generated"]}
    frost = ", frost from synthetic textures" * ("frost" in generated)
    return [f"Generated corruptions{frost}: not the released benchmark."] if generated else []


def on_missing(sheet: pd.DataFrame, cells: Sequence[Cell]) -> list[str]:
    note = f"– missing; an average needs every one of its {noun(sheet)}s."
    return [note] * any(cell.value is None for cell in cells)


def _schedule(record: Record) -> str:
    """Of a user's own, a record tells only whether its cell shared an episode."""
    schedule = record["settings"]["scenario"].get("schedule") or "episodic"
    if isinstance(schedule, dict):
        return schedule["_target_"] if record["settings"].get("stream") else "episodic"
    return str(schedule)


def _collapses(sheet: pd.DataFrame) -> str:
    def key(place: Place) -> str:
        return columns_of([place])[place].key

    rows = sheet.assign(row=sheet.groupby(ROW, sort=False).ngroup())
    found = rows[rows["collapsed"]].sort_values("row", kind="stable")
    named = [f"{c.label} on {key(c.place)}, seed {c.seed}" for c in found[:4].itertuples()]
    return "; ".join(named) + f"; and {len(found) - 4} more" * (len(found) > 4)
