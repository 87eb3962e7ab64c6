"""What the figures share."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from retta.report.layout import Cell

COLUMN_INCHES = 3.25
_LEGEND_LETTERS = 56  # across a column

STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's name is a dollar
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # conferences refuse Type 3 fonts
}


class Sketch(NamedTuple):
    name: str
    caption: str
    figure: Figure


def common(cells: pd.DataFrame) -> pd.DataFrame:
    """Only the places that all the methods have, and the seeds of all those with several."""

    def is_shared(own: pd.DataFrame, keys: list[str]) -> pd.Series:
        methods = own.groupby(keys, sort=False)["label"].transform("nunique")
        return (methods == own["label"].nunique()).reindex(cells.index, fill_value=True)

    repeated = cells[cells.groupby("label")["seed"].transform("nunique") > 1]
    return cells[is_shared(cells, ["place"]) & is_shared(repeated, ["place", "seed"])]


def grid(count: int, width: float, height: float, columns: int = 2, **sharing: bool) -> Any:
    rows = -(-count // columns)
    columns = -(-count // rows)
    figure = Figure((max(width * columns, 5), height * rows + 0.3), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, **sharing).ravel()  # type: ignore
    for spare in panels[count:]:
        spare.remove()
    for lowest in panels[count - columns : count]:
        lowest.tick_params(labelbottom=True)
    return figure, panels[:count]


def column(labels: Sequence[str], height: float = 2.2) -> tuple[Figure, Any]:
    """As wide as one column of a paper, with room below for a legend of these labels."""
    lines = sum(len(_wrapped(label).splitlines()) for label in labels)
    rows = -(-lines // _legend_columns(labels))
    figure = Figure((COLUMN_INCHES, height + 0.15 * rows), layout="constrained")
    panel = figure.subplots()
    panel.tick_params(labelsize=7)
    panel.xaxis.label.set_fontsize(8)
    panel.yaxis.label.set_fontsize(8)
    return figure, panel


def legend(figure: Figure, handles: Sequence[Any], labels: Sequence[str]) -> None:
    options: Any = {"fontsize": 7, "columnspacing": 1, "handlelength": 1.6, "labelspacing": 0.3}
    shown, columns = list(map(_wrapped, labels)), _legend_columns(labels)
    figure.legend(handles, shown, loc="outside lower center", ncols=columns, **options)


def look(number: int) -> dict[str, Any]:
    """Markers differ as well as colours, for print in grey."""
    return {"color": f"C{number % 10}", "marker": "osD^v<>PX"[number % 9], "ms": 3, "lw": 1}


def with_band(panel: Any, places: Sequence[float], cells: Sequence[Cell], **style: Any) -> Any:
    """The means, and one deviation over the seeds around them."""
    means = np.array([cell.value for cell in cells], float)
    deviations = np.array([cell.deviation for cell in cells], float)
    (line,) = panel.plot(places, means, **style)
    if style.get("ls") == "none" or len(cells) == 1:
        panel.vlines(places, means - deviations, means + deviations, line.get_color(), lw=0.6)
    else:
        band = means - deviations, means + deviations
        panel.fill_between(places, *band, color=line.get_color(), alpha=0.18, lw=0)
    return line


def log_axis(panel: Any, side: str, values: Sequence[float]) -> None:
    """If the values span a factor of ten. Its labels are plain, as mathematics is switched off."""
    if min(values) > 0 and max(values) >= 10 * min(values):
        getattr(panel, f"set_{side}scale")("log")
        axis = getattr(panel, f"{side}axis")
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())


def _legend_columns(labels: Sequence[str]) -> int:
    return max(1, min(4, len(labels), _LEGEND_LETTERS // (max(map(len, labels), default=0) + 7)))


def _wrapped(label: str) -> str:
    """Matplotlib leaves a label out of a legend if it starts with an underscore."""
    return " " * label.startswith("_") + textwrap.fill(label, _LEGEND_LETTERS - 7, max_lines=3)
