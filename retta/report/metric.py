"""What a table or figure shows of each cell: accuracy, or another measure in its place."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from retta.errors import require, some_of
from retta.records import Record

HIGHER, LOWER = "higher", "lower"


class Metric(NamedTuple):
    name: str
    head: str
    better: str | None  # None if retta cannot know
    key: str  # in a record, or among its metrics
    is_complement: bool = False  # 100 less that
    is_percent: bool = True

    @property
    def title(self) -> str:
        return self.head + " (%)" * self.is_percent

    @property
    def style(self) -> str:
        return ".1f" if self.is_percent else "#.3g"

    def of(self, record: Record) -> float | None:
        value = record["metrics"].get(self.key, record.get(self.key) if self.is_percent else None)
        return None if value is None else self.shown(float(value))

    def shown(self, value: float) -> float:
        return 100 - value if self.is_complement else value

    def in_sheet(self, sheet: pd.DataFrame) -> pd.DataFrame:
        """The sheet with this in the place of accuracy."""
        if self == ACCURACY:
            return sheet
        values = [self.of(record) for record in sheet["record"]]
        return sheet.assign(accuracy=pd.Series(values, sheet.index, float))


ACCURACY = Metric("accuracy", "Top-1 accuracy", HIGHER, "accuracy")
OPEN_SET = {"auroc": ("AUROC", HIGHER), "fpr95": ("FPR@95", LOWER), "oscr": ("OSCR", HIGHER)}
METRICS = {
    metric.name: metric
    for metric in (
        ACCURACY,
        Metric("error", "Top-1 error", LOWER, "accuracy", is_complement=True),
        Metric("top5_accuracy", "Top-5 accuracy", HIGHER, "top5_accuracy"),
        Metric("top5_error", "Top-5 error", LOWER, "top5_accuracy", is_complement=True),
        Metric("calibration_error", "Calibration error", LOWER, "calibration_error"),
        Metric("clean_accuracy", "Clean accuracy", HIGHER, "clean_accuracy"),
        *(
            Metric(key + end, f"{head} by {score}", better, key + end)
            for end, score in (("", "energy"), ("_entropy", "entropy"))
            for key, (head, better) in OPEN_SET.items()
        ),
    )
}


def metric_named(name: str, records: Sequence[Record]) -> Metric:
    """A built-in one or the user's own, if some record has it."""
    own = {key: Metric(key, key, None, key, False, False) for r in records for key in r["metrics"]}
    known = METRICS | {key: metric for key, metric in own.items() if key not in METRICS}
    there = [key for key, metric in known.items() if any(metric.of(r) is not None for r in records)]
    name = "top5_accuracy" if name == "top5" else name
    require(
        name in there or name == ACCURACY.name,
        f"These runs have no metric '{name}'. They have: {some_of(there, 30) or 'none'}.",
    )
    return known[name]
