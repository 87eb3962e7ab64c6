"""What the figures share."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

COLUMN_INCHES = 3.25
MOST_IN_PANEL = 6  # curves that a reader can tell apart
_LEGEND_LETTERS = 56  # across a column
# Okabe and Ito's colours, which the colour-blind can tell apart, and Tol's wine.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255")

STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's name is a dollar
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 8,
    "figure.labelsize": 8,
    "font.size": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # conferences refuse Type 3 fonts
}


class NamedFigure(NamedTuple):
    name: str
    caption: str
    figure: Figure


class Curve(NamedTuple):
    label: str
    x: Sequence[Any]
    mean: Sequence[float]
    deviation: Sequence[float] = ()
    panel: str = ""  # curves of one panel stay together if there are too many for a single one
    is_line: bool = True
    chosen: Sequence[bool] = ()


def plot_curves(
    curves: Sequence[Curve], x_title: str, y_title: str, references: Sequence[Curve] = ()
) -> tuple[Figure, Sequence[Any]]:
    """Draw a few curves in one panel, or many in small panels with their names on them.

    The `references` are drawn in grey in every panel. One with a single value is a level line.
    """
    groups: dict[str, list[Curve]] = {}
    for curve in curves:
        name = "" if len(curves) <= MOST_IN_PANEL else curve.panel or curve.label
        groups.setdefault(name, []).append(curve)
    labelled = [c for name, some in groups.items() for c in some if not name or len(some) > 1]
    labels = list(dict.fromkeys(curve.label for curve in labelled))
    figure, panels = grid(len(groups), 2.3 if len(groups) == 1 else 1.05, labels, references)
    handles = {}
    for panel, (name, some) in zip(panels, groups.items(), strict=True):
        for curve, dashes in zip(references, ("--", ":", "-."), strict=False):
            style = {"color": "0.35", "ls": dashes, "lw": 0.8}
            if len(curve.mean) == 1:
                handles[curve.label] = panel.axhline(curve.mean[0], **style)
            else:
                (handles[curve.label],) = panel.plot(curve.x, curve.mean, **style)
        for curve in some:
            is_listed = not name or len(some) > 1
            number = labels.index(curve.label) + bool(name) if is_listed else 0
            line = _plot(panel, curve, number)
            if is_listed:
                handles[curve.label] = line
        panel.set_title(textwrap.fill(name, 26, max_lines=2))
    if len(panels) == 1:
        panels[0].set(xlabel=x_title, ylabel=y_title)
    else:
        figure.supylabel(y_title)
        for panel in panels[-2:]:
            panel.set_xlabel(textwrap.fill(x_title, 24))
    if handles:
        shown = [_wrapped(label) for label in handles]
        options: Any = {"columnspacing": 1, "handlelength": 1.8, "labelspacing": 0.3}
        columns = _legend_columns(shown)
        figure.legend(handles.values(), shown, loc="outside lower center", ncols=columns, **options)
    return figure, panels


def grid(
    count: int,
    height: float,
    labels: Sequence[str] = (),
    references: Sequence[Curve] = (),
    width: float = COLUMN_INCHES,
) -> tuple[Figure, Sequence[Any]]:
    """Return a figure with panels in pairs that share their axes, and room for a legend."""
    labels = [*labels, *(curve.label for curve in references)]
    lines = sum(len(_wrapped(label).splitlines()) for label in labels)
    rows, columns = -(-count // 2), min(count, 2)
    extra = 0.15 * -(-lines // _legend_columns(labels)) + (0.45 if count > 1 else 0)
    figure = Figure((width, height * rows + extra), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True).ravel()
    for spare in panels[count:]:
        spare.remove()
    for lowest in panels[count - columns : count]:
        lowest.tick_params(labelbottom=True)
    return figure, list(panels[:count])


def number_axis(axis: Any, values: Sequence[float], most: int = 6) -> None:
    """Use a log scale if the values span a factor of ten, with at least two plain ticks."""
    low, high = min(values), max(values)
    if low > 0 and high >= 10 * low:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})
        steps = (1, 3) if high < 100 * low else (1,)
        axis.set_major_locator(LogLocator(subs=steps, numticks=None if steps[1:] else most))
        axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")


def with_deviation(caption: str, curves: Sequence[Curve]) -> str:
    """Add to a caption what the bands are, if there are any."""
    has_bands = any(np.isfinite(np.asarray(curve.deviation, float)).any() for curve in curves)
    return f"{caption} Bands and bars are one deviation over the seeds." if has_bands else caption


def common(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the places that all the methods have, and the seeds of all those with several."""

    def is_shared(some: pd.DataFrame, keys: list[str]) -> pd.Series:
        methods = some.groupby(keys, sort=False)["label"].transform("nunique")
        return (methods == some["label"].nunique()).reindex(cells.index, fill_value=True)

    repeated = cells[cells.groupby("label")["seed"].transform("nunique") > 1]
    place = ["place", "visit"]
    return cells[is_shared(cells, place) & is_shared(repeated, [*place, "seed"])]


def _plot(panel: Any, curve: Curve, number: int) -> Any:
    """Markers differ as well as colours, for print in grey."""
    x, mean = np.asarray(curve.x), np.asarray(curve.mean, float)
    colour, is_line = _COLOURS[number % len(_COLOURS)], curve.is_line and len(x) > 1
    (line,) = panel.plot(
        x,
        mean,
        color=colour,
        marker="osD^v<>PX"[number % 9],
        ms=2.5 if is_line else 4,
        markevery=1 if not is_line or len(x) <= 20 else len(x) // 10,
        ls="-" if is_line else "none",
        lw=1,
    )
    if len(curve.deviation):
        deviation = np.asarray(curve.deviation, float)
        if is_line:
            panel.fill_between(
                x, mean - deviation, mean + deviation, color=colour, alpha=0.18, lw=0
            )
        else:
            panel.vlines(x, mean - deviation, mean + deviation, colour, lw=0.6)
    if any(curve.chosen):
        ring(panel, x[list(curve.chosen)], mean[list(curve.chosen)])
    return line


def ring(panel: Any, x: Any, y: Any, area: float = 70) -> None:
    """Mark the chosen settings."""
    panel.scatter(x, y, area, "none", edgecolors="black", linewidths=0.9, zorder=3, clip_on=False)


def _legend_columns(labels: Sequence[str]) -> int:
    return max(1, min(4, len(labels), _LEGEND_LETTERS // (max(map(len, labels), default=0) + 8)))


def _wrapped(label: str) -> str:
    """Matplotlib leaves a label out of a legend if it starts with an underscore."""
    text = textwrap.fill(label, _LEGEND_LETTERS - 7, max_lines=3)
    return f" {text}" if text.startswith("_") else text
