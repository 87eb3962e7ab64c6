"""Accuracy over seeds: the arithmetic that the tables share."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from retta.report.layout import Cell
from retta.report.places import Place

Scores = NDArray[np.float64]
COLLAPSED, FEWER_SEEDS = "†", "‡"


def by_seed(sheet: pd.DataFrame, keys: list[str]) -> Iterator[tuple[pd.Series, pd.DataFrame]]:
    """For each row of a table, its first cell and its accuracy by seed (down) and place (across).

    One pivot serves them all: a pivot for each would take seconds in a large sweep.
    """
    numbered = sheet.assign(row=sheet.groupby(keys, sort=False).ngroup())
    scores = numbered.pivot(index=["row", "seed"], columns="place", values="accuracy")
    firsts = numbered.drop_duplicates("row")
    for (_, first), (_, own) in zip(firsts.iterrows(), scores.groupby("row"), strict=True):
        yield first, own.droplevel("row")


def at(scores: pd.DataFrame, places: Sequence[Place]) -> Scores:
    """A line of seeds for each place, with NaN where there is no result."""
    lines = dict(zip(scores.columns, scores.to_numpy().T, strict=True))
    missing = np.full(len(scores), np.nan)
    return np.array([lines.get(place, missing) for place in places])


def averages(scores: pd.DataFrame, places: Sequence[Place]) -> Scores:
    """For each seed, and NaN unless it has all the places."""
    return np.asarray(at(scores, places).T.copy().mean(axis=1))  # copied to round as pandas does


def summarised(values: Scores, seeds: int = 0, collapsed: bool = False) -> Cell:
    """The mean and the sample deviation, marked if fewer than `seeds` have a value."""
    is_known = ~np.isnan(values)
    count = int(is_known.sum())
    cell = Cell(marks=COLLAPSED * collapsed + FEWER_SEEDS * (0 < count < seeds))
    if count:
        cell.value = mean = float(np.where(is_known, values, 0).sum() / count)
    if count > 1:
        squares = np.where(is_known, (values - mean) ** 2, 0)
        cell.deviation = float(np.sqrt(squares.sum() / (count - 1)))
    return cell
