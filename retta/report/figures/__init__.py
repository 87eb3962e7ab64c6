"""Figures, drawn from the records and the files beside them."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib import rc_context

from retta.report.figures.canvas import STYLE, Sketch
from retta.report.figures.differences import differences
from retta.report.figures.logits import energy_entropy, reliability, top_logits
from retta.report.figures.scores import along_stream, cost
from retta.report.figures.settings import against_settings
from retta.report.figures.traces import lambda1, stream
from retta.report.layout import Table
from retta.report.metric import Metric
from retta.report.protocols import describe
from retta.report.sheet import held_out_apart
from retta.system.files import write_atomically

_FOR_A_COLUMN = {
    along_stream: "Along the stream, with one deviation over the seeds",
    cost: "Against the time per input",
}
_FOR_A_SCREEN = (energy_entropy, top_logits, lambda1, stream)
KINDS = (
    *("sensitivity", "heat_map", "reliability", "differences"),
    *(draw.__name__ for draw in (*_FOR_A_COLUMN, *_FOR_A_SCREEN)),
)
NEEDS = {
    "sensitivity": "It needs a setting that was swept.",
    "heat_map": "It needs two swept settings of one method, which --setting A,B names.",
    "differences": "It needs --against ROW, or a paired table.",
    "along_stream": "It needs a stream without resets, such as scenario=continual.",
    "cost": "It needs two rows.",
    "lambda1": "It needs the folders of ReTTA's runs.",
}


class Drawing(NamedTuple):
    name: str
    caption: str
    inches: float  # its width
    files: dict[str, bytes]  # by their suffix

    def save(self, folder: Path) -> Path:
        """Returns the PNG."""
        for suffix, content in self.files.items():
            write_atomically(folder / f"{self.name}.{suffix}", content)
        return folder / f"{self.name}.png"


def drawings(sketches: Iterator[Sketch], suffixes: Sequence[str]) -> list[Drawing]:
    """Each gets a name of its own, though captions may differ only in what a name cannot hold."""
    done: dict[str, Drawing] = {}
    with rc_context(STYLE):
        for name, caption, figure in sketches:
            name = re.sub(r"[^\w.]+", "-", name).encode()[:150].decode(errors="ignore").strip("-.")
            name += f"-{len(done)}" * (name in done)
            files = {suffix: _saved(figure, suffix) for suffix in suffixes}
            done[name] = Drawing(name, caption, figure.get_figwidth(), files)
    return list(done.values())


def of_settings(
    sheet: pd.DataFrame, metric: Metric, kinds: Collection[str], keys: Sequence[str]
) -> Iterator[Sketch]:
    if keys or {"sensitivity", "heat_map"} & set(kinds):
        yield from against_settings(sheet, metric, keys, kinds)


def of_differences(table: Table, metric: Metric, name: str = "") -> Iterator[Sketch]:
    figure = differences(table, metric)
    figure.suptitle(table.heading, fontsize=8, wrap=True)
    yield Sketch(f"differences {name}", table.heading, figure)


def of_protocols(
    sheet: pd.DataFrame, metric: Metric, kinds: Collection[str], name: str = ""
) -> Iterator[Sketch]:
    sheet = held_out_apart(sheet[~sheet["is_clean_pass"]])
    shared, captions = describe(sheet["protocol"].unique())
    for protocol, cells in sheet.groupby("protocol"):
        suffix, title = (
            f"{name} {captions[protocol]}",
            ", ".join(filter(None, [shared, captions[protocol]])),
        )
        for draw, what in _FOR_A_COLUMN.items():
            if draw.__name__ in kinds and (figure := draw(cells, metric)):
                yield Sketch(f"{draw.__name__} {suffix}", f"{what}: {title}", figure)
        if "reliability" in kinds and (figure := reliability(cells)):
            yield Sketch(f"reliability {suffix}", f"Reliability diagram: {title}", figure)
        for wide in _FOR_A_SCREEN:
            if wide.__name__ in kinds and (figure := wide(cells)):
                figure.suptitle(title, fontsize=8, wrap=True)
                yield Sketch(f"{wide.__name__} {suffix}", title, figure)


def _saved(figure: Any, suffix: str) -> bytes:
    """With no date, so that equal results give equal files."""
    dpi = 300 if figure.get_figwidth() < 4 else 150
    undated = {"CreationDate": None} if suffix == "pdf" else {}
    figure.savefig(content := io.BytesIO(), format=suffix, dpi=dpi, metadata=undated)
    return content.getvalue()
