"""Differences between methods that saw the same streams, with their uncertainty."""

from collections.abc import Sequence
from math import nan

import pandas as pd

from retta.errors import require
from retta.report.inputs import NO_ANSWERS, paired_spread
from retta.report.labels import ROW
from retta.report.layout import LOWER, SEEDS, Column, counted
from retta.report.measures import ACCURACY, Measure
from retta.report.pivot import NO_SEED, Layout, complete, entries_of, left_out, reach, summarise
from retta.report.places import PLACE, averaged_among, places_in
from retta.report.spec import TableSpec

_OVER = {
    "seeds": "those seeds: it covers stream order and noise, not the choice of images or of the "
    "trained model.",
    "inputs": "the inputs, with an image counted once in all its cells: it covers the choice of "
    "images, not stream order, noise or the trained model.",
}


def paired(frame: pd.DataFrame, spec: TableSpec, measures: Sequence[Measure]) -> Layout:
    (measure,), bases = measures, frame[frame["is_base"]]
    base = bases["label"].iloc[0]
    scored = bases[measure.of(bases).notna()]
    places = {protocol: places_in(cells) for protocol, cells in scored.groupby("protocol")}
    require(places, f"{base} has no {measure.name} to compare with.")
    members = [(p, measure.name, averaged_among(some) or some) for p, some in places.items()]
    slots = entries_of(frame, members, measure.of(frame))
    whole, keys = complete(slots), ["protocol", "seed", *PLACE]
    theirs = whole.loc[whole["is_base"], [*keys, "value", "cell", "caveats"]]
    pairs = whole.merge(theirs, on=keys, suffixes=("", "_base"))
    gaps = pairs[~pairs["is_base"]].assign(column="difference")
    gaps["value"] -= gaps["value_base"]
    gaps["caveats"] += gaps["caveats_base"]  # a difference is as doubtful as either of its sides

    rows = gaps.drop_duplicates(ROW).join(summarise(gaps, ROW)[0], on=ROW)
    over, half = "seeds", reach(rows["std"], rows["count"])
    require(measure.is_top1 or spec.over != "inputs", "An interval over inputs needs accuracy.")
    if spec.over == "inputs" or (measure.is_top1 and not spec.over and half.isna().all()):
        spreads = [
            paired_spread(frame.loc[cells["cell"]], frame.loc[cells["cell_base"]])
            for _, cells in gaps.groupby(ROW, sort=False)
        ]
        require(any(spreads) or not spec.over, f"These cells {NO_ANSWERS}")
        if any(spreads):
            over = "inputs"
            half = pd.Series([each and reach(*each) for each in spreads], rows.index, float)
    gains = -gaps["value"] if measure.better == LOWER else gaps["value"]
    bare = {"seed": NO_SEED, "needed": 1, "caveats": None}
    parts = [
        pairs,
        slots.drop_duplicates(ROW).assign(value=nan, cell=nan, **bare),  # a row with no partner
        gaps,
        rows.assign(column="low", value=rows["mean"] - half, **bare),
        rows.assign(column="high", value=rows["mean"] + half, **bare),
        gaps.assign(column="better", value=(gains > 0).astype(float), **bare),
        gaps.assign(column="worse", value=(gains < 0).astype(float), **bare),
    ]
    notes = [
        f"Means over the domains of {base}, for the seeds at which both rows have them all. "
        f"The interval is Student's t over {_OVER[over]}"
    ]
    notes += left_out(frame, slots, f"{base} under their protocol")
    return Layout(pd.concat([part for part in parts if len(part)]), _columns(measure), notes)


def _columns(measure: Measure) -> list[Column]:
    style = ".2f" if measure.is_percent or not measure.style else measure.style
    signed = {"difference": "Difference", "low": "95% from", "high": "to"}
    better, worse = ("better", "worse") if measure.better else ("higher", "lower")
    columns = [
        Column(measure.name, "Top-1" if measure == ACCURACY else measure.head, style=style),
        *(Column(key, head, style=f"+z{style}") for key, head in signed.items()),
        Column("better", f"Cells {better}", in_words=counted),
        Column("worse", worse, in_words=counted),
        Column(SEEDS, "Seeds"),
    ]
    return [column._replace(has_deviations=False) for column in columns]
