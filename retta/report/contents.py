"""Which tables a report holds."""

from collections.abc import Callable, Iterable

import pandas as pd

from retta.errors import require
from retta.report.accuracy import accuracy_by_domain
from retta.report.averages import summary_table
from retta.report.cost import cost_table
from retta.report.layout import Table
from retta.report.mce import mce_table
from retta.report.measures import open_set_table, probe_table
from retta.report.metric import ACCURACY, Metric
from retta.report.rounds import is_recurring, rounds_table
from retta.report.zero_shot import is_on_variants, variants_table

_OF_ANY_METRIC = ("accuracy", "rounds", "summary")
_MAKERS: dict[str, Callable[..., Table]] = {
    "accuracy": accuracy_by_domain,
    "rounds": rounds_table,
    "variants": variants_table,
    "open_set": open_set_table,
    "probe": probe_table,
    "summary": summary_table,
    "mce": mce_table,
    "cost": cost_table,
}
_NEEDS = {
    "mce": "mCE needs all 15 corruptions at all five severities: -m severity=1,2,3,4,5.",
    "rounds": "This table needs runs with scenario=recurring.",
    "open_set": "This table needs runs with scenario=open_set.",
    "variants": "This table needs CLIP runs on two or more of ImageNet and its variants.",
    "probe": "This table needs runs with probe=true.",
}


def tables_of(
    sheet: pd.DataFrame, only: str | None = None, apart: bool = True, metric: Metric = ACCURACY
) -> list[Table]:
    """With `apart`, data sets that share no columns get an accuracy table each."""
    if metric != ACCURACY:
        only = only or "accuracy"
        require(
            only in _OF_ANY_METRIC, f"--metric goes with the tables {', '.join(_OF_ANY_METRIC)}."
        )
    if only is None:
        return _filled([*results(sheet), mce_table(sheet), cost_table(sheet)])
    parts = _suites(sheet) if apart and only == "accuracy" else [sheet]
    options = {"metric": metric} if only in _OF_ANY_METRIC else {}
    tables = _filled(_MAKERS[only](part, **options) for part in parts)
    require(tables, _NEEDS.get(only, "These runs have nothing for that table."))
    return tables


def results(sheet: pd.DataFrame, asked: Iterable[str] = ()) -> list[Table]:
    """What a run prints. `asked` names domains that get a column even if none of them finished."""
    usual = sheet[~(is_recurring(sheet) | is_on_variants(sheet))]
    by_domain = [accuracy_by_domain(part, asked) for part in _suites(usual)]
    others = rounds_table, variants_table, open_set_table, probe_table
    return _filled([*by_domain, *(make(sheet) for make in others)])


def _suites(sheet: pd.DataFrame) -> list[pd.DataFrame]:
    return [own for _, own in sheet.groupby("suite")]


def _filled(tables: Iterable[Table]) -> list[Table]:
    return [table for table in tables if table.sections]
