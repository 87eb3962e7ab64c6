"""A measure along a stream, against what it costs, and as a difference from one row."""

import textwrap
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from retta.report.figures.canvas import (
    MOST_IN_PANEL,
    Curve,
    number_axis,
    plot_curves,
    with_deviation,
)
from retta.report.layout import Table
from retta.report.measures import Measure
from retta.report.pivot import averages
from retta.report.places import PLACE, columns_of, places_in, position, stream_order

Captioned = tuple[Figure, str] | None

_MOST_NAMED = 20  # domains along the axis; a longer stream has its rounds there


def along_stream(cells: pd.DataFrame, measure: Measure) -> Captioned:
    stream = stream_order(cells)
    places = sorted(places_in(cells), key=partial(position, stream=stream))
    if (
        not stream
        or (cells["share"] < 1).any()
        or len(places) < 2
        or measure.of(cells).isna().all()
    ):
        return None
    values = cells.assign(value=measure.of(cells))
    curves = []
    for label, row in values.groupby("label", sort=False):
        means = row.groupby(PLACE)["value"].agg(["mean", "std"]).reindex(places)
        curves.append(Curve(label, range(1, len(places) + 1), means["mean"], means["std"]))
    is_crowded = len(curves) > MOST_IN_PANEL
    references, curves = (curves[:1], curves[1:]) if is_crowded else ([], curves)
    figure, panels = plot_curves(curves, "Domain in the stream", measure.title, references)
    caption = f"{measure.head} in each domain of a stream without resets."
    heads = [column.head for column in columns_of(places).values()]
    rounds = {place.visit: number for number, place in reversed(list(enumerate(places, 1)))}
    if len(places) > _MOST_NAMED and len(rounds) > 1:
        shown = sorted(rounds)[:: -(-len(rounds) // 5)]
        panels[0].set_xticks([rounds[visit] for visit in shown], shown)
        for panel in panels[-2:]:
            panel.set_xlabel("Round")
    elif len(panels) == 1 and len(places) <= _MOST_NAMED:
        panels[0].set_xticks(range(1, len(places) + 1), heads, rotation=90)
    else:
        panels[0].xaxis.get_major_locator().set_params(integer=True)
        caption += f" From 1 on, they are {', '.join(heads).removesuffix('.')}."
    return figure, with_deviation(caption, curves)


def cost(cells: pd.DataFrame, measure: Measure) -> Captioned:
    rows = averages(cells, measure)
    totals = cells.groupby("label")[["cell_seconds", "samples"]].sum()
    times = rows["label"].map(1000 * totals["cell_seconds"] / totals["samples"])
    if len(rows) < 2 or not (times > 0).all():
        return None
    caption = f"{measure.head} and the time that an input takes."
    if (machines := cells["hardware"].nunique()) > 1:
        caption += f" The times are from {machines} different machines."
    curves = [
        Curve(label, [time], [mean], [deviation])
        for (label, mean, deviation), time in zip(
            rows[["label", "mean", "std"]].to_numpy(), times, strict=True
        )
    ]
    if len(curves) <= MOST_IN_PANEL:
        figure, (panel,) = plot_curves(curves, "Milliseconds per input", measure.title)
    else:  # so many points would hide one another, and each gets a line instead
        order = rows["mean"].to_numpy().argsort()[::-1]
        figure, (left, panel) = _named_lines(list(rows["label"].iloc[order]), 2, 3.25)
        left.errorbar(
            rows["mean"].iloc[order],
            range(len(rows)),
            None,
            rows["std"].iloc[order],
            "o",
            ms=3,
            lw=0.8,
        )
        panel.plot(times.iloc[order], range(len(rows)), "s", color="#D55E00", ms=3)
        left.set_xlabel(textwrap.fill(measure.title, 16))
        panel.set_xlabel("Milliseconds\nper input")
    number_axis(panel.xaxis, list(times), 4)
    return figure, with_deviation(caption, curves)


def differences(table: Table, measure: Measure) -> tuple[Figure, str]:
    """Draw a paired table: a panel for each protocol, with each row's difference and interval."""
    labels = list(dict.fromkeys(row.label for section in table.sections for row in section.rows))
    keys, count = [column.key for column in table.columns], len(table.sections)
    figure, panels = _named_lines(labels, count, 1.5 + 2.3 * min(count, 3), shares_x=True)
    has_intervals = False
    for panel, section in zip(panels, table.sections, strict=True):
        panel.axvline(0, color="0.6", lw=0.8)
        for row in section.rows:
            values = {key: cell.value for key, cell in zip(keys, row.cells, strict=True)}
            place = labels.index(row.label)
            if isinstance(values.get("low"), float) and "high" in values:
                panel.plot([values["low"], values["high"]], [place, place], "C0", lw=1.2)
                has_intervals = True
            if isinstance(values.get("difference"), float):
                panel.plot(values["difference"], place, "C0o", ms=4)
        panel.set_title(textwrap.fill(section.caption, 36))
    interval = ", with its 95% interval" if has_intervals else ""
    figure.supxlabel(f"Difference in {measure.title}{interval}")
    return figure, f"{table.heading.removesuffix('.')}. A dot is a row's mean difference{interval}."


def _named_lines(
    labels: list[str], count: int, width: float, shares_x: bool = False
) -> tuple[Figure, list]:
    """Return panels in which each label has a line, from the top down."""
    rows = -(-count // 3)
    columns = -(-count // rows)
    names = [textwrap.fill(label, 28 if count != 2 or shares_x else 18) for label in labels]
    line = 0.06 + 0.11 * max(name.count("\n") + 1 for name in names)
    figure = Figure((width, 0.3 + rows * (0.5 + line * len(labels))), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, sharex=shares_x, sharey=True).ravel()
    for spare in panels[count:]:
        spare.remove()
    for panel in panels[:count]:
        panel.grid(axis="y", alpha=0.3)
        panel.tick_params(labelbottom=True)
    panels[0].set_yticks(range(len(labels)), names)
    panels[0].set_ylim(len(labels) - 0.5, -0.5)
    return figure, list(panels[:count])
