"""A metric along a stream without resets, and against what it costs."""

import pandas as pd
from matplotlib.figure import Figure

from retta.report.averages import row_averages
from retta.report.figures.canvas import column, legend, log_axis, look, with_band
from retta.report.metric import Metric
from retta.report.places import columns_of, position, stream_order
from retta.report.seeds import at, by_seed, summarised

_MOST_NAMED = 20  # domains along the axis; a longer stream has its rounds there


def along_stream(cells: pd.DataFrame, metric: Metric) -> Figure | None:
    stream, is_mixed = stream_order(cells["record"]), any(r["share"] < 1 for r in cells["record"])
    places = sorted(cells["place"].unique(), key=lambda place: position(place, stream))
    if not stream or is_mixed or len(places) < 2:
        return None
    rows = {
        first["label"]: scores for first, scores, _ in by_seed(metric.in_sheet(cells), ["label"])
    }
    figure, panel = column(list(rows), 2.4)
    is_long, lines = len(places) > _MOST_NAMED, []
    for number, scores in enumerate(rows.values()):
        means = [summarised(values, len(scores)) for values in at(scores, places)]
        style = look(number) | {"markevery": max(1, len(places) // 12)}
        lines.append(with_band(panel, range(len(places)), means, **style))
    starts = [i for i, place in enumerate(places) if i == 0 or place.visit != places[i - 1].visit]
    if is_long and len(starts) > 1:
        shown = starts[:: -(-len(starts) // 10)]
        panel.set_xticks(shown, [str(places[i].visit) for i in shown])
        panel.set_xlabel("round")
    else:
        panel.set_xticks(
            range(len(places)), [c.head for c in columns_of(places).values()], rotation=90
        )
    panel.set_ylabel(metric.title)
    legend(figure, lines, list(rows))
    return figure


def cost(cells: pd.DataFrame, metric: Metric) -> Figure | None:
    rows = [row for row in row_averages(cells, metric) if row.cell.value is not None]
    if len(rows) < 2:
        return None
    labels = [row.first["label"] for row in rows]
    figure, panel = column(labels)
    times, points = [], []
    for number, row in enumerate(rows):
        seconds = sum(run.record["share"] * run.record["seconds"] for run in row.runs)
        times.append(1000 * seconds / sum(run.record["samples"] for run in row.runs))
        points.append(
            with_band(panel, times[-1:], [row.cell], **look(number) | {"ls": "none", "ms": 4})
        )
    log_axis(panel, "x", times)
    machines = len({record["hardware"] for record in cells["record"]})
    panel.set_xlabel(
        "milliseconds per input" + f", on {machines} different machines" * (machines > 1)
    )
    panel.set_ylabel(metric.title)
    legend(figure, points, labels)
    return figure
