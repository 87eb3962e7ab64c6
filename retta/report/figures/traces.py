"""What happened along the stream."""

import pandas as pd
from matplotlib.figure import Figure

from retta.records import TRACE
from retta.report.figures.canvas import common, grid
from retta.report.places import columns_of, places_by_protocol

_STREAM_POINTS = 40


def lambda1(cells: pd.DataFrame) -> Figure | None:
    traces = _traces(cells).dropna(subset="lambda1")
    if traces.empty:
        return None
    means = traces.pivot_table("lambda1", "place", "label")
    (places,) = places_by_protocol(cells).values()
    means = means.loc[[place for place in places if place in means.index]]
    figure, (panel,) = grid(1, 8, 3.4)
    for label, marker in zip(means, "osD^v<>" * len(means.columns), strict=False):
        panel.plot(range(len(means)), means[label], marker, label=label)
    panel.set_xticks(range(len(means)), [c.head for c in columns_of(means.index).values()])
    panel.set_yscale("symlog", linthresh=1e-6)
    panel.yaxis.set_major_formatter("{x:g}")
    panel.set(ylabel="mean λ₁", ylim=(-3e-7, 2))
    panel.grid(axis="y", alpha=0.3)
    panel.tick_params("x", rotation=45)
    figure.legend(loc="outside right center")
    return figure


def stream(cells: pd.DataFrame) -> Figure | None:
    traces = _traces(common(cells))
    if traces["step"].nunique() < 2:
        return None
    width = -(-traces["step"].max() // _STREAM_POINTS)
    figure, panels = grid(2, 4.4, 3.3)
    for label, own in traces.groupby("label", sort=False):
        totals = own[["step", "entropy", "accuracy"]].mul(own["samples"], axis=0)
        part = (own["step"] - 1) // width
        means = (
            totals.groupby(part).sum(min_count=1).div(own["samples"].groupby(part).sum(), axis=0)
        )
        panels[0].plot(means["step"], means["entropy"], label=label)
        panels[1].plot(means["step"], means["accuracy"])
    panels[0].set(xlabel="step", ylabel="entropy")
    panels[1].set(xlabel="step", ylabel="accuracy (%)")
    figure.legend(loc="outside right center")
    return figure


def _traces(cells: pd.DataFrame) -> pd.DataFrame:
    columns = ["step", "samples", "accuracy", "entropy", "lambda1"]
    frames = [
        pd.read_csv(path, usecols=columns, dtype=float).assign(label=cell.label, place=cell.place)
        for cell in cells.itertuples()
        if (path := cell.record["folder"] / TRACE).exists()
    ]
    empty = pd.DataFrame(columns=[*columns, "label", "place"])
    return pd.concat(frames or [empty], ignore_index=True)
