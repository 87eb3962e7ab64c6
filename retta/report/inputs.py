"""Questions that need each input's answer: by class, by group, and paired between two methods."""

import warnings
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from retta.data.samples import OUTLIER, UNLABELLED
from retta.errors import require, some_of
from retta.records import predictions
from retta.records.folders import PREDICTIONS, find_records
from retta.records.predictions import CONFIDENCE_STEPS, Inputs
from retta.report.frame import cells_of, for_users
from retta.report.labels import identified
from retta.report.layout import first_few
from retta.report.measures import OF_ANSWERS, WORST_GROUP
from retta.report.selection import matching

CLASS = "class"
NO_ANSWERS = (
    "kept no answer for each input: ledgers hold none, and neither do the folders of earlier "
    "releases. Give the runs' own folder, or repeat their command with rerun=true."
)


class Answers(NamedTuple):
    rows: NDArray[np.void]
    inputs: Inputs  # with no paths if their file is lost
    inputs_key: object  # equal for cells whose indices mean the same inputs

    @property
    def is_right(self) -> NDArray[np.bool_]:
        return (self.rows["label"] >= 0) & (self.rows["label"] == self.rows["prediction"])

    def class_names(self, numbers: NDArray[np.int64]) -> NDArray[np.object_]:
        """Return each class's name, or its number if it has none or shares it with another."""
        given = pd.Series(self.inputs.class_names, dtype=object)
        names = given.mask(given.duplicated(keep=False), given + " " + given.index.astype(str))
        distinct, places = np.unique(numbers, return_inverse=True)
        found = [names.get(n) or str(n) if n >= 0 else None for n in distinct.tolist()]
        return np.array(found, object)[places]

    def of_inputs(self, values: Any) -> NDArray[np.object_] | None:
        return np.array(values, object)[self.rows["index"]] if values else None


def load_predictions(
    *folders: str | Path,
    where: Mapping[str, Any] | None = None,
    logits: bool = False,
    features: bool = False,
) -> pd.DataFrame:
    """Return a row for each input of each finished cell under the folders, in stream order.

    It has the cell's columns of `load_results` (whose `label` is `title` here), and the input's
    `path`, `label`, `prediction` and `confidence`, with any other columns of its manifest.

    Args:
        where: only the cells with these values, as in `{"method": "tent", "seed": [0, 1]}`.
        logits, features: add a column of arrays, for runs with `save_logits` or `save_features`.
    """
    wanted = {k: v if isinstance(v, list | tuple) else [v] for k, v in (where or {}).items()}
    frame = identified(matching(cells_of(find_records(*folders)), wanted))
    cells = for_users(frame, with_results=False)
    arrays = {"logits": (logits, predictions.LOGITS), "features": (features, predictions.FEATURES)}
    parts = {}
    for cell, answers in answers_in(frame.loc[cells.index]):
        parts[cell] = part = _as_rows(answers, ["title", *cells, *arrays])
        for name, file in ((name, file) for name, (is_asked, file) in arrays.items() if is_asked):
            array = predictions.read_array(folder := Path(frame["folder"][cell]), file, len(part))
            require(array is not None, f"{folder} has no {name}. Run it with save_{name}=true.")
            part[name] = list(np.array(array))
    require(parts, f"These cells {NO_ANSWERS}")
    if lacking := list(cells["folder"].drop(list(parts))):
        warnings.warn(f"{first_few(lacking)} {NO_ANSWERS}", stacklevel=2)
    rows = pd.concat(parts).droplevel(1)
    of_cells = cells.rename(columns={"label": "title"}).loc[rows.index]
    return pd.concat([of_cells.reset_index(drop=True), rows.reset_index(drop=True)], axis=1)


def answers_in(frame: pd.DataFrame) -> Iterator[tuple[int, Answers]]:
    """Yield the answers of each cell that kept them, with the cell's index."""
    read_inputs = lru_cache(32)(predictions.read_inputs)
    for cell, name, samples in frame[["folder", "samples"]].dropna().itertuples():
        folder = Path(name)
        if (rows := predictions.read_array(folder, predictions.ANSWERS, samples)) is not None:
            file = predictions.inputs_file(folder)
            yield cell, Answers(rows, read_inputs(file) or Inputs(()), file and file.name)
        elif (folder / PREDICTIONS).is_file() and len((kept := _from_csv(folder)).rows) == samples:
            yield cell, kept


def with_summaries(frame: pd.DataFrame, by: str | None) -> pd.DataFrame:
    """Work out what records lack from the answers that they kept, and the worst group `by`."""
    found = {c: predictions.summary_of(a.rows) for c, a in answers_in(frame[~frame["has_answers"]])}
    frame = frame.fillna(pd.DataFrame.from_dict(found, "index", float).reindex(columns=OF_ANSWERS))
    frame["has_answers"] |= frame.index.isin(list(found))
    if by:
        frame[WORST_GROUP] = accuracies_by(frame, by).groupby("cell")["value"].min()
    return frame


def accuracies_by(frame: pd.DataFrame, by: str) -> pd.DataFrame:
    """Return each cell's accuracy in each class, or each value of a manifest's column.

    The columns are `cell`, `column`, `value`, and an `order` for the classes or the groups.
    """
    parts, known = [], {CLASS: None}
    for cell, answers in answers_in(frame):
        known |= dict.fromkeys(answers.inputs.columns)
        labels = answers.rows["label"]
        groups = labels if by == CLASS else answers.of_inputs(answers.inputs.columns.get(by))
        if groups is not None:
            places, order = pd.factorize(groups[labels >= 0])
            right = np.bincount(places, answers.is_right[labels >= 0]) / np.bincount(places)
            names = answers.class_names(order) if by == CLASS else [n or "(none)" for n in order]
            part = {"cell": cell, "column": names, "order": order, "value": 100 * right}
            parts.append(pd.DataFrame(part))
    require(by in known, f"These runs' inputs have no column '{by}', only: {some_of([*known])}.")
    require(parts, f"These cells {NO_ANSWERS}")
    return pd.concat(parts, ignore_index=True)


def confusions(frame: pd.DataFrame) -> pd.DataFrame:
    """Return how many inputs of each `cell` with a `truth` got each `guess`, as their `count`.

    `order` is the number of the true class.
    """
    parts = []
    for cell, answers in answers_in(frame):
        rows = answers.rows[answers.rows["label"] >= 0]
        pairs, counts = np.unique([rows["label"], rows["prediction"]], axis=1, return_counts=True)
        truth, guess = map(answers.class_names, pairs)
        part = {"cell": cell, "order": pairs[0], "truth": truth, "guess": guess, "count": counts}
        parts.append(pd.DataFrame(part))
    require(parts, f"These cells {NO_ANSWERS}")
    return pd.concat(parts, ignore_index=True)


def paired_spread(ours: pd.DataFrame, theirs: pd.DataFrame) -> tuple[float, int] | None:
    """Return the deviation of a difference in accuracy over the inputs, and their number.

    The frames have the same cells of two rows, in one order. An image counts as one input in all
    the domains and seeds that hold it, since its answers there are far from independent.
    """
    totals: dict[object, pd.Series] = {}
    found = 0
    for (_, one), (_, other) in zip(answers_in(ours), answers_in(theirs), strict=False):
        if not np.array_equal(one.rows["index"], other.rows["index"]):
            return None
        is_labelled = one.rows["label"] >= 0
        gaps = 100.0 * (one.is_right.astype(int) - other.is_right)[is_labelled]
        shares = pd.Series((gaps - gaps.mean()) / len(gaps) / len(ours))
        by_input = shares.groupby(one.rows["index"][is_labelled]).sum()
        totals[one.inputs_key] = by_input.add(totals.get(one.inputs_key, 0), fill_value=0)
        found += 1
    if found < len(ours):
        return None
    sums = pd.concat(totals.values())
    return float(len(sums) * sums.std()), len(sums)


def _as_rows(answers: Answers, taken: list[str]) -> pd.DataFrame:
    rows, labels = answers.rows, answers.rows["label"].astype(int)
    columns = {
        "path": answers.of_inputs(answers.inputs.paths),
        "label": pd.Series(labels, dtype="Int64").mask(labels < 0),
        "prediction": rows["prediction"].astype(int),
        "confidence": rows["confidence"] / CONFIDENCE_STEPS,
        "label_class": answers.class_names(labels),
        "class": answers.class_names(rows["prediction"]),
        "outlier": labels == OUTLIER,
    }
    if predictions.has_unadapted(rows):
        columns["unadapted"] = rows["unadapted"].astype(int)
    for name, values in answers.inputs.columns.items():
        is_taken = name in (*columns, *taken, "unadapted")
        columns[f"manifest.{name}" if is_taken else name] = answers.of_inputs(values)
    return pd.DataFrame(columns)


def _from_csv(folder: Path) -> Answers:
    """Read what `save_predictions` wrote, for a cell that has nothing else."""
    options: Any = {"dtype": str, "na_filter": False, "encoding_errors": "surrogateescape"}
    table = pd.read_csv(folder / PREDICTIONS, **options)
    unguarded = table["path"].str.replace(r"^'(?=[-=+@\t\r])", "", regex=True)
    rows = np.zeros(len(table), predictions.answer_type(2**31))
    rows["index"], paths = pd.factorize(unguarded, sort=True)
    rows["label"] = (
        table["label"].replace({"": str(UNLABELLED), "outlier": str(OUTLIER)}).astype(int)
    )
    rows["prediction"] = table["prediction"].astype(int)
    rows["confidence"] = np.rint(table["confidence"].astype(float) * CONFIDENCE_STEPS)
    return Answers(rows, Inputs(list(paths)), hash(tuple(paths)))
