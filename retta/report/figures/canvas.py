"""What the figures share."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's name is a dollar
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
}


def common(cells: pd.DataFrame) -> pd.DataFrame:
    """Only the places and seeds that all the methods have."""
    methods = cells.groupby(["place", "seed"], sort=False)["label"].transform("nunique")
    return cells[methods == cells["label"].nunique()]


def grid(count: int, width: float, height: float, columns: int = 2, **sharing: bool) -> Any:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((max(width * columns, 5), height * rows + 0.3), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, **sharing).ravel()  # type: ignore
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]
