"""What a table or a figure can show of each cell: accuracy, or another number in its place."""

from typing import NamedTuple

import pandas as pd

from retta.errors import require, some_of
from retta.report.layout import HIGHER, LOWER, Column, counted

METRIC = "metrics."  # before a metric's name, it names its column in the frame
# What a cell has only if it kept each input's answer.
OF_ANSWERS = ["balanced_accuracy", "worst_class_accuracy"]
OF_ANSWERS += ["confidence", "classes_used", "agreement"]


class Measure(NamedTuple):
    name: str
    head: str
    better: str | None = None  # None if retta cannot know
    source: str = ""  # its column of the frame, if that has another name
    is_complement: bool = False  # whether it is 100 less that
    is_percent: bool = True
    style: str = ".1f"  # without one it is shown as yes, no or 2 of 5
    family: str = ""  # it stands above the head in a table of several measures

    @property
    def title(self) -> str:
        head = f"{self.head} {self.family.lower()}".rstrip()
        return f"{head} (%)" if self.is_percent else head

    @property
    def is_top1(self) -> bool:
        return (self.source or self.name) == "accuracy"

    def of(self, frame: pd.DataFrame) -> pd.Series:
        column = self.source or self.name
        values = frame[column] if column in frame else pd.Series(None, frame.index)
        return self.shown(values.astype(float))

    def shown(self, value: float) -> float:
        return 100 - value if self.is_complement else value

    def column(self, key: str = "", head: str = "", family: str = "") -> Column:
        """Return a column of its values, by default under its own name."""
        if self.family and not head:
            head, family = f"{self.head} (%)", self.family
        column = Column(key or self.name, head or self.title, family, self.better, self.style)
        if self.style:
            return column
        return column._replace(has_deviations=False, in_words=_how_many)


def _how_many(share: float, count: int) -> str:
    return {0.0: "no", 1.0: "yes"}.get(share) or counted(share, count)


def _amount(name: str, head: str, better: str | None, style: str, source: str = "") -> Measure:
    return Measure(name, head, better, source, is_percent=False, style=style)


ACCURACY = Measure("accuracy", "Top-1 accuracy", HIGHER)
OPEN_SET = {"auroc": ("AUROC", HIGHER), "fpr95": ("FPR@95", LOWER), "oscr": ("OSCR", HIGHER)}
MEASURES = {
    measure.name: measure
    for measure in (
        ACCURACY,
        Measure("error", "Top-1 error", LOWER, "accuracy", is_complement=True),
        Measure("top5_accuracy", "Top-5 accuracy", HIGHER),
        Measure("top5_error", "Top-5 error", LOWER, "top5_accuracy", is_complement=True),
        Measure("calibration_error", "Calibration error", LOWER),
        Measure("balanced_accuracy", "Balanced accuracy", HIGHER),
        Measure("worst_class_accuracy", "Worst class", HIGHER),
        Measure("agreement", "Agreement"),
        Measure("confidence", "Confidence"),
        _amount("classes_used", "Classes in use", None, ".1f"),
        Measure("clean_accuracy", "Clean accuracy", HIGHER, f"{METRIC}clean_accuracy"),
        *(
            Measure(name + end, head, better, METRIC + name + end, family=f"By {score}")
            for end, score in (("", "energy"), ("_entropy", "entropy"))
            for name, (head, better) in OPEN_SET.items()
        ),
        _amount("collapsed", "Collapsed", None, ""),
        _amount("source_data", "Source data", None, ""),
        _amount("online", "Online", None, ""),
        _amount("forward", "Forward", LOWER, ",.0f"),
        _amount("backward", "Backward", LOWER, ",.0f"),
        _amount("seconds", "Seconds", LOWER, ".2f", "cell_seconds"),
        _amount("per_second", "Inputs/s", HIGHER, ",.1f"),
        _amount("peak_gib", "Peak GiB", LOWER, ".3f"),
        _amount("peak_memory_bytes", "Peak bytes", LOWER, ",.0f"),
        _amount("lr", "Learning rate", None, ".3g", "settings.lr"),
    )
}


def measure_named(name: str, frame: pd.DataFrame) -> Measure:
    """Return a measure that some cell has. A user's metric takes the place of a namesake."""
    known = dict(MEASURES)
    built_in = {measure.source for measure in MEASURES.values()}
    for column in frame:
        if column.startswith(METRIC) and column not in built_in:
            key = column.removeprefix(METRIC)
            known[key] = _amount(key, key, None, "#.3g", column)
    there = [key for key, measure in known.items() if measure.of(frame).notna().any()]
    # For one that needs each input's answer, the table says which cells lack it.
    is_known = name in (ACCURACY.name, *OF_ANSWERS, *there)
    require(is_known, f"These runs have no metric '{name}'. They have: {some_of(there, 40)}.")
    return known[name]
