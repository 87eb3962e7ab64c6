"""A measure against one swept setting, or as a heat map over two."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from retta.errors import require, some_of
from retta.report.figures.canvas import Captioned, Curve, grid, plot, ring, scale_x
from retta.report.labels import ROW, setting_word
from retta.report.layout import LOWER
from retta.report.measures import Measure
from retta.report.naming import SETTING, is_number, is_of_method, plain, sorting_numbers, varying
from retta.report.pivot import averages
from retta.report.protocols import caption, describe

_APART = ("model", "data", "scenario")  # each of these gets figures of its own
_OF_METHOD = ["settings.method", "settings.base", "oracle", "code.method"]
_MOST_LINES = 4  # of one method; more are drawn as loose points


def against_settings(
    frame: pd.DataFrame,
    measure: Measure,
    kinds: Sequence[str],
    asked: Sequence[str],
    is_asked: bool,
) -> Iterator[tuple[str, Captioned]]:
    """Yield figures by name, for the settings that were `asked` for or else all that were swept.

    Unless it `is_asked` for, a figure needs three numbers of a setting, and a heat map six points.
    """
    frame = frame.assign(**{f"{SETTING}severity": frame["severity"]})
    swept = list(dict.fromkeys(k for part in _by(frame, ["is_held_out"]) for k in _swept(part)))
    for key in asked:
        there = f"These were: {some_of(swept, 30)}." if swept else "No setting of one method was."
        require(key in swept, f"{key} was not swept in these runs. {there}")
    keys = asked or [key for key in swept if key not in _APART]
    for key in keys if "sensitivity" in kinds else ():
        for points, name, conditions in _parts(frame, measure, [key]):
            for figure in _sensitivity(points, key, measure, conditions, is_asked):
                yield f"sensitivity {key} {name}", figure
    found = (_swept(some) for some in _by(frame, [*_OF_METHOD, "is_held_out"]))
    pairs = dict.fromkeys(tuple(key for key in keys if key in some) for some in found)
    for pair in (pair for pair in pairs if len(pair) == 2 and "heat_map" in kinds):
        for points, name, conditions in _parts(frame, measure, pair):
            for some in (some for some in _by(points, _OF_METHOD) if {*pair} <= {*_swept(some)}):
                others = [key for key in _swept(some) if key not in pair]
                for plane in _by(some, [SETTING + key for key in others]):
                    if len(plane) >= (3 if is_asked else 6):
                        title = _name(plane, others)
                        figure = _heat_map(plane, pair, measure, title, conditions)
                        yield f"heat_map {title} {name}", figure


def _parts(
    frame: pd.DataFrame, measure: Measure, keys: Sequence[str]
) -> Iterator[tuple[pd.DataFrame, str, str]]:
    """Yield each figure's points, which are rows of a table, with its name and its conditions.

    They share a protocol, unless a key is part of that. They are averaged over the same domains.
    """
    shared, phrases = describe(frame)
    apart = ["is_held_out", *(SETTING + key for key in _APART if key not in keys)]
    for cells in _by(frame, ["protocol"] if all(map(is_of_method, keys)) else apart):
        varied = [some for some in _by(cells, _OF_METHOD) if set(keys) <= set(_swept(some))]
        met = [set(row) for some in varied for _, row in some.groupby(ROW)["place"]]
        places = set.intersection(*met) if met else set()
        names = some_of(sorted(places), 4) or "none"
        if any(each != places for each in met):
            warnings.warn(
                f"The runs that sweep {' and '.join(keys)} differ in their domains. The figure "
                f"keeps those that all of them have: {names}.",
                stacklevel=2,
            )
        if places:
            first, *others = (phrases[protocol] for protocol in cells["protocol"].unique())
            name = caption([each for each in first if all(each in other for other in others)])
            points = averages(cells[cells["place"].isin(places)], measure)
            yield points, name, caption([shared, name, f"on {names}"])


def _sensitivity(
    points: pd.DataFrame, key: str, measure: Measure, conditions: str, is_asked: bool
) -> Iterator[Captioned]:
    """Draw a line for each choice of the other settings. A search that is no grid gives points."""
    methods = [some for some in _by(points, _OF_METHOD) if key in _swept(some)]
    values = _sorted(pd.concat(methods)[SETTING + key]) if methods else []
    is_numeric = all(map(is_number, values))
    if not methods or not (is_asked or (is_numeric and len(values) > 2)):
        return
    curves = []
    for some in methods:
        others = [other for other in _swept(some) if other != key]
        lines = [line for line in _by(some, [SETTING + k for k in others]) if len(line) > 1]
        is_grid = 0 < len(lines) <= _MOST_LINES and not (others and any(some["search"]))
        for line in lines if is_grid else [some]:
            line = line.iloc[sorting_numbers(line[SETTING + key]).argsort()]
            label = _name(line, others if len(lines) > 1 else [])
            x = [value if is_numeric else values.index(value) for value in line[SETTING + key]]
            label = label if is_grid else f"{_name(line)}, at any {' and '.join(others)}"
            means = line["mean"], line["std"]
            curves.append(Curve(label, x, *means, is_grid and is_numeric, line["is_chosen"]))
    singles = points[~points.duplicated("method", keep=False) & points[SETTING + key].isna()]
    if points["protocol"].nunique() > 1:
        singles = singles[:0]
    levels = [Curve(title, (), [mean]) for title, mean in singles[["title", "mean"]].to_numpy()[:3]]
    text = f"{measure.head} against {key}: {conditions}."
    title = f"{measure.title}, held out" if points["is_held_out"].all() else measure.title
    figure, text = plot(curves, (_in_words(key), title), text, levels)
    if is_numeric:
        scale_x(figure, values)
    else:
        figure.axes[0].set_xticks(range(len(values)), map(plain, values))
    yield figure, text


def _heat_map(
    points: pd.DataFrame, pair: Sequence[str], measure: Measure, title: str, conditions: str
) -> Captioned:
    axes = [_sorted(points[SETTING + key]) for key in pair]
    x, y = (points[SETTING + pair[i]].map(axes[i].index).to_numpy() for i in (0, 1))
    squares = np.full((len(axes[1]), len(axes[0])), np.nan)
    squares[y, x] = points["mean"]
    figure, (panel,) = grid(1, 2.6)
    colours = "viridis_r" if measure.better == LOWER else "viridis"
    shown = panel.imshow(squares, cmap=colours, origin="lower", aspect="auto")
    for left, top, score in zip(x, y, points["mean"], strict=True) if len(axes[0]) <= 8 else ():
        ink = "black" if sum(shown.to_rgba(score)[:2]) > 0.85 else "white"
        panel.text(left, top, f"{score:{measure.style}}", ha="center", va="center", size=6, c=ink)
    panel.set_xticks(range(len(axes[0])), map(plain, axes[0]), rotation=90)
    panel.set_yticks(range(len(axes[1])), map(plain, axes[1]))
    panel.set(xlabel=_in_words(pair[0]), ylabel=_in_words(pair[1]), title=title)
    figure.colorbar(shown, label=measure.title)
    text = f"{measure.head} of {title} by {' and '.join(pair)}: {conditions}."
    if (is_chosen := points["is_chosen"].to_numpy(bool)).any():
        ring(panel, x[is_chosen], y[is_chosen], 340)
        text += " A ring marks the chosen settings."
    return figure, text


def _by(rows: pd.DataFrame, columns: Sequence[str]) -> list[pd.DataFrame]:
    keys = [sorting_numbers(rows[name]) for name in columns]
    return [part for _, part in rows.groupby(keys, sort=False)] if keys else [rows]


def _swept(cells: pd.DataFrame) -> list[str]:
    """Return what varies within a method. A default that follows a swept setting is not swept."""
    found: dict[str, None] = {}
    for some in _by(cells.drop_duplicates([*ROW, "typed"]), _OF_METHOD):
        keys = varying(SETTING, some)
        found |= dict.fromkeys([k for k in keys if any(k in t for t in some["typed"])] or keys)
    return list(found)


def _name(points: pd.DataFrame, keys: Sequence[str] = ()) -> str:
    first = points.iloc[0]
    name = first["title"] if points["title"].nunique() == 1 else first["method"]
    return " ".join([name, *(setting_word(key, first[SETTING + key]) for key in keys)])


def _in_words(key: str) -> str:
    words = "learning rate" if key == "lr" else key.removeprefix("method.").replace("_", " ")
    return words[0].upper() + words[1:]


def _sorted(values: pd.Series) -> list[Any]:
    return list(dict.fromkeys(values.iloc[sorting_numbers(values).argsort()]))
