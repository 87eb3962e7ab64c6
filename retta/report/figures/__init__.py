"""Figures, drawn from the records and the files beside them."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from retta.report.figures.canvas import STYLE
from retta.report.figures.differences import differences
from retta.report.figures.logits import energy_entropy, top_logits
from retta.report.figures.traces import lambda1, stream
from retta.report.paired import paired_table
from retta.report.protocols import describe
from retta.report.sheet import held_out_apart


def draw_figures(sheet: pd.DataFrame, folder: Path, against: str | None) -> Iterator[Path]:
    """Each figure that the records allow. Yields the PNGs."""
    folder.mkdir(parents=True, exist_ok=True)
    with rc_context(STYLE):
        for name, title, figure in _figures(sheet, against):
            figure.suptitle(title, fontsize=8, wrap=True)
            figure.savefig(folder / f"{name}.pdf")
            figure.savefig(png := folder / f"{name}.png", dpi=150)
            yield png


def _figures(sheet: pd.DataFrame, against: str | None) -> Iterator[tuple[str, str, Figure]]:
    if against:
        table = paired_table(sheet, against)
        yield "differences", table.title, differences(table)
    sheet = held_out_apart(sheet[~sheet["is_clean_pass"]])
    shared, captions = describe(sheet["protocol"].unique())
    for protocol, cells in sheet.groupby("protocol"):
        caption = captions[protocol]
        suffix = re.sub(r"[^\w.]+", "-", f" {caption}")[:120].rstrip("-")
        title = ", ".join(filter(None, [shared, caption]))
        for draw in (energy_entropy, top_logits, lambda1, stream):
            if figure := draw(cells):
                yield draw.__name__ + suffix, title, figure
