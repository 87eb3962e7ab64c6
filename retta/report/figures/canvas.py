"""The one way to draw curves, which nearly every figure is."""

import textwrap
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

MOST_IN_PANEL = 6  # curves that a reader can tell apart
_COLUMN_INCHES, _COLUMN_LETTERS = 3.25, 56
# Okabe and Ito's colours, which the colour-blind can tell apart, and Tol's wine.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255")
STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's name is a dollar
    "axes.spines.top": False,
    "axes.spines.right": False,
    **dict.fromkeys(("font.size", "axes.titlesize", "figure.labelsize"), 8),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), 7),
    "legend.frameon": False,
    "pdf.fonttype": 42,  # conferences refuse Type 3 fonts
}

Captioned = tuple[Figure, str]


class Curve(NamedTuple):
    label: str
    x: Sequence[Any]
    mean: Sequence[float]
    deviation: Any = np.nan
    is_line: bool = True
    chosen: Any = False


def plot(
    curves: Sequence[Curve], titles: tuple[str, str], caption: str, references: Sequence[Curve] = ()
) -> Captioned:
    """Draw a few curves in one panel, or many lines in a small panel each, with its name on it.

    The `references` are grey in every panel, and one with a single value is a level line. The
    caption gains what the bands and rings mean, if there are any.
    """
    is_split = len(curves) > MOST_IN_PANEL and any(len(curve.x) > 1 for curve in curves)
    listed = [*references] if is_split else [*references, *curves]
    # Matplotlib leaves a label out of a legend if it starts with an underscore.
    labels = [" " + textwrap.fill(each.label, _COLUMN_LETTERS - 8, max_lines=3) for each in listed]
    columns = max(1, min(4, _COLUMN_LETTERS // (max(map(len, labels), default=0) + 7)))
    room = 0.15 * -(-sum(len(label.splitlines()) for label in labels) // columns)
    figure, panels = grid(len(curves), 1.05, room + 0.45) if is_split else grid(1, 2.3, room)
    handles = []
    for panel, (curve, dashes) in product(panels, zip(references, ("--", ":", "-."), strict=False)):
        style = {"color": "0.35", "ls": dashes, "lw": 0.8}
        if len(curve.mean) == 1:
            handles.append(panel.axhline(*curve.mean, **style))
        else:
            handles += panel.plot(curve.x, curve.mean, **style)
    for number, curve in enumerate(curves):
        if is_split:
            panels[number].set_title(textwrap.fill(curve.label, 20, max_lines=3))
            _draw(panels[number], curve, 0)
        else:
            handles.append(_draw(panels[0], curve, number))
    for panel in panels[-2:]:
        panel.set_xlabel(textwrap.fill(titles[0], 24 if is_split else 50))
    (figure.supylabel if is_split else panels[0].set_ylabel)(titles[1])
    if labels:
        options: Any = {"loc": "outside lower center", "ncols": columns, "columnspacing": 1}
        figure.legend(handles[: len(labels)], labels, **options)
    if any(np.isfinite(np.asarray(curve.deviation, float)).any() for curve in curves):
        caption += " Bands and bars are one deviation over the seeds."
    if any(np.any(curve.chosen) for curve in curves):
        caption += " A ring marks the chosen settings."
    return figure, caption


def grid(
    count: int, height: float, room: float = 0, width: float = _COLUMN_INCHES, most: int = 2
) -> tuple[Figure, list[Any]]:
    """Return a figure with panels that share their axes, at `most` so many side by side."""
    rows = -(-count // most)
    columns = -(-count // rows)
    figure = Figure((width, height * rows + room), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True).ravel()
    for spare in panels[count:]:
        spare.remove()
    for lowest in panels[count - columns : count]:
        lowest.tick_params(labelbottom=True)
    return figure, list(panels[:count])


def scale_x(figure: Figure, values: Sequence[float]) -> None:
    """Use a log scale if the values span a factor of ten, with at least two plain ticks."""
    panel, low, high = figure.axes[0], min(values), max(values)
    if low > 0 and high >= 10 * low:
        panel.set_xscale("log")
        decades = LogLocator(numticks=6 if len(figure.axes) == 1 else 3)
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 3)) if high < 100 * low else decades)
        panel.xaxis.set_minor_locator(NullLocator())
    panel.xaxis.set_major_formatter("{x:g}")


def common(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the places that all the rows have, and the seeds of all those with several."""

    def is_shared(some: pd.DataFrame, keys: list[str]) -> pd.Series:
        methods = some.groupby(keys, sort=False)["label"].transform("nunique")
        return (methods == some["label"].nunique()).reindex(cells.index, fill_value=True)

    repeated = cells[cells.groupby("label")["seed"].transform("nunique") > 1]
    place = ["place", "visit"]
    return cells[is_shared(cells, place) & is_shared(repeated, [*place, "seed"])]


def ring(panel: Any, x: Any, y: Any, area: float = 70) -> None:
    """Mark the chosen settings."""
    panel.scatter(x, y, area, "none", edgecolors="black", linewidths=0.9, zorder=3, clip_on=False)


def _draw(panel: Any, curve: Curve, number: int) -> Any:
    """Draw one curve. Markers differ as well as colours, for print in grey."""
    x, mean, deviation = (np.asarray(values, float) for values in curve[1:4])
    colour, is_line = _COLOURS[number % len(_COLOURS)], curve.is_line and len(x) > 1
    (line,) = panel.plot(x, mean, "osD^v<>PX"[number % 9], color=colour, ms=4, lw=1)
    if is_line:
        line.set(linestyle="-", markersize=2.5, markevery=1 + len(x) // 25)
        panel.fill_between(x, mean - deviation, mean + deviation, color=colour, alpha=0.18, lw=0)
    else:
        panel.vlines(x, mean - deviation, mean + deviation, colour, lw=0.6)
    if np.any(curve.chosen):
        ring(panel, x[np.asarray(curve.chosen)], mean[np.asarray(curve.chosen)])
    return line
