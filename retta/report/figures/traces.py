"""What happened along the stream."""

import pandas as pd
from matplotlib.figure import Figure

from retta.catalogue import ALL_CORRUPTIONS, CLEAN
from retta.records import TRACE
from retta.report.accuracy import HEADS
from retta.report.figures.canvas import grid
from retta.report.reading import Group

_STREAM_POINTS = 40


def lambda1(group: Group) -> Figure | None:
    traces = _traces(group).dropna(subset="lambda1")
    if traces.empty:
        return None
    means = traces.pivot_table("lambda1", "corruption", "label", observed=True)
    figure, (panel,) = grid(1, 8, 3.4)
    for label, marker in zip(means, "osD^v<>" * len(means.columns), strict=False):
        panel.plot(
            [HEADS.get(name, "Clean") for name in means.index], means[label], marker, label=label
        )
    panel.set_yscale("symlog", linthresh=1e-6)
    panel.yaxis.set_major_formatter("{x:g}")
    panel.set(ylabel="mean λ₁", ylim=(-3e-7, 2))
    panel.grid(axis="y", alpha=0.3)
    panel.tick_params("x", rotation=45)
    figure.legend(loc="outside right center")
    return figure


def stream(group: Group) -> Figure | None:
    traces = _traces(group.common())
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


def _traces(group: Group) -> pd.DataFrame:
    columns = ["step", "samples", "accuracy", "entropy", "lambda1"]
    frames = [
        pd.read_csv(record["folder"] / TRACE, usecols=columns, dtype=float).assign(
            label=label, corruption=record["corruption"], seed=record["seed"]
        )
        for label, records in group.rows.items()
        for record in records
        if (record["folder"] / TRACE).exists()
    ]
    traces = pd.concat(frames or [pd.DataFrame(columns=[*columns, "label", "corruption", "seed"])])
    order = pd.CategoricalDtype([CLEAN, *ALL_CORRUPTIONS], ordered=True)
    return traces.astype({"corruption": order}).reset_index(drop=True)
