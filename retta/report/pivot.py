"""The one way from the frame to a table.

An *entry* is a cell of the frame with the `section` and `column` that it counts in, its `value`,
and how many values a seed has `needed` there. A row's number is the mean of its entries for each
seed, and then over the seeds. Published and quoted figures are entries too, of another `kind`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import pandas as pd

from retta.errors import require, some_of
from retta.report.caveats import (
    FEWER_SEEDS,
    MARKS,
    SIGNIFICANT,
    caveats_by,
    notes_on_runs,
    remarks_by,
)
from retta.report.labels import ROW
from retta.report.layout import SEEDS, Caveat, Cell, Column, Row, Section, Table, mark_best
from retta.report.measures import Measure
from retta.report.places import PLACE, Place, averaged_among, places_by_protocol
from retta.report.protocols import Phrases, caption
from retta.report.selection import choose
from retta.report.spec import Item, TableSpec

MEASURED, PUBLISHED, QUOTED_ROW = range(3)  # the kinds of entry, in their order within a label
NO_SEED = -1
OF_ROW = ["protocol", "label", "rank", "is_clean_pass", "is_base"]
_ROW_KEY = ["section", "rank", "label", "is_clean_pass", "kind"]

Member = tuple[int, str, Sequence[Place]]  # a protocol, a column and the places that it averages


@dataclass
class Layout:
    """What a kind of table makes of the frame."""

    subject: str
    entries: pd.DataFrame  # they may have a `text` in place of a value, or a `deviation`
    columns: list[Column]
    conditions: str
    sections: Mapping[Any, Phrases]
    notes: list[str] = field(default_factory=list)
    column_phrases: Mapping[str, Phrases] = field(default_factory=dict)  # where they are protocols
    corner: str = "Method"


def entries_of(frame: pd.DataFrame, members: Iterable[Member], values: pd.Series) -> pd.DataFrame:
    """Return the entries of each row for its protocol's columns. A missing one has no value."""
    wanted = pd.DataFrame(
        [(p, column, len(places), *place) for p, column, places in members for place in places],
        columns=["protocol", "column", "needed", *PLACE],
    )
    slots = frame[OF_ROW].drop_duplicates([*ROW, "is_clean_pass"]).merge(wanted, on="protocol")
    keys = [*ROW, "is_clean_pass", *PLACE]
    cells = frame[[*keys, "seed"]].join(frame[list(MARKS)].astype(float))
    entries = slots.merge(cells.assign(cell=frame.index, value=values), how="left", on=keys)
    entries = entries.fillna({"seed": NO_SEED})
    return entries.assign(section=entries["protocol"], kind=MEASURED)


def averaged_entries(frame: pd.DataFrame, measure: Measure, by_model: bool = True) -> pd.DataFrame:
    """Return the entries of one column of averages. Held-out cells must have their own protocols.

    An average covers all the frame's domains, or with `by_model` those that its model ran on.
    """
    frame = frame[~frame["is_clean_pass"]]
    keys = ["is_held_out", "protocol.weights"] if by_model else ["is_held_out"]
    members = [
        (protocol, measure.name, averaged_among(places) or places)
        for _, part in frame.groupby(keys)
        for protocol, places in places_by_protocol(part).items()
    ]
    return entries_of(frame, members, measure.of(frame))


def complete(entries: pd.DataFrame) -> pd.DataFrame:
    """Return the entries of the seeds that have all that they need."""
    counts = entries.groupby([*ROW, "column", "seed"])["value"].transform("count")
    return entries[counts >= entries["needed"]]


def summarise(entries: pd.DataFrame, keys: list[str]) -> tuple[pd.DataFrame, pd.Series]:
    """Return the `mean`, `std` and `count` of seeds for each of `keys`, and each seed's value."""
    by_seed = entries.groupby([*keys, "seed"])
    values = by_seed["value"].mean().where(by_seed["value"].count() >= by_seed["needed"].max())
    return values.groupby(level=keys).agg(["mean", "std", "count"]), values


def averages(frame: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    """Return the first cell of each row that has an average, with its `mean`, `std` and `count`."""
    means, _ = summarise(averaged_entries(frame, measure), ROW)
    return frame.drop_duplicates(ROW).join(means, on=ROW).dropna(subset="mean")


def reach(deviations: Any, counts: Any) -> Any:
    """Return half the width of Student's 95% interval for a mean."""
    from scipy.special import stdtrit  # it is slow to import, and few tables need it

    return stdtrit(counts - 1, 0.975) * deviations / counts**0.5


def pivot(layout: Layout, frame: pd.DataFrame, spec: TableSpec, items: Mapping[str, Item]) -> Table:
    """Return the table, with the sections and columns that `spec` chooses."""
    captions, columns = _sections(layout, spec.sections), _columns(layout, spec)
    entries = layout.entries[layout.entries["section"].isin(captions)]
    entries = entries.assign(rank=entries.groupby(["section", "label"])["rank"].transform("min"))
    entries["row"] = entries.groupby(_ROW_KEY).ngroup()
    cells, notes = _cells(entries, columns, spec)
    pairs = entries[["row", "cell"]].dropna().drop_duplicates()
    shown = frame.loc[pairs["cell"]].assign(row=pairs["row"].to_numpy()).reset_index(drop=True)
    caveats, remarks = caveats_by(shown), remarks_by(shown)

    rows: dict[Any, list[tuple[str, Row]]] = defaultdict(list)
    rivals = defaultdict(list)
    firsts = entries.drop_duplicates("row").sort_values("row")
    for first in firsts.itertuples():
        item = items.get(first.label, Item(""))
        label = f"{first.label}, clean after" if first.is_clean_pass else first.label
        blanks = [None if first.kind == QUOTED_ROW and each.better else "" for each in columns]
        of_row = [
            cells.get((first.row, column.key)) or Cell(blank)
            for column, blank in zip(columns, blanks, strict=True)
        ]
        listed = rows[first.section]
        if first.kind == PUBLISHED:
            listed += [(item.group, row) for row in _beside(listed[-1][1], of_row)]
            continue
        row = Row(label, of_row, remarks[first.row], caveats[first.row], item.math, item.cite)
        if first.kind == QUOTED_ROW:
            what = "Quoted, not run here, and perhaps under another protocol"
            row.caveats = [Caveat(what, f" from {first.source}")]
        listed.append((item.group, row))
        rivals[first.section, first.is_clean_pass].append(row)
    for group in rivals.values():
        mark_best(group, columns)

    section_of = shown["row"].map(firsts.set_index("row")["section"])
    assumed = shown["assumptions"].groupby(section_of).unique()
    sections = [
        Section(
            ": ".join(filter(None, [text, group])),
            [row for _, row in run],
            list(dict.fromkeys(line for lines in assumed.get(section, ()) for line in lines)),
        )
        for section, text in captions.items()
        for group, run in groupby(rows[section], lambda pair: pair[0])
    ]
    keys = {column.key for column in columns}
    if hidden := [each.key for each in layout.columns if each.is_averaged and each.key not in keys]:
        notes.append(f"The average also covers {some_of(hidden)}.")
    return Table(
        layout.subject,
        columns,
        sections,
        [*layout.notes, *notes_on_runs(shown), *notes],
        layout.conditions,
        spec.caption,
        spec.label,
        layout.corner,
        spec.notes,
    )


def _sections(layout: Layout, listed: Sequence[Item]) -> dict[Any, str]:
    """Return the caption of each section that is shown."""
    there = set(layout.entries["section"])
    captions = {key: caption(phrases) for key, phrases in layout.sections.items() if key in there}
    if not listed:
        return captions
    require(len(captions) > 1, "This table has a single section. Leave out `sections`.")
    require(not any(item.group for item in listed), "Sections cannot be grouped. List them alone.")
    keys = {text: key for key, text in captions.items()}
    known = {text: layout.sections[key] for text, key in keys.items()}
    found = ((choose("section", item.name, known), item) for item in listed)
    return {keys[text]: item.shown or text for text, item in found}


def _columns(layout: Layout, spec: TableSpec) -> list[Column]:
    columns = {column.key: column for column in layout.columns}
    if spec.decimals is not None:
        for key, column in columns.items():
            sign = "+z" if column.style.startswith("+") else ""
            columns[key] = column._replace(style=f"{sign}.{spec.decimals}f")
    if not spec.columns:
        return list(columns.values())
    known = {key: (each.head, *layout.column_phrases.get(key, ())) for key, each in columns.items()}
    is_grouped = any(item.group for item in spec.columns)
    chosen = {key: columns[key] for key in spec.components}
    for item in spec.columns:
        column = columns[choose("column", item.name, known)]
        family = item.group if is_grouped else column.family
        chosen.pop(column.key, None)
        chosen[column.key] = column._replace(
            head=item.shown or column.head, family=family, math=item.math
        )
    return list(chosen.values())


def _cells(
    entries: pd.DataFrame, columns: Sequence[Column], spec: TableSpec
) -> tuple[dict[tuple[int, str], Cell], list[str]]:
    """Return the cells by their row and column, and the notes that explain their signs."""
    by_key = {column.key: column for column in columns}
    seeds = entries[entries["seed"] != NO_SEED].groupby("row")["seed"].nunique()
    entries = entries[entries["column"].isin(by_key)]
    numbers, by_seed = summarise(entries, ["row", "column"])
    by_cell = entries.groupby(["row", "column"])
    if "deviation" in entries:
        numbers["std"] = numbers["std"].fillna(by_cell["deviation"].first())
    texts = entries.dropna(subset="text") if "text" in entries else entries.iloc[:0].assign(text="")

    # A column of seeds tells the rows apart. Without one, the mark has to.
    of_row = pd.Series(numbers.index.get_level_values("row").map(seeds), numbers.index)
    expected = of_row if SEEDS in by_key else seeds.max()
    signs = by_cell[list(MARKS)].max().rename(columns=MARKS) > 0
    signs[FEWER_SEEDS] = (by_cell["seed"].max() > NO_SEED) & numbers["count"].between(
        1, expected - 1
    )
    notes = (
        [f"{FEWER_SEEDS} from fewer seeds than its neighbours."] if signs[FEWER_SEEDS].any() else []
    )
    if spec.against and spec.table != "paired":
        signs[SIGNIFICANT], on_tests = _tested(entries, by_seed, numbers.index)
        notes += on_tests
    marks = pd.Series("", numbers.index, object)
    for sign, is_there in signs.items():
        marks[is_there] += sign

    cells = {}
    for (row, key), mean, deviation, sign in zip(
        numbers.index, numbers["mean"], numbers["std"], marks, strict=True
    ):
        column = by_key[key]
        has_deviation = spec.deviations and column.has_deviations and deviation == deviation
        value = mean if mean == mean else None
        cells[row, key] = Cell(value, deviation if has_deviation else None, column.style, sign)
    cells |= {
        (row, key): Cell(text) for row, key, text in texts[["row", "column", "text"]].to_numpy()
    }
    if SEEDS in by_key:
        cells |= {(row, SEEDS): Cell(str(count)) for row, count in seeds.items()}
    if any(cell.value is None for cell in cells.values()):
        notes.append("– missing; an average needs every one of its domains.")
    return cells, notes


def _tested(entries: pd.DataFrame, by_seed: pd.Series, cells: pd.Index) -> tuple[Any, list[str]]:
    """Return for each cell whether it differs from the base row's, and the notes that say so."""
    rows = entries[entries["kind"] == MEASURED].drop_duplicates("row").set_index("row")
    labels = rows["label"]
    base = labels[rows["is_base"]].iloc[0] if rows["is_base"].any() else ""
    values = by_seed.dropna().reset_index().join(rows[["section", "is_clean_pass"]], "row", "inner")
    is_base = values["row"].map(labels) == base
    keys = ["section", "is_clean_pass", "column", "seed"]
    pairs = values[~is_base].merge(values[is_base], on=keys, suffixes=("", "_base"))
    gaps = (pairs["value"] - pairs["value_base"]).groupby([pairs["row"], pairs["column"]])
    gaps = gaps.agg(["mean", "std", "count"]).query("count > 1")
    differs = gaps["mean"].abs() > reach(gaps["std"], gaps["count"]) + 1e-9
    if gaps.empty:
        return False, [f"Nothing was tested against {base}, as no row shares two seeds with it."]
    notes = [
        f"{SIGNIFICANT} differs from {base} by a paired t-test over the shared seeds (two-sided, "
        "p < 0.05, not corrected for the number of tests)."
    ]
    untested = labels[(labels != base) & ~labels.index.isin(gaps.index.get_level_values("row"))]
    if len(untested):
        notes.append(f"Not tested, for lack of two such seeds: {some_of(list(untested.unique()))}.")
    return differs.reindex(cells, fill_value=False), notes


def _beside(ours: Row, published: Sequence[Cell]) -> list[Row]:
    """Return the published row, and the row of differences from it."""
    gaps = [
        Cell(cell.value - theirs.value, style=f"+z{theirs.style}", marks=cell.marks)
        if isinstance(cell.value, float) and isinstance(theirs.value, float)
        else Cell("")
        for cell, theirs in zip(ours.cells, published, strict=True)
    ]
    return [Row(f"{ours.label}: published", published), Row(f"{ours.label}: difference", gaps)]


def reference_entries(row: Mapping[str, Any], figures: Mapping[str, Any], **more: Any) -> list[Any]:
    """Return the entries of someone else's row, from its value and deviation by column."""
    shared = {"section": row["protocol"], **{key: row[key] for key in OF_ROW}, **more}
    shared |= {"seed": NO_SEED, "needed": 1}
    return [
        shared | {"column": column, "value": value, "deviation": deviation}
        for column, (value, deviation) in figures.items()
    ]


def joined(entries: pd.DataFrame, others: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    if not others:
        return entries
    return pd.concat([entries, pd.DataFrame(others).dropna(axis=1, how="all")], ignore_index=True)
