"""A metric against one swept setting, or as a heat map over two."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from retta.errors import require, some_of
from retta.report.averages import Average, row_averages
from retta.report.figures.canvas import Sketch, column, legend, log_axis, look, with_band
from retta.report.frame import by_command_line_key
from retta.report.layout import Cell
from retta.report.metric import LOWER, Metric
from retta.report.naming import base_of, differing, title
from retta.report.places import Place
from retta.report.protocols import describe
from retta.report.sheet import OF_ONE_CELL, ROW, held_out_apart

_APART = ("model", "data", "scenario", "held_out")  # each of these gets figures of its own
_OF_PROTOCOL = ("severity", "samples", "batch_size", "precision")
_NAMES = ("method", "base", "oracle", "method.oracle", "method.title", "protocol")


class Point(NamedTuple):
    """One row of a table, so that nothing is averaged that a table would keep apart."""

    method: str
    title: str
    settings: dict[str, Any]
    typed: set[str]
    cell: Cell
    row: tuple[str, str]  # its protocol and label
    places: set[Place]


def against_settings(
    sheet: pd.DataFrame, metric: Metric, asked: Sequence[str], kinds: Collection[str]
) -> Iterator[Sketch]:
    """Without `asked`, for each setting that was swept and for each method that has just two."""
    sheet = held_out_apart(sheet[~sheet["is_clean_pass"]])
    points = [_point(row) for row in row_averages(sheet, metric)]
    swept = list(
        dict.fromkeys(key for part in _grouped(points, _APART[3:]) for key in _swept(part))
    )
    for key in asked:
        there = f"These were: {some_of(swept, 30)}." if swept else "No setting of one method was."
        require(key in swept, f"{key} was not swept in these runs. {there}")
    keys = asked or [key for key in swept if key not in _APART]
    for key in keys if "sensitivity" in kinds else ():
        for part, suffix, caption in _parts(sheet, points, [key], metric):
            said = f"Against {key}, with one deviation over the seeds: {caption}"
            yield Sketch(f"sensitivity {key} {suffix}", said, _sensitivity(part, key, metric))
    for own in _by_method(points) if "heat_map" in kinds else ():
        pairs = (_swept(part) for part in _grouped(own, [k for k in _APART if k not in asked]))
        for pair in {tuple(key for key in keys if key in found): None for found in pairs}:
            for part, suffix, caption in _parts(sheet, own, pair, metric) if len(pair) == 2 else ():
                for name, plane in _planes(part, pair):
                    figure = _heat_map(plane, pair, metric, name)
                    yield Sketch(f"heat_map {name} {suffix}", f"{name}: {caption}", figure)


def _parts(
    sheet: pd.DataFrame, points: Sequence[Point], keys: Sequence[str], metric: Metric
) -> Iterator[tuple[list[Point], str, str]]:
    """The points of each figure, with its name and caption.

    They share a protocol, unless a key is part of that. They are averaged over the same domains.
    """
    is_of_method = all(key == "lr" or key.startswith(("method.", "base.")) for key in keys)
    apart = [key for key in _APART if key not in keys]
    shared, captions = describe(sheet["protocol"].unique())
    for part in _grouped(points, ["protocol"] if is_of_method else apart):
        varied = [p for own in _by_method(part) if {*keys} <= {*_swept(own)} for p in own]
        if not varied:
            continue
        places = set.intersection(*(point.places for point in varied))
        rows = pd.MultiIndex.from_frame(sheet[ROW]).isin([point.row for point in part])
        cells = sheet[rows & sheet["place"].isin(places)]
        found = map(_point, row_averages(cells, metric)) if places else ()
        whole = [point for point in found if point.cell.value is not None]
        names = some_of(sorted({place.name for place in places}), 4) or "none"
        if any(point.places != places for point in varied):
            warnings.warn(
                f"The runs that sweep {' and '.join(keys)} differ in their domains. The figure "
                f"keeps those that all of them have: {names}.",
                stacklevel=2,
            )
        suffix = captions[part[0].row[0]] if is_of_method else _in_words(part[0], apart)
        if any(point.row == other.row for point in whole for other in varied):
            yield whole, suffix, ", ".join(filter(None, [shared, suffix, f"on {names}"]))


def _point(row: Average) -> Point:
    record = row.first["record"]
    settings = {key: own for key, own in record["settings"].items() if key not in OF_ONE_CELL}
    own = by_command_line_key(settings) | {"severity": record["severity"]}
    own["held_out"] = bool(row.first["is_held_out"])
    method = settings["method"]
    names = {key: method.get(key) for key in ("name", "title", "_target_", "oracle")}
    base = f" ({title(base_of(method))})" * (base_of(method) is not method)
    typed = {word.lstrip("+").partition("=")[0] for word in record["overrides"]}
    own |= {"code": row.first["code.method"] or None, "protocol": row.first["protocol"]}
    key, places = (own["protocol"], row.first["label"]), {run.place for run in row.runs}
    return Point(title(names) + base, row.first["variant"].title, own, typed, row.cell, key, places)


def _swept(points: Sequence[Point]) -> list[str]:
    """A default that follows a swept setting, as the rate does the batch size, is not swept."""
    found: dict[str, None] = {}
    for own in _by_method(points):
        keys = [key for key in differing([point.settings for point in own]) if key not in _NAMES]
        typed = [key for key in keys if any(key in point.typed for point in own)]
        found |= dict.fromkeys(typed or keys)
    return list(found)


def _sensitivity(points: Sequence[Point], key: str, metric: Metric) -> Figure:
    having = [point for point in points if point.settings.get(key) is not None]
    having += [
        p for own in _by_method(points) if key in _swept(own) for p in own if p not in having
    ]
    values = _sorted(point.settings.get(key) for point in having)
    is_numeric = all(map(_is_number, values))
    varying = (own for own in differing([point.settings for point in having]) if own != key)
    apart = [own for own in varying if own in _OF_PROTOCOL and any(own in p.typed for p in having)]
    curves = [curve for own in _by_method(having) for curve in _curves(own, key, apart)]
    protocols = {point.row[0] for point in having}
    singles = (own[0] for own in _by_method(points) if len(own) == 1 and own[0] not in having)
    levels = [point for point in singles if protocols == {point.row[0]}]
    labels = [label for label, _, _ in curves] + [point.title for point in levels]
    figure, panel = column(labels)
    lines = []
    for number, (_, own, is_line) in enumerate(curves):
        own = sorted(own, key=lambda point: values.index(point.settings.get(key)))
        places = [p.settings[key] if is_numeric else values.index(p.settings.get(key)) for p in own]
        style = look(number) | {"ls": "-" if is_line and is_numeric else "none"}
        lines.append(with_band(panel, places, [point.cell for point in own], **style))
    for number, point in enumerate(levels):
        dashes = ("--", ":", "-.")[number % 3]
        lines.append(panel.axhline(point.cell.value, color="0.4", ls=dashes, lw=0.8))
    if is_numeric:
        log_axis(panel, "x", values)
    else:
        panel.set_xticks(range(len(values)), map(_shown, values))
    panel.set(xlabel=key, ylabel=_axis_title(points, metric))
    legend(figure, lines, labels)
    return figure


def _curves(
    points: Sequence[Point], key: str, apart: Sequence[str]
) -> list[tuple[str, Sequence[Point], bool]]:
    """A line for each choice of the other settings. A search that is no grid gives loose points."""
    others = [other for other in dict.fromkeys([*_swept(points), *apart]) if other != key]
    lines = _grouped(points, others)
    is_whole = all(len(_grouped(own, [key])) == len(own) for own in lines)
    if not is_whole or len(lines) > 8 or (len(lines) > 3 and min(map(len, lines)) < 2):
        return [
            (f"{_name(points)}, at any {' and '.join(others) or 'other setting'}", points, False)
        ]
    return [(_name(own, others), own, True) for own in lines]


def _planes(points: Sequence[Point], pair: Sequence[str]) -> list[tuple[str, Sequence[Point]]]:
    others = [key for key in _swept(points) if key not in pair]
    planes = _grouped(points, others)
    if min(map(len, planes)) < 3:
        return [(_name(points), points)]
    return [(_name(own, others), own) for own in planes]


def _heat_map(points: Sequence[Point], pair: Sequence[str], metric: Metric, name: str) -> Figure:
    """Squares for a grid, and coloured dots for a search that left most of one empty."""
    axes = [_sorted(point.settings.get(key) for point in points) for key in pair]
    places = [
        [own.index(p.settings.get(key)) for p in points]
        for key, own in zip(pair, axes, strict=True)
    ]
    scores = np.array([point.cell.value for point in points], float)
    figure, panel = column([], 2.5)
    colours = "viridis_r" if metric.better == LOWER else "viridis"
    is_distinct = len(set(zip(*places, strict=True))) == len(points)
    is_grid = is_distinct and len(points) > len(axes[0]) * len(axes[1]) / 2
    is_scaled = [not is_grid and all(map(_is_number, own)) for own in axes]
    if is_grid:
        squares = np.full((len(axes[1]), len(axes[0])), np.nan)
        squares[places[1], places[0]] = scores
        shown = panel.imshow(squares, cmap=colours, origin="lower", aspect="auto")
        for x, y, point in zip(*places, points, strict=True) if len(axes[0]) <= 8 else ():
            ink = "black" if sum(shown.to_rgba(point.cell.value)[:2]) > 0.85 else "white"
            panel.text(x, y, point.cell.text(), ha="center", va="center", size=6.5, color=ink)
    else:
        at = [
            [own[i] for i in at] if real else at
            for own, at, real in zip(axes, places, is_scaled, strict=True)
        ]
        shown = panel.scatter(*at, 30, scores, cmap=colours, edgecolors="0.3", linewidths=0.4)
    for side, own, real in zip("xy", axes, is_scaled, strict=True):
        if real:
            log_axis(panel, side, own)
        else:
            turn = 45 * (side == "x" and len(own) > 4)
            getattr(panel, f"set_{side}ticks")(range(len(own)), map(_shown, own), rotation=turn)
    panel.set(xlabel=pair[0], ylabel=pair[1])
    panel.set_title(name, fontsize=8, wrap=True)
    bar = figure.colorbar(shown)
    bar.set_label(_axis_title(points, metric), size=8)
    bar.ax.tick_params(labelsize=7)
    return figure


def _grouped(points: Iterable[Point], keys: Sequence[str]) -> list[list[Point]]:
    groups = defaultdict(list)
    for point in points:
        groups[tuple(map(point.settings.get, keys))].append(point)
    return list(groups.values())


def _by_method(points: Iterable[Point]) -> list[list[Point]]:
    groups = defaultdict(list)
    for point in points:
        groups[point.method].append(point)
    return list(groups.values())


def _name(points: Sequence[Point], keys: Sequence[str] = ()) -> str:
    own = points[0].title if len({point.title for point in points}) == 1 else points[0].method
    values = (
        f"{key.removeprefix('method.')}={_shown(points[0].settings.get(key))}" for key in keys
    )
    return " ".join([own, *values])


def _in_words(point: Point, keys: Sequence[str]) -> str:
    values = map(point.settings.get, keys)
    return ", ".join("held out" if own is True else str(own) for own in values if own)


def _axis_title(points: Sequence[Point], metric: Metric) -> str:
    return metric.title + ", held out" * all(point.settings["held_out"] for point in points)


def _sorted(values: Iterable[Any]) -> list[Any]:
    return sorted(
        set(values), key=lambda own: (0, own, "") if _is_number(own) else (1, 0, str(own))
    )


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _shown(value: Any) -> str:
    return f"{value:g}" if _is_number(value) else "unset" if value is None else str(value)
