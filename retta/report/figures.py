"""The paper's figures, drawn from the files beside each record."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from retta.catalogue import ALL_CORRUPTIONS, CLEAN
from retta.files import read_json
from retta.records import LOGITS, TRACE, Record
from retta.report.accuracy import HEADS
from retta.report.reading import Group, grouped
from retta.theory import entropy_at_energy

_STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's name is a dollar
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
}
_STREAM_POINTS = 40


def draw_figures(records: Sequence[Record], folder: Path) -> Iterator[Path]:
    """Each figure that the records allow, once per protocol. Yields the PNGs."""
    folder.mkdir(parents=True, exist_ok=True)
    shared, groups = grouped([record for record in records if not record["after"]])
    drawings: list[Callable[[Group], Figure | None]] = [energy_entropy, top_logits, lambda1, stream]
    for group in groups:
        suffix = re.sub(r"[^\w.]+", "-", f" {group.caption}")[:120].rstrip("-")
        for draw in drawings:
            with rc_context(_STYLE):
                if figure := draw(group if draw is lambda1 else _shared_cells(group)):
                    title = ", ".join(filter(None, [shared, group.caption]))
                    figure.suptitle(title, fontsize=8, wrap=True)
                    figure.savefig(folder / f"{draw.__name__}{suffix}.pdf")
                    figure.savefig(png := folder / f"{draw.__name__}{suffix}.png", dpi=150)
                    yield png


def energy_entropy(group: Group) -> Figure | None:
    """The last inputs of each stream, without adaptation (Source) and after it."""
    summaries = {label: own for label, row in group.rows.items() if (own := _logits(row))}
    if not summaries:
        return None
    figure, panels = _grid(len(summaries), 3.4, 3, columns=3, sharex=True, sharey=True)
    points = {
        label: [np.concatenate([each[key] for each in own]) for key in ("entropy", "energy")]
        for label, own in summaries.items()
    }
    lowest = min(np.quantile(energies, 0.002) for _, energies in points.values())
    for panel, (label, (entropies, energies)) in zip(panels, points.items(), strict=True):
        by_rank = np.mean([each["mean_by_rank"] for each in summaries[label]], 0)
        shown = slice(None, None, max(1, len(energies) // 4000))
        panel.scatter(
            entropies[shown], energies[shown], 3, "0.25", alpha=0.3, lw=0, rasterized=True
        )
        _draw_bands(panel, by_rank, lowest)
        means = f"mean H {entropies.mean():.2f}, mean E {energies.mean():.2f}"
        panel.set(title=f"{label}\n{means}", xlabel="entropy H")
    panels[0].set(ylabel="energy E", ylim=(lowest, None))
    panels[0].legend(title="Theorem 1", loc="lower right")
    return figure


def top_logits(group: Group) -> Figure | None:
    """Theorem 1 assumes that the mean of the remaining logits hardly moves with k."""
    summaries = {label: own for label, row in group.rows.items() if (own := _logits(row))}
    if not summaries:
        return None
    figure, (panel,) = _grid(1, 6.5, 3.6)
    for number, (label, own) in enumerate(summaries.items()):
        by_rank = np.mean([each["mean_by_rank"] for each in own], 0)
        ks = range(1, min(len(by_rank), 21))
        panel.plot(ks, [by_rank[:k].mean() for k in ks], f"C{number}o-", ms=3, label=label)
        panel.plot(ks, [by_rank[k:].mean() for k in ks], f"C{number}s--", ms=3)
        panel.set_xticks(ks)
    panel.set(xlabel="k", ylabel="mean logit", title="top k (solid) and the remaining (dashed)")
    figure.legend(loc="outside right center")
    return figure


def lambda1(group: Group) -> Figure | None:
    traces = _traces(group).dropna(subset="lambda1")
    if traces.empty:
        return None
    means = traces.pivot_table("lambda1", "corruption", "label", observed=True)
    figure, (panel,) = _grid(1, 8, 3.4)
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
    traces = _traces(group)
    if traces["step"].nunique() < 2:
        return None
    width = -(-traces["step"].max() // _STREAM_POINTS)
    figure, panels = _grid(2, 4.4, 3.3)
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


def _shared_cells(group: Group) -> Group:
    """Methods are compared on the corruptions and seeds that all of them have."""
    cell = itemgetter("corruption", "seed")
    shared = set.intersection(*(set(map(cell, row)) for row in group.rows.values()))
    rows = {label: [r for r in row if cell(r) in shared] for label, row in group.rows.items()}
    return replace(group, rows=rows)


def _draw_bands(panel: Any, by_rank: np.ndarray, lowest: float) -> None:
    """For each k, the curves for Z within one unit of the observed mean of the other logits."""
    classes = len(by_rank)
    for k in (k for k in (1, 2, 3, 5) if k < classes):
        observed = by_rank[k:].mean()
        energies = np.linspace(lowest, -observed + 1 - np.log(classes), 300)
        low, middle, high = (
            # Past this energy z* would fall below Z; the entropy is ln K there.
            entropy_at_energy(np.minimum(energies, -z - np.log(classes)), k, classes, z)
            for z in (observed - 1, observed, observed + 1)
        )
        (line,) = panel.plot(middle, energies, lw=1, label=f"k = {k}")
        panel.fill_betweenx(energies, low, high, color=line.get_color(), alpha=0.15, lw=0)


def _grid(count: int, width: float, height: float, columns: int = 2, **sharing: bool) -> Any:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((max(width * columns, 5), height * rows + 0.3), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, **sharing).ravel()  # type: ignore
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def _logits(records: Sequence[Record]) -> list[dict[str, list[float]]]:
    summaries = (read_json(record["folder"] / LOGITS) for record in records)
    return [summary for summary in summaries if summary and summary["energy"]]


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
