"""A look inside the runs, from the files in their folders: logits, traces and answers."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from retta.records.folders import LOGITS, TRACE
from retta.report.figures.canvas import Curve, common, grid, plot_curves
from retta.report.figures.scores import Captioned
from retta.report.inputs import answers_in
from retta.report.measures import Measure
from retta.report.places import PLACE, columns_of, places_by_protocol
from retta.system.files import read_json
from retta.theory import entropy_at_energy

_LEAST_IN_BIN = 10
_STREAM_POINTS = 40
_MOST_CLASSES = 30


def reliability(cells: pd.DataFrame, measure: Measure) -> Captioned:
    """Draw accuracy against confidence, in the bins of the calibration error."""
    curves = []
    for label, summaries in _summaries(cells).items():
        if all("bins" in each for each in summaries):
            inputs, confidence, correct = (
                np.sum([each["bins"][key] for each in summaries], 0)
                for key in ("inputs", "confidence", "correct")
            )
            filled = inputs >= _LEAST_IN_BIN
            shares = (100 * sums[filled] / inputs[filled] for sums in (confidence, correct))
            curves.append(Curve(label, *shares))
    if not any(len(curve.x) > 1 for curve in curves):
        return None
    diagonal = Curve("Well calibrated", [0, 100], [0, 100])
    figure, panels = plot_curves(curves, "Confidence (%)", "Top-1 accuracy (%)", [diagonal])
    panels[0].set(xlim=(0, 103), ylim=(0, 103))
    return figure, "Accuracy against confidence. A curve below the diagonal is overconfident."


def energy_entropy(cells: pd.DataFrame, measure: Measure) -> Captioned:
    if not (rows := _summaries(cells)):
        return None
    figure, panels = grid(len(rows), 2.6, width=3.25 * min(len(rows), 2))
    points = {
        label: [np.concatenate([each[key] for each in summaries]) for key in ("entropy", "energy")]
        for label, summaries in rows.items()
    }
    lowest = min(np.quantile(energies, 0.002) for _, energies in points.values())
    for panel, (label, (entropies, energies)) in zip(panels, points.items(), strict=True):
        shown = slice(None, None, max(1, len(energies) // 4000))
        panel.scatter(
            entropies[shown], energies[shown], 3, "0.25", alpha=0.3, lw=0, rasterized=True
        )
        _draw_bands(panel, _by_rank(rows[label]), lowest)
        means = f"mean H {entropies.mean():.2f}, mean E {energies.mean():.2f}"
        panel.set(title=f"{label}\n{means}", xlabel="Entropy H")
    panels[0].set(ylabel="Energy E", ylim=(lowest, None))
    panels[0].legend(title="Theorem 1", loc="lower right")
    return figure, "The energy and entropy of each stream's last inputs, with Theorem 1's curves."


def top_logits(cells: pd.DataFrame, measure: Measure) -> Captioned:
    """Draw what Theorem 1 assumes: that the mean of the remaining logits hardly moves with k."""
    curves = []
    for label, summaries in _summaries(cells).items():
        by_rank = _by_rank(summaries)
        ks = range(1, min(len(by_rank), 21))
        means = [by_rank[:k].mean() for k in ks], [by_rank[k:].mean() for k in ks]
        curves.append(Curve(label, [*ks, np.nan, *ks], [*means[0], np.nan, *means[1]]))
    if not curves:
        return None
    figure, panels = plot_curves(curves, "Number k of top classes", "Mean logit")
    panels[0].xaxis.get_major_locator().set_params(integer=True)
    return figure, "The mean of the k largest logits (upper curves), and of the others (lower)."


def lambda1(cells: pd.DataFrame, measure: Measure) -> Captioned:
    traces = _traces(cells).dropna(subset="lambda1")
    if traces.empty:
        return None
    (places,) = places_by_protocol(cells).values()
    curves = [
        Curve(
            label,
            range(len(places)),
            row.groupby(PLACE)["lambda1"].mean().reindex(places),
            is_line=False,
        )
        for label, row in traces.groupby("label", sort=False)
    ]
    figure, panels = plot_curves(curves, "Domain", "Mean weight λ₁")
    for panel in panels:
        heads = [column.head for column in columns_of(places).values()]
        panel.set_xticks(range(len(places)), heads, rotation=90)
    panels[0].set_yscale("symlog", linthresh=1e-6)
    panels[0].yaxis.set_major_formatter("{x:g}")
    panels[0].set_ylim(-3e-7, 2)
    return figure, "The mean weight λ₁ that score matching got in each domain."


def stream(cells: pd.DataFrame, measure: Measure) -> Captioned:
    traces = _traces(common(cells))
    if traces["step"].nunique() < 2:
        return None
    traces["part"] = (traces["step"] - 1) // -(-traces["step"].max() // _STREAM_POINTS)
    titles = {"accuracy": "Accuracy (%)", "entropy": "Entropy"}
    names = [name for name in titles if traces[name].notna().any()]
    rows = traces.groupby("label", sort=False)
    figure, _ = grid(1, 2.2 + 0.1 * len(rows), width=3.25 * len(names))
    figure.clear()
    panels = figure.subplots(1, len(names), squeeze=False)[0]
    for number, (label, row) in enumerate(rows):
        totals = row[["step", *names]].mul(row["samples"], axis=0).groupby(row["part"]).sum()
        means = totals.div(row["samples"].groupby(row["part"]).sum(), axis=0)
        for panel, name in zip(panels, names, strict=True):
            dashes = ("-", "--", ":")[number // 10 % 3]
            panel.plot(means["step"], means[name], ls=dashes, lw=1, label=f" {label}")
            panel.set(xlabel="Step", ylabel=titles[name])
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=2 * len(names))
    return figure, "From step to step within a domain, as a mean over the domains and seeds."


def confusion(cells: pd.DataFrame, measure: Measure) -> Captioned:
    pairs: dict[str, list[Any]] = {}
    for cell, answers in answers_in(common(cells)):
        rows = answers.rows[(answers.rows["label"] >= 0) & (answers.rows["prediction"] >= 0)]
        pairs.setdefault(cells["label"][cell], []).append(
            np.array([rows["label"], rows["prediction"]])
        )
    both = {label: np.concatenate(some, axis=1) for label, some in pairs.items()}
    if not both or not all(each.size for each in both.values()):
        return None
    classes = np.arange(1 + max(int(each.max()) for each in both.values()))
    figure, panels = grid(len(both), 2.9, width=0.6 + 2.9 * min(len(both), 2))
    for panel, (label, (truths, guesses)) in zip(panels, both.items(), strict=True):
        counts = np.histogram2d(truths, guesses, min(len(classes), 1000), [(0, len(classes))] * 2)[
            0
        ]
        shares = 100 * counts / counts.sum(1, keepdims=True).clip(1)
        extent = (-0.5, len(classes) - 0.5, len(classes) - 0.5, -0.5)
        image = panel.imshow(shares, "Blues", vmin=0, vmax=100, extent=extent)
        panel.set_title(label, wrap=True)
        if len(classes) <= _MOST_CLASSES:
            panel.set_xticks(classes, answers.class_names(classes), rotation=90)
            panel.set_yticks(classes, answers.class_names(classes))
    figure.supxlabel("Predicted class")
    figure.supylabel("True class")
    figure.colorbar(image, ax=panels, label="Share of the true class (%)", shrink=0.7)
    return figure, "What each class was taken for, over all the domains and seeds."


def _draw_bands(panel: Any, by_rank: np.ndarray, lowest: float) -> None:
    """Draw for each k the curves for Z within one unit of the observed mean of the other logits."""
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


def _by_rank(summaries: list[dict[str, Any]]) -> np.ndarray:
    return np.mean([each["mean_by_rank"] for each in summaries], 0)


def _summaries(cells: pd.DataFrame) -> dict[str, list[dict[str, Any]]]:
    found: dict[str, list[dict[str, Any]]] = {}
    for label, folder in common(cells)[["label", "folder"]].dropna().to_numpy():
        if (summary := read_json(Path(folder, LOGITS))) and summary["energy"]:
            found.setdefault(label, []).append(summary)
    return found


def _traces(cells: pd.DataFrame) -> pd.DataFrame:
    columns, keys = ["step", "samples", "accuracy", "entropy", "lambda1"], ["label", *PLACE]
    traces = [
        pd.read_csv(path, usecols=columns.__contains__, dtype=float).assign(
            **{k: cell[k] for k in keys}
        )
        for cell in cells[["folder", *keys]].dropna().to_dict("records")
        if (path := Path(cell["folder"], TRACE)).is_file()
    ]
    found = pd.concat(traces, ignore_index=True) if traces else pd.DataFrame()
    return found.reindex(columns=[*columns, *keys])
