"""What a reader must know beside the numbers."""

from collections.abc import Sequence

import pandas as pd

from retta.records import Record
from retta.report import caveats, paper, published_cifar
from retta.report.caveats import FEWER_SEEDS
from retta.report.layout import Section
from retta.report.places import noun
from retta.report.sheet import ROW


def on_accuracy(sheet: pd.DataFrame, sections: Sequence[Section], is_top1: bool) -> list[str]:
    records = sheet["record"].tolist()
    notes = []
    if sheet["protocol"].nunique() > 1:
        notes.append(
            "The sections differ in protocol as captioned, and are never averaged together."
        )
    notes += on_any_table(sheet, sections, "than the rest of its row")
    if any(record["accuracy"] is None for record in records):
        notes.append(
            "Unlabelled data has no accuracy. save_predictions=true keeps its predictions."
        )
    else:
        notes += on_missing(sheet, sections)
    if _seeds_differ(sheet):
        notes.append("The rows were run on different seeds. --against compares on shared ones.")
    if all(record["counts"]["steps"] == 1 for record in records):
        notes.append("Each stream is a single batch, which most methods predict before they adapt.")
    if unbroken := sorted(set(map(_schedule, records)) - {"episodic"}):
        notes.append(f"There is no reset between {noun(sheet)}s in {' and '.join(unbroken)} runs.")
    if sources := {published_cifar.source(record) for record in records if is_top1} - {None}:
        notes.append(f"The published rows are from {', '.join(sorted(map(str, sources)))}.")
    if any(record["method"] in ("tea", "aea") for record in records):
        notes.append("TEA and AEA publish no settings for ImageNet; these are ours.")
    if any(record["settings"]["data"]["name"] == "amazon_electronics" for record in records):
        notes.append(paper.text_study())
    return notes


def on_any_table(sheet: pd.DataFrame, sections: Sequence[Section], than: str = "") -> list[str]:
    generated = {record["corruption"] for record in sheet["record"] if record["generated"]}
    frost = ", frost from synthetic textures" * ("frost" in generated)
    notes = [f"Generated corruptions{frost}: not the released benchmark."] * bool(generated)
    notes += caveats.notes_on(sections)
    if any(FEWER_SEEDS in cell.marks for section in sections for cell in section.cells):
        notes.append(f"{FEWER_SEEDS} from fewer seeds {than}".rstrip() + ".")
    return notes


def on_missing(sheet: pd.DataFrame, sections: Sequence[Section]) -> list[str]:
    note = f"– missing; an average needs every one of its {noun(sheet)}s."
    return [note] * any(cell.value is None for section in sections for cell in section.cells)


def on_left_out(labels: Sequence[str], why: str) -> list[str]:
    return [f"Left out, {why}: {caveats.first_few(labels)}."] if labels else []


def _seeds_differ(sheet: pd.DataFrame) -> bool:
    """Otherwise than in their number, which has a column."""
    seeds = sheet.drop_duplicates([*ROW, "seed"])
    of_fullest_row = seeds.groupby(ROW).size().groupby("protocol").max()
    return bool((seeds.groupby("protocol")["seed"].nunique() > of_fullest_row).any())


def _schedule(record: Record) -> str:
    """Of a user's own, a record tells only whether its cell shared an episode."""
    schedule = record["settings"]["scenario"].get("schedule") or "episodic"
    if isinstance(schedule, dict):
        return schedule["_target_"] if record["settings"].get("stream") else "episodic"
    return str(schedule)
