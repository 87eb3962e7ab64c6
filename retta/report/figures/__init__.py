"""Figures, drawn from the records and the files beside them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from retta.records import Record
from retta.report.figures.canvas import STYLE
from retta.report.figures.differences import differences
from retta.report.figures.logits import energy_entropy, top_logits
from retta.report.figures.traces import lambda1, stream
from retta.report.paired import paired_table
from retta.report.reading import grouped


def draw_figures(records: Sequence[Record], folder: Path, against: str | None) -> Iterator[Path]:
    """Each figure that the records allow. Yields the PNGs."""
    folder.mkdir(parents=True, exist_ok=True)
    with rc_context(STYLE):
        for name, title, figure in _figures(records, against):
            figure.suptitle(title, fontsize=8, wrap=True)
            figure.savefig(folder / f"{name}.pdf")
            figure.savefig(png := folder / f"{name}.png", dpi=150)
            yield png


def _figures(records: Sequence[Record], against: str | None) -> Iterator[tuple[str, str, Figure]]:
    if against:
        table = paired_table(records, against)
        yield "differences", table.title, differences(table)
    shared, groups = grouped([record for record in records if not record["after"]])
    for group in groups:
        suffix = re.sub(r"[^\w.]+", "-", f" {group.caption}")[:120].rstrip("-")
        title = ", ".join(filter(None, [shared, group.caption]))
        for draw in (energy_entropy, top_logits, lambda1, stream):
            if figure := draw(group):
                yield draw.__name__ + suffix, title, figure
