"""The figures of one protocol: along its stream, against cost, and from the cells' own files."""

import textwrap
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from retta.records.folders import LOGITS, TRACE
from retta.report.figures.canvas import MOST_IN_PANEL, Captioned, Curve, common, grid, plot, scale_x
from retta.report.layout import Table
from retta.report.measures import Measure
from retta.report.pivot import averages
from retta.report.places import PLACE, Place, columns_of, places_in, position, stream_order
from retta.system.files import read_json
from retta.theory import entropy_at_energy

_MOST_NAMED = 20  # domains along an axis
_LEAST_IN_BIN = 10
_STREAM_POINTS = 40


def differences(table: Table, measure: Measure) -> Captioned:
    """Draw a paired table: a panel for each protocol, with each row's difference and interval."""
    labels = list(dict.fromkeys(row.label for section in table.sections for row in section.rows))
    keys, count = [column.key for column in table.columns], len(table.sections)
    figure, panels = grid(count, 0.5 + 0.2 * len(labels), 0.3, 1.5 + 2.3 * min(count, 3), most=3)
    interval = ""
    for panel, section in zip(panels, table.sections, strict=True):
        panel.axvline(0, color="0.6", lw=0.8)
        for row in section.rows:
            values = {key: cell.value for key, cell in zip(keys, row.cells, strict=True)}
            place = labels.index(row.label)
            if isinstance(values.get("low"), float) and "high" in values:
                panel.plot([values["low"], values["high"]], [place, place], "C0", lw=1.2)
                interval = ", with its 95% interval"
            if isinstance(values.get("difference"), float):
                panel.plot(values["difference"], place, "C0o", ms=4)
        panel.set_title(textwrap.fill(section.caption, 36))
        panel.grid(axis="y", alpha=0.3)
    panels[0].set_yticks(range(len(labels)), labels)
    panels[0].set_ylim(len(labels) - 0.5, -0.5)
    figure.supxlabel(f"Difference in {measure.title}{interval}")
    return figure, f"{table.heading.removesuffix('.')}. A dot is a row's mean difference{interval}."


def along_stream(cells: pd.DataFrame, measure: Measure) -> Iterator[Captioned]:
    if _is_unbroken(cells) and len(places_in(cells)) > 1:
        caption = f"{measure.head} in each domain of a stream without resets."
        yield from _by_domain(cells, measure.of(cells), measure.title, caption)


def cost(cells: pd.DataFrame, measure: Measure) -> Iterator[Captioned]:
    totals = cells.groupby("label")[["cell_seconds", "samples"]].sum()
    times = 1000 * totals["cell_seconds"] / totals["samples"]
    rows = averages(cells, measure)[["label", "mean", "std"]].to_numpy()
    if len(rows) > 1:
        caption = f"{measure.head} against the time that an input takes."
        if (machines := cells["hardware"].nunique()) > 1:
            caption += f" The times are from {machines} different machines."
        curves = [Curve(label, [times[label]], [mean], [std]) for label, mean, std in rows]
        figure, caption = plot(curves, ("Milliseconds per input", measure.title), caption)
        scale_x(figure, list(times))
        yield figure, caption


def reliability(cells: pd.DataFrame, measure: Measure) -> Iterator[Captioned]:
    """Draw accuracy against confidence, in the bins of the calibration error."""
    curves = []
    for label, summaries in _summaries(cells).items():
        if all("bins" in each for each in summaries):
            sums = pd.concat(pd.DataFrame(s["bins"]) for s in summaries).groupby(level=0).sum()
            shares = 100 * sums.div(sums["inputs"], axis=0)[sums["inputs"] >= _LEAST_IN_BIN]
            curves.append(Curve(label, shares["confidence"], shares["correct"]))
    if any(len(curve.x) > 1 for curve in curves):
        caption = "Accuracy against confidence. A curve below the diagonal is overconfident."
        diagonal = Curve("Well calibrated", [0, 100], [0, 100])
        yield plot(curves, ("Confidence (%)", "Top-1 accuracy (%)"), caption, [diagonal])


def stream(cells: pd.DataFrame, measure: Measure) -> Iterator[Captioned]:
    yield from _by_step(cells, {"accuracy": "Accuracy (%)", "entropy": "Entropy"})


def balance(cells: pd.DataFrame, measure: Measure) -> Iterator[Captioned]:
    titles = {"lambda1": "Weight λ₁", "ssm_share": "Share of score matching"}
    yield from _by_step(cells, titles)


def lambda1(cells: pd.DataFrame, measure: Measure) -> Iterator[Captioned]:
    means = _traces(cells).groupby("cell")["lambda1"].mean()
    caption = "The mean weight λ₁ that score matching got in each domain."
    for figure, text in _by_domain(cells, means, "Mean weight λ₁", caption):
        figure.axes[0].set_yscale("symlog", linthresh=1e-6)
        figure.axes[0].yaxis.set_major_formatter("{x:g}")
        figure.axes[0].set_ylim(-3e-7, 2)
        yield figure, text


def top_logits(cells: pd.DataFrame, measure: Measure) -> Iterator[Captioned]:
    """Draw what Theorem 1 assumes: that the mean of the remaining logits hardly moves with k."""
    curves = []
    for label, summaries in _summaries(cells).items():
        by_rank = np.mean([each["mean_by_rank"] for each in summaries], 0)
        ks = range(1, min(len(by_rank), 21))
        top, rest = [by_rank[:k].mean() for k in ks], [by_rank[k:].mean() for k in ks]
        curves.append(Curve(label, [*ks, np.nan, *ks], [*top, np.nan, *rest]))
    if curves:
        caption = "The mean of the k largest logits (upper curves), and of the others (lower)."
        yield plot(curves, ("Number k of top classes", "Mean logit"), caption)


def energy_entropy(cells: pd.DataFrame, measure: Measure) -> Iterator[Captioned]:
    if not (rows := _summaries(cells)):
        return
    figure, panels = grid(len(rows), 2.6, width=3.25 * min(len(rows), 2))
    lowest = min(np.quantile(each["energy"], 0.002) for some in rows.values() for each in some)
    for panel, (label, summaries) in zip(panels, rows.items(), strict=True):
        entropies = np.concatenate([each["entropy"] for each in summaries])
        energies = np.concatenate([each["energy"] for each in summaries])
        step = max(1, len(energies) // 4000)
        panel.plot(entropies[::step], energies[::step], "k.", ms=1, alpha=0.2, rasterized=True)
        _draw_bands(panel, np.mean([each["mean_by_rank"] for each in summaries], 0), lowest)
        means = f"mean H {entropies.mean():.2f}, mean E {energies.mean():.2f}"
        panel.set(title=f"{label}\n{means}", xlabel="Entropy H")
    panels[0].set(ylabel="Energy E", ylim=(lowest, None))
    panels[0].legend(title="Theorem 1", loc="lower right")
    yield figure, "The energy and entropy of each stream's last inputs, with Theorem 1's curves."


def _by_domain(
    cells: pd.DataFrame, values: pd.Series, title: str, caption: str
) -> Iterator[Captioned]:
    """Draw each row's values in the stream's order. Many rows are each set against the first."""
    places = sorted(places_in(cells), key=partial(position, stream=stream_order(cells)))
    numbers, curves = range(1, len(places) + 1), []
    for label, row in (
        cells.assign(value=values).dropna(subset="value").groupby("label", sort=False)
    ):
        means = row.groupby(PLACE)["value"].agg(["mean", "std"]).reindex(places)
        curves.append(Curve(label, numbers, means["mean"], means["std"], bool(stream_order(cells))))
    if not curves:
        return
    first = 1 if len(curves) > MOST_IN_PANEL else 0
    figure, caption = plot(curves[first:], ("Domain", title), caption, curves[:first])
    heads = [column.head for column in columns_of(places).values()]
    if len(figure.axes) == 1 and len(places) <= _MOST_NAMED:
        figure.axes[0].set_xticks(numbers, heads, rotation=90)
    else:
        figure.axes[0].locator_params("x", integer=True)
        caption += f" From 1 on, the domains are {textwrap.shorten(', '.join(heads), 160)}."
    yield figure, caption


def _by_step(cells: pd.DataFrame, titles: dict[str, str]) -> Iterator[Captioned]:
    """Draw these columns of the traces against the steps since the last reset."""
    traces = _traces(cells := common(cells))
    if _is_unbroken(cells):
        order = stream_order(cells)
        turns = [position(Place(*place), order) for place in cells[PLACE].to_numpy()]
        in_turn = cells.assign(turn=turns, steps=traces.groupby("cell")["step"].max())
        in_turn = in_turn.sort_values("turn")
        before = in_turn.groupby(["label", "seed"])["steps"].cumsum() - in_turn["steps"]
        traces["step"] += traces["cell"].map(before)
    traces["part"] = (traces["step"] - 1) // -(-traces["step"].max() // _STREAM_POINTS)
    for name, title in titles.items():
        curves = []
        for label, row in traces.dropna(subset=name).groupby("label", sort=False):
            totals = row[["step", name]].mul(row["samples"], axis=0).groupby(row["part"]).sum()
            means = totals.div(row["samples"].groupby(row["part"]).sum(), axis=0)
            curves.append(Curve(label, means["step"], means[name]))
        if any(len(curve.x) > 1 for curve in curves):
            caption = f"{title} from step to step, as a mean over the episodes and seeds."
            yield plot(curves, ("Steps since the reset", title), caption)


def _is_unbroken(cells: pd.DataFrame) -> bool:
    """Say whether the cells follow one another in a stream without resets."""
    return bool(stream_order(cells)) and (cells["share"] == 1).all()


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


def _summaries(cells: pd.DataFrame) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for label, folder in common(cells)[["label", "folder"]].dropna().to_numpy():
        if (summary := read_json(Path(folder, LOGITS))) and summary["energy"]:
            found.setdefault(label, []).append(summary)
    return found


def _traces(cells: pd.DataFrame) -> pd.DataFrame:
    columns = ["step", "samples", "accuracy", "entropy", "lambda1", "ssm_share"]
    traces = [
        pd.read_csv(path, usecols=columns.__contains__, dtype=float).assign(cell=cell, label=label)
        for cell, label, folder in cells[["label", "folder"]].dropna().itertuples()
        if (path := Path(folder, TRACE)).is_file()
    ]
    found = pd.concat(traces or [pd.DataFrame()], ignore_index=True)
    return found.reindex(columns=[*columns, "cell", "label"])
