"""The mean corruption error of Hendrycks and Dietterich."""

from collections import defaultdict

import numpy as np
import pandas as pd

from retta.data.domain import TEST_CORRUPTIONS
from retta.report import notes
from retta.report.caveats import row_of
from retta.report.layout import Column, Section, Table
from retta.report.places import BENCHMARK
from retta.report.protocols import amended, describe
from retta.report.seeds import Scores, by_seed, summarised
from retta.report.sheet import ROW, labels

# Their top-1 errors of AlexNet on ImageNet-C, averaged over the severities.
ALEXNET_ERRORS = pd.Series(
    [
        *(0.886428, 0.894468, 0.922640, 0.819880, 0.826268, 0.785948, 0.798360, 0.866816),
        *(0.826572, 0.819324, 0.564592, 0.853204, 0.646056, 0.717840, 0.606500),
    ],
    TEST_CORRUPTIONS,
)
_NEEDED = [(severity, place) for severity in range(1, 6) for place in BENCHMARK]


def mce_table(sheet: pd.DataFrame) -> Table:
    """Only for rows that visit each of the 15 corruptions once at each of the five severities."""
    merged = {own: amended(own, {"severity": None}) for own in sheet["protocol"].unique()}
    shared, captions = describe(merged.values())
    sheet = sheet.assign(
        protocol=sheet["protocol"].map(merged),
        severity=[record["severity"] for record in sheet["record"]],
    )
    recurring = sheet["protocol"][[place.visit > 1 for place in sheet["place"]]]
    is_scored = sheet["place"].isin(BENCHMARK) & ~sheet["is_clean_pass"]
    sheet = sheet[is_scored & ~sheet["protocol"].isin(recurring)]
    rows, left_out, seeds = defaultdict(list), [], sheet["seed"].nunique()
    if sheet["severity"].nunique() == 5:
        needed = {pair: i for i, pair in enumerate(_NEEDED)}
        places = [needed[pair] for pair in zip(sheet["severity"], sheet["place"], strict=True)]
        for first, scores, runs in by_seed(sheet.assign(label=labels(sheet), place=places), ROW):
            values = _mce(scores.reindex(columns=list(needed.values())).to_numpy())
            if (cell := summarised(values, seeds, runs)).value is None:
                left_out.append(f"{first['label']} {captions[first['protocol']]}".rstrip())
            else:
                rows[first["protocol"]].append(row_of(first["label"], [cell], runs))
    sections = [Section(caption, rows[key]) for key, caption in captions.items() if key in rows]
    note = "Errors relative to AlexNet's on ImageNet-C; for other data that is only a weighting."
    said = [note, *notes.on_any_table(sheet, sections)]
    said += notes.on_left_out(left_out, "for lack of a corruption or severity")
    return Table(f"Mean corruption error: {shared}", [Column("mce", "mCE")], sections, said)


def _mce(accuracies: Scores) -> Scores:
    """For each seed, from its line of accuracies in the order of `_NEEDED`."""
    errors = (100 - accuracies.T).reshape(5, 15, -1).sum(axis=0) / 5
    return np.asarray((errors / ALEXNET_ERRORS.to_numpy()[:, None]).mean(axis=0))
