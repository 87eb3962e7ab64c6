"""Accuracy over seeds: the arithmetic that the tables share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from retta.report.caveats import FEWER_SEEDS, Run, marks_among
from retta.report.layout import Cell
from retta.report.places import Place

Scores = NDArray[np.float64]


def by_seed(
    sheet: pd.DataFrame, keys: list[str]
) -> Iterator[tuple[pd.Series, pd.DataFrame, list[Run]]]:
    """For each row of a table: its first cell, its accuracy by seed (down) and place, and its runs.

    One pivot serves them all: a pivot for each would take seconds in a large sweep.
    """
    numbered = sheet.assign(row=sheet.groupby(keys, sort=False).ngroup())
    scores = numbered.pivot(index=["row", "seed"], columns="place", values="accuracy")
    firsts, runs = numbered.drop_duplicates("row"), defaultdict(list)
    for row, run in zip(numbered["row"].tolist(), numbered["run"].tolist(), strict=True):
        runs[row].append(run)
    for (_, first), (_, own) in zip(firsts.iterrows(), scores.groupby("row"), strict=True):
        yield first, own.droplevel("row"), runs[first["row"]]


def at(scores: pd.DataFrame, places: Sequence[Place]) -> Scores:
    """A line of seeds for each place, with NaN where there is no result."""
    lines = dict(zip(scores.columns, scores.to_numpy().T, strict=True))
    missing = np.full(len(scores), np.nan)
    return np.array([lines.get(place, missing) for place in places])


def averages(scores: pd.DataFrame, places: Sequence[Place]) -> Scores:
    """For each seed, and NaN unless it has all the places."""
    return np.asarray(at(scores, places).T.copy().mean(axis=1))  # copied to round as pandas does


def summarised(
    values: Scores,
    seeds: int,
    runs: Iterable[Run] = (),
    index: Iterable[int] = (),
    style: str = ".1f",
) -> Cell:
    """The mean and the sample deviation, marked as the runs are and if under `seeds` count.

    `index` holds the seed of each value, for a paired test.
    """
    is_known = ~np.isnan(values)
    count = int(is_known.sum())
    marks = marks_among(runs) + FEWER_SEEDS * (0 < count < seeds)
    cell = Cell(style=style, marks=marks, seeds=index, values=values)
    if count:
        cell.value = mean = float(np.where(is_known, values, 0).sum() / count)
    if count > 1:
        squares = np.where(is_known, (values - mean) ** 2, 0)
        cell.deviation = float(np.sqrt(squares.sum() / (count - 1)))
    return cell
