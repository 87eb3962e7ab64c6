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

from retta.errors import some_of
from retta.report.caveats import FEWER_SEEDS, SIGNIFICANT, notes_on_runs, on_rows
from retta.report.labels import ROW
from retta.report.layout import SEEDS, Cell, Column, Row, Section, Table, first_few, mark_best
from retta.report.measures import Measure
from retta.report.places import PLACE, Place, averaged_among, places_by_protocol
from retta.report.protocols import Phrases, caption, describe
from retta.report.selection import chosen_columns, chosen_sections
from retta.report.spec import Item, TableSpec

MEASURED, PUBLISHED, QUOTED = range(3)  # the kinds of entry, in their order within a label
NO_SEED = -1
OF_ROW = ["protocol", "label", "rank", "is_clean_pass", "is_base"]

Member = tuple[int, str, Sequence[Place]]  # a protocol, a column and the places that it averages


@dataclass
class Layout:
    """What a kind of table makes of the frame."""

    entries: pd.DataFrame
    columns: list[Column]
    notes: list[str] = field(default_factory=list)
    described: tuple[str, Mapping[Any, Phrases]] | None = None  # if its sections are no protocols
    others: list[dict[str, Any]] = field(default_factory=list)  # the entries that `add` made

    def add(
        self, row: Mapping[str, Any], figures: Mapping[str, Any], kind: int = PUBLISHED
    ) -> None:
        """Add someone else's row, from its value and deviation in each column."""
        shared = {key: row[key] for key in OF_ROW} | {"section": row["protocol"], "kind": kind}
        shared |= {"seed": NO_SEED, "needed": 1, "caveats": row.get("doubts", ())}
        self.others += [
            shared | {"column": column, "value": value, "deviation": deviation}
            for column, (value, deviation) in figures.items()
        ]


def entries_of(frame: pd.DataFrame, members: Iterable[Member], values: pd.Series) -> pd.DataFrame:
    """Return the entries of each row for its protocol's columns. A missing one has no value."""
    wanted = pd.DataFrame(
        [(p, column, len(places), *place) for p, column, places in members for place in places],
        columns=["protocol", "column", "needed", *PLACE],
    )
    slots = frame[OF_ROW].drop_duplicates([*ROW, "is_clean_pass"]).merge(wanted, on="protocol")
    keys = [*ROW, "is_clean_pass", *PLACE]
    cells = frame[[*keys, "seed", "caveats"]].assign(cell=frame.index, value=values)
    entries = slots.merge(cells, how="left", on=keys).fillna({"seed": NO_SEED})
    return entries.assign(section=entries["protocol"], kind=MEASURED, deviation=float("nan"))


def averaged_entries(frame: pd.DataFrame, measure: Measure, by_model: bool = True) -> pd.DataFrame:
    """Return the entries of a column of averages, for a frame that is `pooled`.

    An average covers all the frame's domains, or with `by_model` those that its model ran on.
    """
    keys = ["is_held_out", "protocol.weights"] if by_model else ["is_held_out"]
    members = [
        (protocol, measure.name, averaged_among(places) or places)
        for _, part in frame.groupby(keys)
        for protocol, places in places_by_protocol(part).items()
    ]
    return entries_of(frame, members, measure.of(frame))


def one_each(entries: pd.DataFrame, column: str, by_cell: pd.Series) -> pd.DataFrame:
    """Return one entry for each row, which has its first cell's value and no seed."""
    rows = entries.dropna(subset="cell").drop_duplicates(["section", "label", "is_clean_pass"])
    values = rows["cell"].map(by_cell.astype(float))
    return rows.assign(column=column, value=values, seed=NO_SEED, needed=1, caveats=None)


def complete(entries: pd.DataFrame) -> pd.DataFrame:
    """Return the entries of the seeds that have all that they need."""
    counts = entries.groupby([*ROW, "column", "seed"])["value"].transform("count")
    return entries[counts >= entries["needed"]]


def left_out(frame: pd.DataFrame, entries: pd.DataFrame, lack: str) -> list[str]:
    """Return a note on the frame's rows that have no entry."""
    rows, kept = (set(map(tuple, each[ROW].to_numpy())) for each in (frame, entries))
    _, phrases = describe(frame)
    names = [f"{label} {caption(phrases[p])}".rstrip() for p, label in sorted(rows - kept)]
    return [f"Left out, for lack of {lack}: {first_few(names)}."] if names else []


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


def pivot(
    subject: str, layout: Layout, frame: pd.DataFrame, spec: TableSpec, items: Mapping[str, Item]
) -> Table:
    """Return the table, with the sections and columns that `spec` chooses."""
    entries = layout.entries
    if layout.others:
        entries = pd.concat([entries, pd.DataFrame(layout.others).astype({"deviation": float})])
    conditions, phrases = layout.described or describe(frame)
    there = set(entries["section"])
    captions = chosen_sections({k: v for k, v in phrases.items() if k in there}, spec.sections)
    columns, on_columns = chosen_columns(layout.columns, spec)
    entries = entries[entries["section"].isin(captions)].reset_index(drop=True)
    entries["rank"] = entries.groupby(["section", "label"])["rank"].transform("min")
    entries["row"] = entries.groupby(["section", "rank", "label", "is_clean_pass", "kind"]).ngroup()
    cells, on_cells = _cells(entries, columns, spec)
    pairs = entries[["cell", "row", "section"]].dropna().drop_duplicates().set_index("cell")
    shown = frame.loc[pairs.index].assign(**{key: pairs[key].to_numpy() for key in pairs})
    caveats, remarks = on_rows(shown)

    rows: dict[Any, list[tuple[str, Row]]] = defaultdict(list)
    rivals = defaultdict(list)
    for first in entries.drop_duplicates("row").sort_values("row").itertuples():
        item, listed = items.get(first.label, Item("")), rows[first.section]
        of_row = [cells.get((first.row, column.key)) or Cell("") for column in columns]
        if first.kind == PUBLISHED:
            listed += [(item.group, row) for row in _beside(listed[-1][1], of_row)]
            continue
        label = f"{first.label}, clean after" if first.is_clean_pass else first.label
        doubts = first.caveats if first.kind == QUOTED else caveats[first.row]
        row = Row(label, of_row, remarks[first.row], doubts, item.math, item.cite)
        listed.append((item.group, row))
        rivals[first.section, first.is_clean_pass].append(row)
    for group in rivals.values():
        mark_best(group, columns)
    assumed = shown[["section", "assumptions"]].drop_duplicates().to_numpy().tolist()
    sections = [
        Section(
            ": ".join(filter(None, [text, group])),
            [row for _, row in run],
            [line for key, lines in assumed if key == section for line in lines],
        )
        for section, text in captions.items()
        for group, run in groupby(rows[section], lambda pair: pair[0])
    ]
    notes = [*layout.notes, *notes_on_runs(shown), *on_cells, *on_columns]
    of_file = spec.caption, spec.label, spec.notes
    return Table(subject, columns, sections, notes, conditions, *of_file)


def _cells(
    entries: pd.DataFrame, columns: Sequence[Column], spec: TableSpec
) -> tuple[dict[tuple[int, str], Cell], list[str]]:
    """Return the cells by their row and column, and the notes that explain their signs."""
    by_key, keys = {column.key: column for column in columns}, ["row", "column"]
    seeds = entries[entries["seed"] != NO_SEED].groupby("row")["seed"].nunique().to_dict()
    entries = entries[entries["column"].isin(by_key)]
    numbers, by_seed = summarise(entries, keys)
    covered = entries.groupby([*keys, "seed"])["value"].count() * by_seed.notna()
    numbers["size"] = covered.groupby(keys).sum()
    facts = entries.groupby(keys).agg({"seed": "max", "deviation": "first"})
    numbers["std"] = numbers["std"].fillna(facts.pop("deviation"))
    signs: dict[tuple[int, str], set[str]] = defaultdict(set)
    for row, key, caveats in entries[[*keys, "caveats"]].dropna().to_numpy().tolist():
        signs[row, key].update(caveat.sign for caveat in caveats)
    cells, most = {}, max(seeds.values(), default=0)
    for (row, key), mean, deviation, count, size, seed in numbers.join(facts).itertuples():
        column = by_key[key]
        cell = cells[row, key] = Cell(style=column.style, marks="".join(sorted(signs[row, key])))
        if count:
            cell.value = column.in_words(mean, size) if column.in_words else mean
        if spec.deviations and column.has_deviations and pd.notna(deviation):
            cell.deviation = deviation
        # A column of seeds tells the rows apart. Without one, the mark has to.
        if seed != NO_SEED and 0 < count < (seeds[row] if SEEDS in by_key else most):
            cell.marks += FEWER_SEEDS
    notes = []
    if any(FEWER_SEEDS in cell.marks for cell in cells.values()):
        notes.append(f"{FEWER_SEEDS} from fewer seeds than its neighbours.")
    if any(cell.value is None for cell in cells.values()):
        notes.append("– missing; an average needs every one of its domains.")
    if spec.against and spec.table != "paired":
        notes += _mark_significant(cells, entries, by_seed)
    return cells | {(row, SEEDS): Cell(str(count)) for row, count in seeds.items()}, notes


def _mark_significant(
    cells: Mapping[tuple[int, str], Cell], entries: pd.DataFrame, by_seed: pd.Series
) -> list[str]:
    """Mark the cells that differ from the base row's, and return the notes that say so."""
    rows = entries[entries["kind"] == MEASURED].drop_duplicates("row").set_index("row")
    base = next(iter(rows["label"][rows["is_base"]]), "")
    keys = ["section", "is_clean_pass"]
    values = by_seed.dropna().reset_index().join(rows[[*keys, "label"]], "row", "inner")
    is_base = values["label"] == base
    pairs = values[~is_base].merge(values[is_base], on=[*keys, "column", "seed"])
    gaps = (pairs["value_x"] - pairs["value_y"]).groupby([pairs["row_x"], pairs["column"]])
    gaps = gaps.agg(["mean", "std", "count"]).query("count > 1")
    if gaps.empty:
        return [f"Nothing was tested against {base}, as no row shares two seeds with it."]
    for key in gaps.index[gaps["mean"].abs() > reach(gaps["std"], gaps["count"]) + 1e-9]:
        cells[key].marks += SIGNIFICANT
    notes = [
        f"{SIGNIFICANT} differs from {base} by a paired t-test over the shared seeds (two-sided, "
        "p < 0.05, not corrected for the number of tests)."
    ]
    if untested := sorted(set(rows["label"].drop(gaps.index.unique("row_x"))) - {base}):
        notes.append(f"Not tested, for lack of two such seeds: {some_of(untested)}.")
    return notes


def _beside(ours: Row, published: Sequence[Cell]) -> list[Row]:
    """Return the published row, and the row of differences from it."""
    gaps = [
        Cell(cell.value - theirs.value, style=f"+z{theirs.style}", marks=cell.marks)
        if isinstance(cell.value, float) and isinstance(theirs.value, float)
        else Cell("")
        for cell, theirs in zip(ours.cells, published, strict=True)
    ]
    return [Row(f"{ours.label}: published", published), Row(f"{ours.label}: difference", gaps)]
