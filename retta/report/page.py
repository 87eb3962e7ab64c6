"""A whole report as one HTML file that needs nothing else."""

import base64
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from retta.report.commands import provenances
from retta.report.figures import Drawing
from retta.report.layout import Table


def page(
    tables: Sequence[Table],
    drawings: Iterable[Drawing],
    sheets: Sequence[pd.DataFrame],
    warned: Iterable[str],
) -> str:
    records = [record for sheet in sheets for record in sheet["record"]]
    assumed = (f"Assumed: {line}" for record in records for line in record["assumptions"])
    rows = {repr(row): row for sheet in sheets for row in provenances(sheet)}
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(
        tables=tables,
        figures=[(own, base64.b64encode(own.files["png"]).decode()) for own in drawings],
        rows=rows.values(),
        warnings=list(dict.fromkeys([*warned, *assumed])),
    )
