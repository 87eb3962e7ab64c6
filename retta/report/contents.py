"""Which tables a report holds."""

import pandas as pd

from retta.errors import require
from retta.report.accuracy import accuracy_by_domain
from retta.report.averages import summary_table
from retta.report.cost import cost_table
from retta.report.layout import Table
from retta.report.mce import mce_table

_MAKERS = {
    "accuracy": accuracy_by_domain,
    "summary": summary_table,
    "mce": mce_table,
    "cost": cost_table,
}


def tables_of(sheet: pd.DataFrame, only: str | None = None, apart: bool = True) -> list[Table]:
    """With `apart`, data sets that share no columns get an accuracy table each."""
    suites = [own for _, own in sheet.groupby("suite")]
    tables = [
        _MAKERS[name](part)
        for name in ([only] if only else ["accuracy", "mce", "cost"])
        for part in (suites if apart and name == "accuracy" else [sheet])
    ]
    filled = [table for table in tables if table.sections]
    require(filled, "mCE needs all 15 corruptions at all five severities: -m severity=1,2,3,4,5.")
    return filled
