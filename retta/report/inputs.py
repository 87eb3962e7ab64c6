"""Each input's answer, for the questions that a record cannot answer."""

import warnings
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from retta.data.samples import OUTLIER
from retta.errors import require
from retta.records import predictions
from retta.records.folders import find_records
from retta.report.frame import WHICH_CELL, cells_of, settings_for_users
from retta.report.labels import identified
from retta.report.layout import first_few
from retta.report.selection import matching

NO_ANSWERS = (
    "kept no answer for each input: ledgers hold none, and neither do the folders of earlier "
    "releases. Give the runs' own folder, or repeat their command with rerun=true."
)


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
    cells = frame[WHICH_CELL].join(settings_for_users(frame)).join(frame["folder"])
    cells = cells.rename(columns={"label": "title"}).infer_objects()
    parts = dict(answers_in(frame))
    require(parts, f"These cells {NO_ANSWERS}")
    if lacking := list(cells["folder"].drop(list(parts))):
        warnings.warn(f"{first_few(lacking)} {NO_ANSWERS}", stacklevel=2)
    for name, is_asked in (("logits", logits), ("features", features)):
        for cell, part in parts.items() if is_asked else ():
            folder = Path(cells["folder"][cell])
            array = predictions.read_array(folder, f"{name}.npy", len(part))
            require(array is not None, f"{folder} has no {name}. Run it with save_{name}=true.")
            part[name] = list(np.array(array))
    rows = pd.concat(parts).droplevel(1)
    rows.columns = [f"manifest.{name}" if name in cells else name for name in rows]
    return cells.join(rows, how="right").reset_index(drop=True)


def answers_in(frame: pd.DataFrame) -> Iterator[tuple[int, pd.DataFrame]]:
    """Yield the index of each cell that kept its answers, and those with a row for each input."""
    read_inputs = lru_cache(32)(predictions.read_inputs)
    for cell, folder, samples in frame[["folder", "samples"]].dropna().itertuples():
        answers = predictions.read_array(Path(folder), predictions.ANSWERS, samples)
        if answers is not None:
            yield cell, _as_frame(answers, read_inputs(predictions.inputs_file(Path(folder))))


def is_right(answers: pd.DataFrame) -> pd.Series:
    """Return 100 or 0 for each input that has a label."""
    return 100.0 * (answers["label"] == answers["prediction"]).dropna().astype(float)


def paired_spread(ours: pd.DataFrame, theirs: pd.DataFrame) -> tuple[float, int] | None:
    """Return the deviation of a difference in accuracy over the inputs, and their number.

    The frames have the same cells of two rows, in one order. An image counts as one input in all
    the domains and seeds that hold it, since its answers there are far from independent.
    """
    shares = []
    for (_, one), (_, other) in zip(answers_in(ours), answers_in(theirs), strict=False):
        if one["path"].notna().all() and one["path"].equals(other["path"]):
            gaps = is_right(one) - is_right(other)
            shares.append(((gaps - gaps.mean()) / len(gaps)).groupby(one["path"]).sum())
    if len(shares) < len(ours):
        return None
    by_input = pd.concat(shares).groupby(level=0).sum() / len(ours)
    return len(by_input) * by_input.std(), len(by_input)


def _as_frame(answers: np.ndarray, inputs: predictions.Inputs | None) -> pd.DataFrame:
    def picked(values: Any, places: np.ndarray) -> pd.Series:
        return pd.Series(values, dtype=object).reindex(places.astype(int)).reset_index(drop=True)

    inputs, labels = inputs or predictions.Inputs(()), answers["label"].astype(int)
    columns = {
        "path": picked(inputs.paths, answers["index"]),
        "label": pd.Series(labels, dtype="Int64").mask(labels < 0),
        "prediction": answers["prediction"].astype(int),
        "confidence": answers["confidence"] / predictions.CONFIDENCE_STEPS,
        "label_class": picked(inputs.class_names, labels),
        "class": picked(inputs.class_names, answers["prediction"]),
        "outlier": labels == OUTLIER,
    }
    if predictions.has_unadapted(answers):
        columns["unadapted"] = answers["unadapted"].astype(int)
    for name, values in inputs.columns.items():
        columns[f"manifest.{name}" if name in columns else name] = picked(values, answers["index"])
    return pd.DataFrame(columns)
