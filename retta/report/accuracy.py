"""The papers' table: top-1 accuracy by corruption, with mean and deviation over seeds."""

from collections.abc import Iterable, Mapping, Sequence, Set

import pandas as pd

from retta.catalogue import ALL_CORRUPTIONS, CLEAN, FAMILIES, TEST_CORRUPTIONS
from retta.records import Record
from retta.report import paper
from retta.report.layout import Cell, Column, Row, Section, Table, mark_best
from retta.report.paper import AVERAGE
from retta.report.reading import Group, grouped

_SHORT = "Gauss. Shot Impul. Defoc. Glass Motion Zoom Snow Frost Fog Brit. Contr. Elast. Pixel JPEG"
HEADS = dict(zip(ALL_CORRUPTIONS, f"{_SHORT} Speck. G.blur Spatt. Satur.".split(), strict=True))
COLLAPSED, FEWER_SEEDS = "†", "‡"
MISSING_NOTE = "– missing; an average needs every one of its corruptions."


def accuracy_table(records: Sequence[Record], asked: Iterable[str] = ()) -> Table:
    """`asked` names corruptions that should have a column even if no run of them finished."""
    shared, groups = grouped(records)
    present = {*asked, *map(_column_of, records)}
    names = [name for name in (CLEAN, *ALL_CORRUPTIONS) if name in present]
    averaged = averaged_among(present)
    is_benchmark = averaged == TEST_CORRUPTIONS
    family = {name: title for title, members in FAMILIES.items() for name in members}
    columns = [Column(name, HEADS.get(name, "Clean"), family.get(name, "")) for name in names]
    if len(averaged) > 1:
        columns.append(Column(AVERAGE, "Avg." if is_benchmark else f"Avg. of {len(averaged)}"))
    if len({record["seed"] for record in records}) > 1:
        columns.append(Column("seeds", "Seeds"))
    keys = [column.key for column in columns]
    sections = [Section(group.caption, _rows(group, keys, averaged)) for group in groups]
    table = Table(f"Top-1 accuracy (%): {shared}", columns, sections)
    table.notes = _notes(table, groups)
    return table


def averaged_among(present: Set[str]) -> tuple[str, ...]:
    """The benchmark's 15 corruptions if they are all there, and otherwise those that are."""
    if present >= set(TEST_CORRUPTIONS):
        return TEST_CORRUPTIONS
    return tuple(name for name in ALL_CORRUPTIONS if name in present)


def by_seed(records: Sequence[Record]) -> pd.DataFrame:
    """Accuracy, with a row per seed and a column per corruption."""
    cells = [(record["seed"], _column_of(record), record["accuracy"]) for record in records]
    frame = pd.DataFrame(cells, columns=["seed", "corruption", "accuracy"])
    return frame.pivot(index="seed", columns="corruption", values="accuracy").astype(float)


def summarised(values: pd.Series) -> Cell:
    """The mean and the sample deviation."""
    count = values.count()
    return Cell(float(values.mean()) if count else None, float(values.std()) if count > 1 else None)


def notes_on_data(records: Sequence[Record]) -> list[str]:
    generated = {record["corruption"] for record in records if record["generated"]}
    frost = ", frost from synthetic textures" * ("frost" in generated)
    return [f"Generated corruptions{frost}: not the released benchmark."] if generated else []


def _rows(group: Group, keys: Sequence[str], averaged: Sequence[str]) -> list[Row]:
    rows = []
    for is_clean_pass in (False, True):
        measured = []
        for label, records in group.rows.items():
            if own := [record for record in records if bool(record["after"]) == is_clean_pass]:
                row = Row(label + ", clean after" * is_clean_pass, _cells(own, keys, averaged))
                measured.append(row)
                rows += [row, *_beside_paper(row, paper.published(own[0]), keys, averaged)]
        mark_best(measured)
    return rows


def _cells(records: Sequence[Record], keys: Sequence[str], averaged: Sequence[str]) -> list[Cell]:
    frame = by_seed(records).reindex(columns=list(dict.fromkeys([*keys, *averaged])))
    frame[AVERAGE] = frame[list(averaged)].mean(axis=1, skipna=False)  # of whole seeds only
    collapsed = {_column_of(record) for record in records if record["collapsed"]}
    cells = {key: summarised(frame[key]) for key in keys}
    for key, cell in cells.items():
        cell.marks = COLLAPSED * (key in collapsed)
        cell.marks += FEWER_SEEDS * bool(0 < frame[key].count() < len(frame))
    return [Cell(str(len(frame))) if key == "seeds" else cells[key] for key in keys]


def _beside_paper(
    row: Row, published: Mapping[str, float], keys: Sequence[str], averaged: Sequence[str]
) -> list[Row]:
    usable = {
        k: v for k, v in published.items() if k != AVERAGE or tuple(averaged) == TEST_CORRUPTIONS
    }
    if not usable.keys() & set(keys):
        return []
    theirs = [Cell(usable.get(key, "")) for key in keys]
    gaps = [
        Cell(cell.value - usable[key], style="+.1f")
        if key in usable and isinstance(cell.value, float)
        else Cell("")
        for key, cell in zip(keys, row.cells, strict=True)
    ]
    return [Row(f"{row.label}: published", theirs), Row(f"{row.label}: difference", gaps)]


def _notes(table: Table, groups: Sequence[Group]) -> list[str]:
    cells = [cell for section in table.sections for row in section.rows for cell in row.cells]
    records = [record for group in groups for record in group.records]
    notes = []
    if len(groups) > 1:
        notes.append(
            "The sections differ in protocol as captioned, and are never averaged together."
        )
    notes += notes_on_data(records)
    if any(record["accuracy"] is None for record in records):
        notes.append(
            "Unlabelled data has no accuracy. save_predictions=true keeps its predictions."
        )
    elif any(cell.value is None for cell in cells):
        notes.append(MISSING_NOTE)
    if any(FEWER_SEEDS in cell.marks for cell in cells):
        notes.append(f"{FEWER_SEEDS} from fewer seeds than the rest of its row.")
    if collapses := _collapses(groups):
        notes.append(f"{COLLAPSED} collapsed to a few classes: {collapses}.")
    if all(record["counts"]["steps"] == 1 for record in records):
        notes.append("Each stream is a single batch, which most methods predict before they adapt.")
    if damaged := sum(record["damaged"] for record in records):
        notes.append(f"{damaged} damaged image(s) were skipped.")
    if non_finite := sum(record["non_finite"] for record in records):
        notes.append(f"{non_finite} prediction(s) were not finite, and count as wrong.")
    schedules = {record["settings"]["scenario"].get("schedule") for record in records}
    if unbroken := sorted(schedules - {None, "episodic"}):
        notes.append(f"There is no reset between corruptions in {' and '.join(unbroken)} runs.")
    if any(record["method"] in ("tea", "aea") for record in records):
        notes.append("TEA and AEA publish no settings for ImageNet; these are ours.")
    if any(record["settings"]["data"]["name"] == "amazon_electronics" for record in records):
        notes.append(paper.text_study())
    return notes


def _collapses(groups: Sequence[Group]) -> str:
    found = [
        f"{label} on {_column_of(record)}, seed {record['seed']}"
        for group in groups
        for label, records in group.rows.items()
        for record in records
        if record["collapsed"]
    ]
    return "; ".join(found[:4]) + f"; and {len(found) - 4} more" * (len(found) > 4)


def _column_of(record: Record) -> str:
    return str(record["after"] or record["corruption"])
