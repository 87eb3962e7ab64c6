"""What the logits of a run were like: beside Theorem 1, and as a reliability diagram."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from retta.records import LOGITS, Record
from retta.report.figures.canvas import column, common, grid, legend, look
from retta.system.files import read_json
from retta.theory import entropy_at_energy

_LEAST_IN_BIN = 10


def energy_entropy(cells: pd.DataFrame) -> Figure | None:
    """The last inputs of each stream, without adaptation (Source) and after it."""
    summaries = _summaries(cells)
    if not summaries:
        return None
    figure, panels = grid(len(summaries), 3.4, 3, columns=3, sharex=True, sharey=True)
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


def top_logits(cells: pd.DataFrame) -> Figure | None:
    """Theorem 1 assumes that the mean of the remaining logits hardly moves with k."""
    summaries = _summaries(cells)
    if not summaries:
        return None
    figure, (panel,) = grid(1, 6.5, 3.6)
    for number, (label, own) in enumerate(summaries.items()):
        by_rank = np.mean([each["mean_by_rank"] for each in own], 0)
        ks = range(1, min(len(by_rank), 21))
        panel.plot(ks, [by_rank[:k].mean() for k in ks], f"C{number}o-", ms=3, label=label)
        panel.plot(ks, [by_rank[k:].mean() for k in ks], f"C{number}s--", ms=3)
        panel.set_xticks(ks)
    panel.set(xlabel="k", ylabel="mean logit", title="top k (solid) and the remaining (dashed)")
    figure.legend(loc="outside right center")
    return figure


def reliability(cells: pd.DataFrame) -> Figure | None:
    """Accuracy against confidence, in the bins of the calibration error, over all the cells."""
    rows = {
        label: [each["bins"] for each in own]
        for label, own in _summaries(cells).items()
        if all("bins" in each for each in own)
    }
    if not rows:
        return None
    figure, panel = column(list(rows), 2.6)
    panel.plot([0, 100], [0, 100], color="0.6", lw=0.8, ls="--")
    lines = []
    for number, own in enumerate(rows.values()):
        keys = ("inputs", "confidence", "correct")
        inputs, *sums = (np.sum([bins[key] for bins in own], 0) for key in keys)
        filled = inputs >= _LEAST_IN_BIN
        lines += panel.plot(*(100 * each[filled] / inputs[filled] for each in sums), **look(number))
    panel.set(xlabel="Confidence (%)", ylabel="Top-1 accuracy (%)", xlim=(0, 101), ylim=(0, 101))
    legend(figure, lines, list(rows))
    return figure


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


def _summaries(cells: pd.DataFrame) -> dict[str, list[dict[str, Any]]]:
    def read(records: Sequence[Record]) -> list[dict[str, Any]]:
        summaries = (read_json(record["folder"] / LOGITS) for record in records)
        return [summary for summary in summaries if summary and summary["energy"]]

    rows = common(cells).groupby("label", sort=False)["record"]
    return {label: own for label, row in rows if (own := read(row))}
