"""Tables from each input's answer: accuracy by class or by group, and the confusion matrix."""

from collections.abc import Sequence

import pandas as pd

from retta.errors import require
from retta.report.inputs import CLASS, NO_ANSWERS, accuracies_by, confusions
from retta.report.labels import ROW
from retta.report.layout import Column, first_few
from retta.report.measures import ACCURACY, Measure
from retta.report.naming import sorting_numbers
from retta.report.pivot import NO_SEED, Layout, averaged_entries, complete
from retta.report.places import OTHER_KEYS, noun
from retta.report.protocols import describe
from retta.report.spec import TableSpec

_MOST_READ, _MOST_CONFUSED = 20, 200  # classes in a table for reading, and in a matrix as CSV
_OTHER = "(other)"


def by_group(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    """Lay out a column for each class, or for each value of a manifest's column."""
    by = spec.by or CLASS
    counted = _counted(frame)
    found = accuracies_by(frame.loc[counted["cell"]], by)
    heads = {"balanced_accuracy": "Balanced", "worst": "Worst"}
    found["column"] += (
        found["column"].isin({*OTHER_KEYS, *heads}).map({True: f" ({by})", False: ""})
    )
    of_cells = found.groupby("cell")["value"]
    extremes = (
        of_cells.mean().reset_index().assign(column="balanced_accuracy"),
        of_cells.min().reset_index().assign(column="worst"),
    )
    names = list(found.iloc[sorting_numbers(found["order"]).argsort()]["column"].unique())
    counted, notes = _with_answers(counted, found)
    notes.append(
        f"Means over the {noun(frame)}s in which a {by} occurs. Balanced is the mean over each "
        f"cell's values of {by}, and Worst is the lowest; both are then averaged likewise."
    )
    if spec.is_for_reading and not spec.columns and len(names) > _MOST_READ:
        hardest = found.groupby("column")["value"].mean().nsmallest(_MOST_READ)
        notes.append(f"These are the {_MOST_READ} hardest of {len(names):,}. CSV has them all.")
        names = list(hardest.index)
    columns = [ACCURACY.column(key, head) for key, head in heads.items()]
    columns += [ACCURACY.column(name, name) for name in names]
    entries = counted.merge(pd.concat([found, *extremes]), on="cell").assign(needed=1)
    return Layout(f"{ACCURACY.title} by {by}", entries, columns, *describe(frame), notes)


def confusion(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    """Lay out a section for each row: how often each class was taken for each other."""
    counted = _counted(frame)
    found = confusions(frame.loc[counted["cell"]])
    counted, notes = _with_answers(counted, found)
    notes.append(f"Counts over all the seeds and {noun(frame)}s. A column is a predicted class.")
    orders = found.groupby("truth")["order"].min().sort_values()
    most = _MOST_READ if spec.is_for_reading else _MOST_CONFUSED
    if len(orders) > most:
        errors = found["count"].where(found["truth"] != found["guess"], 0).groupby(found["truth"])
        notes.append(f"These are the {most} classes with the most errors, of {len(orders):,}.")
        orders = orders[errors.sum().nlargest(most).index].sort_values()
    found = found[found["truth"].isin(orders.index)].merge(counted[[*ROW, "cell"]])
    found["guess"] = found["guess"].where(found["guess"].isin(orders.index), _OTHER)
    guesses = [*orders.index, _OTHER] if (found["guess"] == _OTHER).any() else list(orders.index)
    counts = found.pivot_table("count", [*ROW, "truth"], "guess", "sum", fill_value=0)
    counts = counts.reindex(columns=guesses, fill_value=0).melt(ignore_index=False).reset_index()

    conditions, phrases = describe(frame)
    rows = counted.drop_duplicates(ROW).drop(columns="section").reset_index(names="section")
    sections = {s: (*phrases[p], label) for s, p, label in rows[["section", *ROW]].to_numpy()}
    entries = rows.merge(counts, on=ROW).assign(
        column=lambda each: each["guess"],
        label=lambda each: each["truth"],
        rank=lambda each: each["truth"].map(orders),
        seed=NO_SEED,
        needed=1,
        cell=None,
    )
    columns = [Column(name, name, style=",.0f") for name in guesses]
    return Layout("Confusion matrix", entries, columns, conditions, sections, notes, corner="Class")


def _counted(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the entries that an average of accuracy has, without their columns and values."""
    entries = complete(averaged_entries(frame, ACCURACY))
    require(len(entries), "This table needs labels, and a row that has run on every domain.")
    return entries.drop(columns=["column", "value"]).astype({"cell": int})


def _with_answers(entries: pd.DataFrame, found: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Drop each seed of a row that lacks some cell's answers, and return a note that says so."""
    is_found = entries["cell"].isin(found["cell"])
    is_whole = is_found.groupby([entries[key] for key in (*ROW, "seed")]).transform("all")
    require(is_whole.any(), f"Some cells of every row {NO_ANSWERS}")
    lacking = list(entries.loc[~is_whole, "label"].unique())
    notes = [f"Left out are cells of {first_few(lacking)} that {NO_ANSWERS}"] if lacking else []
    return entries[is_whole], notes
