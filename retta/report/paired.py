"""Differences between methods that saw the same streams, with their uncertainty."""

from collections.abc import Sequence

import pandas as pd

from retta.errors import require
from retta.report.caveats import MARKS
from retta.report.inputs import NO_ANSWERS, paired_spread
from retta.report.labels import ROW
from retta.report.layout import LOWER, SEEDS, Column, first_few
from retta.report.measures import ACCURACY, Measure
from retta.report.pivot import NO_SEED, Layout, complete, entries_of, reach, summarise
from retta.report.places import PLACE, averaged_among, noun, places_in
from retta.report.protocols import caption, describe
from retta.report.spec import TableSpec

_OVER = {
    "seeds": "The interval is Student's t over those seeds: it covers stream order and noise, not "
    "the choice of images or of the trained model.",
    "inputs": "The interval is Student's t over the inputs, with an image counted once in all its "
    "cells: it covers the choice of images, not stream order, noise or the trained model.",
}


def paired(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    (measure,), bases = measures, frame[frame["is_base"]]
    base = bases["label"].iloc[0]
    members = [
        (protocol, measure.name, averaged_among(places := places_in(cells)) or places)
        for protocol, cells in bases[measure.of(bases).notna()].groupby("protocol")
    ]
    require(members, f"{base} has no {measure.name} to compare with.")
    slots = entries_of(frame, members, measure.of(frame))
    whole = complete(slots)
    keys = ["protocol", "seed", *PLACE]
    theirs = whole.loc[whole["is_base"], [*keys, "value", "cell", *MARKS]]
    pairs = whole.merge(theirs, on=keys, suffixes=("", "_base"))
    gaps = pairs[~pairs["is_base"]].assign(value=lambda rows: rows["value"] - rows["value_base"])
    # A difference is as doubtful as either of its sides.
    gaps = gaps.assign(**{mark: gaps[[mark, f"{mark}_base"]].max(axis=1) for mark in MARKS})

    rows = gaps.drop_duplicates(ROW).drop(columns=list(MARKS)).join(summarise(gaps, ROW)[0], on=ROW)
    rows["seed"] = NO_SEED
    over, half = "seeds", reach(rows["std"], rows["count"])
    is_top1 = (measure.source or measure.name) == ACCURACY.name
    require(is_top1 or spec.over != "inputs", "An interval over inputs is for accuracy or error.")
    if spec.over == "inputs" or (is_top1 and not spec.over and half.isna().all()):
        over_inputs = _over_inputs(frame, gaps).reindex(pd.MultiIndex.from_frame(rows[ROW]))
        require(over_inputs.notna().any() or not spec.over, f"These cells {NO_ANSWERS}")
        if over_inputs.notna().any():
            over, half = "inputs", over_inputs.to_numpy()
    gains = -gaps["value"] if measure.better == LOWER else gaps["value"]

    def counted(column: str, is_counted: pd.Series) -> pd.DataFrame:
        counts = is_counted.groupby([gaps["protocol"], gaps["label"]]).agg(["sum", "count"])
        texts = counts["sum"].astype(str) + " of " + counts["count"].astype(str)
        return rows.join(texts.rename("text"), on=ROW).assign(column=column)

    unpaired = slots.drop_duplicates(ROW).merge(pairs[ROW], how="left", indicator=True)
    unpaired = unpaired[unpaired["_merge"] == "left_only"][list(slots)]
    parts = [
        pairs,
        unpaired.assign(value=float("nan"), seed=NO_SEED),
        gaps.assign(column="difference"),
        rows.assign(column="low", needed=1, value=rows["mean"] - half),
        rows.assign(column="high", needed=1, value=rows["mean"] + half),
        counted("better", gains > 0),
        counted("worse", gains < 0),
    ]
    conditions, sections = describe(frame)
    notes = [
        f"Means over the {noun(frame)}s of {base}, for the seeds at which both rows have them all. "
        + _OVER[over]
    ]
    alone = frame[~frame["protocol"].isin(slots["protocol"])].drop_duplicates(ROW)
    if names := [f"{row} {caption(sections[p])}".rstrip() for p, row in alone[ROW].to_numpy()]:
        notes.append(
            f"Left out, for lack of a run of {base} under their protocol: {first_few(names)}."
        )
    entries = pd.concat([part for part in parts if len(part)], ignore_index=True)
    subject = f"{measure.title} paired with {base}"
    return Layout(subject, entries, _columns(measure), conditions, sections, notes)


def _over_inputs(frame: pd.DataFrame, gaps: pd.DataFrame) -> pd.Series:
    """Return half the width of each row's interval, if both sides kept their answers."""
    halves = {}
    for row, cells in gaps.groupby(ROW):
        spread = paired_spread(frame.loc[cells["cell"]], frame.loc[cells["cell_base"]])
        halves[row] = reach(*spread) if spread else None
    return pd.Series(halves, dtype=float)


def _columns(measure: Measure) -> list[Column]:
    style = ".2f" if measure.is_percent else measure.style
    signed = f"+z{style}"
    better, worse = ("better", "worse") if measure.better else ("higher", "lower")
    columns = [
        Column(measure.name, "Top-1" if measure == ACCURACY else measure.head, style=style),
        Column("difference", "Difference", style=signed),
        Column("low", "95% from", style=signed),
        Column("high", "to", style=signed),
        Column("better", f"Cells {better}"),
        Column("worse", worse),
        Column(SEEDS, "Seeds"),
    ]
    return [column._replace(has_deviations=False) for column in columns]
