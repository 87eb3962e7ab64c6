"""A measure against one swept setting, or as a heat map over two."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from retta.errors import require, some_of
from retta.report.figures.canvas import (
    Curve,
    NamedFigure,
    grid,
    number_axis,
    plot_curves,
    ring,
    with_deviation,
)
from retta.report.labels import ROW, setting_word
from retta.report.layout import LOWER
from retta.report.measures import Measure
from retta.report.naming import (
    SETTING,
    is_number,
    is_of_method,
    plain,
    settings_of,
    sorting_numbers,
    varying,
)
from retta.report.pivot import averages
from retta.report.places import PLACE
from retta.report.protocols import caption, describe

_APART = ("model", "data", "scenario")  # each of these gets figures of its own
_NAMES = ("method", "base", "method.oracle")  # rows that agree in these are one method's
_MOST_LINES = 4  # of one method; more are drawn as loose points
_RINGED = " A ring marks the chosen settings."


def swept_keys(frame: pd.DataFrame, asked: Sequence[str]) -> Sequence[str]:
    """Return the settings to plot against: those that were `asked` for, or all that were swept."""
    rows = _rows(frame).drop_duplicates([*ROW, "typed"])
    swept = list(dict.fromkeys(key for part in _by(rows, ["is_held_out"]) for key in _swept(part)))
    for key in asked:
        there = f"These were: {some_of(swept, 30)}." if swept else "No setting of one method was."
        require(key in swept, f"{key} was not swept in these runs. {there}")
    return asked or [key for key in swept if key not in _APART]


def sensitivity(
    frame: pd.DataFrame, measure: Measure, keys: Sequence[str], is_asked: bool
) -> Iterator[NamedFigure]:
    """Unless it `is_asked` for, a figure needs a setting with three numbers."""
    for key in keys:
        for points, name, conditions in _parts(frame, measure, [key]):
            methods = [some for some in _methods(points) if key in _swept(some)]
            values = _sorted(pd.concat(methods)[SETTING + key]) if methods else []
            is_numeric = all(map(is_number, values))
            if not methods or not (is_asked or (is_numeric and len(values) > 2)):
                continue
            curves = [curve for some in methods for curve in _curves(some, key, values)]
            protocols = pd.concat(methods)["protocol"].unique()
            levels = [
                Curve(some["title"].item(), (), [some["mean"].item()])
                for some in _methods(points)
                if len(some) == 1 and some[SETTING + key].item() is None
                if list(protocols) == [some["protocol"].item()]
            ]
            figure, panels = plot_curves(
                curves, _in_words(key), _title(points, measure), levels[:3]
            )
            _scale(panels[0].xaxis, values, is_numeric, 6 if len(panels) == 1 else 3)
            text = with_deviation(f"{measure.head} against {key}: {conditions}.", curves)
            if points["is_chosen"].any():
                text += _RINGED
            yield NamedFigure(f"sensitivity {key} {name}", text, figure)


def heat_map(
    frame: pd.DataFrame, measure: Measure, keys: Sequence[str], is_asked: bool
) -> Iterator[NamedFigure]:
    """Draw each method that sweeps just two of the keys. Unasked, it needs six points."""
    rows = _rows(frame).drop_duplicates([*ROW, "typed"])
    apart = [SETTING + key for key in _APART if key not in keys]
    found = (_swept(some) for part in _by(rows, ["is_held_out", *apart]) for some in _methods(part))
    pairs = dict.fromkeys(tuple(key for key in keys if key in swept) for swept in found)
    for pair in (pair for pair in pairs if len(pair) == 2):
        for points, name, conditions in _parts(frame, measure, pair):
            for some in _methods(points):
                swept = _swept(some)
                if tuple(key for key in keys if key in swept) != pair:
                    continue
                others = [key for key in swept if key not in pair]
                for plane in _by(some, [SETTING + key for key in others]):
                    if len(plane) >= (3 if is_asked else 6):
                        title = _name(plane, others)
                        text = f"{measure.head} of {title} by {' and '.join(pair)}: {conditions}."
                        if plane["is_chosen"].any():
                            text += _RINGED
                        figure = _plane(plane, pair, measure, title)
                        yield NamedFigure(f"heat_map {title} {name}", text, figure)


def _parts(
    frame: pd.DataFrame, measure: Measure, keys: Sequence[str]
) -> Iterator[tuple[pd.DataFrame, str, str]]:
    """Yield each figure's points, which are rows of a table, with its name and its conditions.

    They share a protocol, unless a key is part of that. They are averaged over the same domains.
    """
    frame = _rows(frame)
    shared, phrases = describe(frame)
    apart = [SETTING + key for key in _APART if key not in keys]
    is_within = all(map(is_of_method, keys))
    for cells in _by(frame, ["protocol"] if is_within else ["is_held_out", *apart]):
        rows = cells.drop_duplicates([*ROW, "typed"])
        varied = [some for some in _methods(rows) if set(keys) <= set(_swept(some))]
        if not varied:
            continue
        met = cells.merge(pd.concat(varied)[ROW].drop_duplicates()).drop_duplicates([*ROW, *PLACE])
        counts = met.groupby(PLACE).size()
        places = counts.index[counts == len(met.drop_duplicates(ROW))]
        names = some_of(sorted(set(places.get_level_values("place"))), 4) or "none"
        if len(places) < len(counts):
            warnings.warn(
                f"The runs that sweep {' and '.join(keys)} differ in their domains. The figure "
                f"keeps those that all of them have: {names}.",
                stacklevel=2,
            )
        cells = cells[pd.MultiIndex.from_frame(cells[PLACE]).isin(places)]
        if len(cells):
            first, *others = (phrases[protocol] for protocol in cells["protocol"].unique())
            name = caption([each for each in first if all(each in other for other in others)])
            points = averages(cells, measure).drop(columns="typed")
            typed = rows.groupby(ROW)["typed"].agg(lambda some: frozenset().union(*some))
            yield points.join(typed, on=ROW), name, caption([shared, name, f"on {names}"])


def _rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with the severity among its settings, since it too can be swept."""
    severities = frame["severity"].astype(object)
    return frame.assign(**{f"{SETTING}severity": severities.where(severities.notna(), None)})


def _by(rows: pd.DataFrame, columns: Sequence[str]) -> list[pd.DataFrame]:
    keys = [sorting_numbers(rows[name]) for name in columns if name in rows]
    return [part for _, part in rows.groupby(keys, sort=False)] if keys else [rows]


def _methods(rows: pd.DataFrame) -> list[pd.DataFrame]:
    return _by(rows, [*(SETTING + key for key in _NAMES), "code.method"])


def _swept(rows: pd.DataFrame) -> list[str]:
    """Return what varies within a method. A default that follows a swept setting is not swept."""
    found: dict[str, None] = {}
    for some in _methods(rows):
        keys = varying(settings_of(some)) if len(some) > 1 else []
        typed = [key for key in keys if any(key in each for each in some["typed"])]
        found |= dict.fromkeys(typed or keys)
    return sorted(found, key="lr".__ne__)


def _curves(points: pd.DataFrame, key: str, values: Sequence[Any]) -> Iterator[Curve]:
    """Yield a line for each choice of the other settings. A search that is no grid gives points."""
    others = [other for other in _swept(points) if other != key]
    lines = _by(points, [SETTING + other for other in others])
    is_numeric = all(map(is_number, values))
    is_grid = all(len(line) > 1 and line[SETTING + key].is_unique for line in lines)
    is_grid &= len(lines) <= _MOST_LINES
    for line in lines if is_grid else [points]:
        line = line.iloc[sorting_numbers(line[SETTING + key]).argsort()]
        label = _name(line, others) if is_grid else f"{_name(line)}, any {', '.join(others)}"
        x = [value if is_numeric else values.index(value) for value in line[SETTING + key]]
        is_line = is_grid and is_numeric
        yield Curve(
            label, x, line["mean"], line["std"], _name(points), is_line, list(line["is_chosen"])
        )


def _plane(points: pd.DataFrame, pair: Sequence[str], measure: Measure, title: str) -> Any:
    """Draw squares for a grid, and coloured dots for a search that left most of one empty."""
    given = [list(points[SETTING + key]) for key in pair]
    axes = [_sorted(points[SETTING + key]) for key in pair]
    is_grid = len(points) > len(axes[0]) * len(axes[1]) / 2
    is_scaled = [not is_grid and all(map(is_number, values)) for values in axes]
    x, y = (
        np.array(some if scaled else [values.index(value) for value in some])
        for some, values, scaled in zip(given, axes, is_scaled, strict=True)
    )
    scores = points["mean"].to_numpy()
    figure, (panel,) = grid(1, 2.6)
    colours = "viridis_r" if measure.better == LOWER else "viridis"
    if is_grid:
        squares = np.full((len(axes[1]), len(axes[0])), np.nan)
        squares[y, x] = scores
        shown = panel.imshow(squares, cmap=colours, origin="lower", aspect="auto")
        for left, top, score in zip(x, y, scores, strict=True) if len(axes[0]) <= 8 else ():
            ink = "black" if sum(shown.to_rgba(score)[:2]) > 0.85 else "white"
            text = format(score, measure.style)
            panel.text(left, top, text, ha="center", va="center", size=6.5, color=ink)
    else:
        shown = panel.scatter(x, y, 30, scores, cmap=colours, edgecolors="0.3", linewidths=0.4)
    is_chosen = points["is_chosen"].to_numpy(bool)
    ring(panel, x[is_chosen], y[is_chosen], 380 if is_grid else 110)
    for axis, values, scaled in zip((panel.xaxis, panel.yaxis), axes, is_scaled, strict=True):
        _scale(axis, values, scaled)
    panel.set(xlabel=_in_words(pair[0]), ylabel=_in_words(pair[1]))
    panel.set_title(title, wrap=True)
    figure.colorbar(shown, label=_title(points, measure))
    return figure


def _scale(axis: Any, values: Sequence[Any], is_scaled: bool, most: int = 6) -> None:
    if is_scaled:
        number_axis(axis, values, most)
    else:
        is_crowded = axis.axis_name == "x" and len(values) > 4
        axis.set_ticks(range(len(values)), map(plain, values), rotation=45 if is_crowded else 0)


def _name(points: pd.DataFrame, keys: Sequence[str] = ()) -> str:
    first = points.iloc[0]
    name = first["title"] if points["title"].nunique() == 1 else first["method"]
    return " ".join([name, *(setting_word(key, first[SETTING + key]) for key in keys)])


def _in_words(key: str) -> str:
    words = "learning rate" if key == "lr" else key.removeprefix("method.").replace("_", " ")
    return words[0].upper() + words[1:]


def _title(points: pd.DataFrame, measure: Measure) -> str:
    return f"{measure.title}, held out" if points["is_held_out"].all() else measure.title


def _sorted(values: pd.Series) -> list[Any]:
    return list(dict.fromkeys(values.iloc[sorting_numbers(values).argsort()]))
