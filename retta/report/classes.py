"""Tables from each input's answer: accuracy by class or by group, and the confusion matrix."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from retta.errors import require
from retta.report.inputs import NO_ANSWERS, answers_in, is_right
from retta.report.labels import ROW
from retta.report.layout import Column, first_few
from retta.report.measures import ACCURACY, Measure
from retta.report.pivot import NO_SEED, Layout, averaged_entries, complete
from retta.report.places import OTHER_KEYS
from retta.report.protocols import describe
from retta.report.spec import TableSpec

_MOST_READ, _MOST_CONFUSED = 20, 200  # classes in a table for reading, and in a matrix as CSV
_EXTREMES = {"balanced_accuracy": "Balanced", "worst": "Worst"}


def by_group(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    """Lay out a column for each class, or for each value of a manifest's column."""
    by = spec.by or "class"

    def accuracies(answers: pd.DataFrame) -> pd.DataFrame:
        key = "label" if by == "class" else f"manifest.{by}" if f"manifest.{by}" in answers else by
        require(key in answers, f"The inputs have no column '{by}', only: {', '.join(answers)}.")
        groups = answers[key].rename("group")
        return is_right(answers).groupby(groups).mean().reset_index(name="value")

    entries, names, notes = _from_answers(frame, accuracies)
    groups = sorted(entries["group"].unique())
    heads = _heads(groups, names if by == "class" else {})
    entries["column"] = entries["group"].map(heads)
    by_cell = entries.groupby("cell")["value"]
    extremes = [
        entries.assign(column=key, value=by_cell.transform(how)).drop_duplicates("cell")
        for key, how in zip(_EXTREMES, ("mean", "min"), strict=True)
    ]
    notes.append(
        f"Means over the domains in which a {by} occurs. Balanced and Worst are the mean and the "
        "lowest of these columns within each cell, and are then averaged likewise."
    )
    if spec.is_for_reading and not spec.columns and len(groups) > _MOST_READ:
        notes.append(f"These are the {_MOST_READ} hardest of {len(groups):,}. CSV has them all.")
        groups = list(entries.groupby("group")["value"].mean().nsmallest(_MOST_READ).index)
    columns = [ACCURACY.column(key, head) for key, head in _EXTREMES.items()]
    columns += [ACCURACY.column(heads[group], heads[group]) for group in groups]
    return Layout(pd.concat([entries, *extremes]), columns, notes)


def confusion(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    """Lay out a section for each row: how often each class was taken for each other."""

    def counted(answers: pd.DataFrame) -> pd.DataFrame:
        pairs = answers.rename(columns={"label": "truth"}).value_counts(["truth", "prediction"])
        return pairs.reset_index(name="value")

    entries, names, notes = _from_answers(frame, counted)
    notes.append("Counts over all seeds and domains. A row is a true class, a column a guess.")
    wrong = entries["value"].where(entries["truth"] != entries["prediction"], 0)
    errors = wrong.groupby(entries["truth"]).sum()
    most = _MOST_READ if spec.is_for_reading else _MOST_CONFUSED
    if len(errors) > most:
        notes.append(f"These are the {most} classes with the most errors, of {len(errors):,}.")
    classes = sorted(errors.nlargest(most).index)
    if len(errors) <= most:
        classes = sorted({*classes, *entries["prediction"]})
    heads = _heads(classes, names)
    conditions, phrases = describe(frame)
    sections, parts = dict[int, Sequence[str]](), list[pd.DataFrame]()
    for (protocol, label), row in entries.groupby(ROW, sort=False):
        sections[len(sections)] = (*phrases[protocol], label)
        counts = row.pivot_table("value", "truth", "prediction", "sum")
        counts = counts.reindex(errors.index.intersection(classes), columns=classes).fillna(0)
        counts = counts.melt(ignore_index=False).reset_index(names="rank")
        counts["label"], counts["column"] = (counts[k].map(heads) for k in ("rank", "prediction"))
        shared = {"section": len(parts), "seed": NO_SEED, "cell": None, "caveats": None}
        parts.append(pd.DataFrame({**row.iloc[0], **counts, **shared}))
    columns = [Column(head, head, style=",.0f") for head in heads.values()]
    return Layout(pd.concat(parts), columns, notes, (conditions, sections))


def _from_answers(
    frame: pd.DataFrame, count: Callable[[pd.DataFrame], pd.DataFrame]
) -> tuple[pd.DataFrame, dict[int, str], list[str]]:
    """Return the entries that `count` makes of each cell that an average covers.

    With them come the classes' names, and a note on the seeds that lack some cell's answers.
    """
    entries = complete(averaged_entries(frame, ACCURACY)).drop(columns="value")
    require(len(entries), "This table needs labels, and a row that has run on every domain.")
    parts, names = {}, dict[int, str]()
    for cell, answers in answers_in(frame.loc[entries["cell"]]):
        parts[cell] = count(answers).assign(cell=cell)
        names |= answers.groupby("label")["label_class"].first().dropna().to_dict()
    is_kept = entries["cell"].isin(parts)
    is_kept = is_kept.groupby([entries[key] for key in (*ROW, "seed")]).transform("all")
    require(is_kept.any(), f"These cells {NO_ANSWERS}")
    lacking = list(entries["label"][~is_kept].unique())
    notes = [f"Left out are cells of {first_few(lacking)} that {NO_ANSWERS}"] if lacking else []
    return entries[is_kept].assign(needed=1).merge(pd.concat(parts.values())), names, notes


def _heads(groups: Sequence[Any], names: Mapping[int, str]) -> dict[Any, str]:
    """Return a head for each class or group that no other column has."""
    heads = {group: str(names.get(group, group)) or "(none)" for group in groups}
    uses = Counter([*heads.values(), *OTHER_KEYS, *_EXTREMES])
    return {key: f"{head} ({key})" if uses[head] > 1 else head for key, head in heads.items()}
