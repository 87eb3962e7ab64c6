"""Figures, drawn from the frame and from the files in the cells' folders."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from retta.errors import require
from retta.report.figures import inside, scores, settings
from retta.report.figures.canvas import MOST_IN_PANEL, STYLE, NamedFigure
from retta.report.measures import Measure
from retta.report.protocols import caption, describe
from retta.report.report import Shown
from retta.report.tables import pooled
from retta.system.files import write_atomically

# Each kind that is drawn for one protocol, and the most rows for which it is drawn unasked.
_OF_PROTOCOL: dict[Callable[[pd.DataFrame, Measure], scores.Captioned], int] = {
    scores.along_stream: 13,
    scores.cost: 30,
    inside.reliability: MOST_IN_PANEL,
    inside.confusion: 0,
    inside.stream: 0,
    inside.energy_entropy: 0,
    inside.top_logits: 0,
    inside.lambda1: 0,
}
_OF_SETTINGS = (settings.sensitivity, settings.heat_map)
KINDS = ("differences", *(draw.__name__ for draw in (*_OF_SETTINGS, *_OF_PROTOCOL)))
_NEEDS = {
    "sensitivity": "It needs a setting that was swept.",
    "heat_map": "It needs two swept settings of one method, which --setting A,B names.",
    "differences": "It needs --against ROW, or a paired table.",
    "along_stream": "It needs a stream without resets, such as scenario=continual.",
    "cost": "It needs two rows.",
    "lambda1": "It needs the folders of a method that weighs score matching.",
}
_MOST_UNASKED = 10


class RenderedFigure(NamedTuple):
    name: str
    caption: str
    inches: float  # its width
    files: dict[str, bytes]  # by their suffix

    def save(self, folder: Path) -> Path:
        """Write its files, and return the PNG."""
        for suffix, content in self.files.items():
            write_atomically(folder / f"{self.name}.{suffix}", content)
        return folder / f"{self.name}.png"


def drawn(
    frame: pd.DataFrame,
    shown: Sequence[Shown],
    kinds: Sequence[str],
    keys: Sequence[str],
    suffixes: Sequence[str],
) -> list[RenderedFigure]:
    """Render `figures_of`, each under a name that a file can have and no other has."""
    done: dict[str, RenderedFigure] = {}
    with rc_context(STYLE):
        for name, text, figure in figures_of(frame, shown, kinds, keys):
            name = re.sub(r"[^\w.]+", "-", name).encode()[:150].decode(errors="ignore").strip("-.")
            name = f"{name}-{len(done)}" if name in done else name
            files = {suffix: _saved(figure, suffix) for suffix in suffixes}
            done[name] = RenderedFigure(name, text, figure.get_figwidth(), files)
    for kind in set(kinds) - {"all"}:
        require(
            any(name.startswith(kind) for name in done),
            f"These runs give no figure of the kind {kind}. "
            + _NEEDS.get(kind, "It needs the files in the runs' own folders."),
        )
    return list(done.values())


def figures_of(
    frame: pd.DataFrame, shown: Sequence[Shown], kinds: Sequence[str], keys: Sequence[str]
) -> Iterator[NamedFigure]:
    """Return the figures of these kinds, or against these settings, or the few that suit the runs.

    They have the rows of any table files. Those against a setting draw on every cell.
    """
    if "all" in kinds or not (kinds or keys):
        found = _figures(frame, shown, KINDS, keys, is_asked=bool(kinds))
        return found if kinds else islice(found, _MOST_UNASKED)
    return _figures(frame, shown, kinds or ["sensitivity", "heat_map"], keys, is_asked=True)


def _figures(
    frame: pd.DataFrame,
    shown: Sequence[Shown],
    kinds: Sequence[str],
    keys: Sequence[str],
    is_asked: bool,
) -> Iterator[NamedFigure]:
    def stem(each: Shown) -> str:
        return each.spec.path.stem if each.spec.path else ""

    for each in shown:
        if each.spec.table == "paired" and "differences" in kinds:
            figure, text = scores.differences(each.table, each.measure)
            yield NamedFigure(f"differences {stem(each)}", text, figure)
    frame, measure = pooled(frame), shown[0].measure
    for against in _OF_SETTINGS:
        if against.__name__ in kinds:
            yield from against(frame, measure, settings.swept_keys(frame, keys), is_asked)
    of_files = [(stem(each), pooled(each.frame), each.measure) for each in shown if each.spec.path]
    for draw, most_rows in _OF_PROTOCOL.items():
        for name, cells, measure in of_files or [("", frame, shown[0].measure)]:
            shared, phrases = describe(cells)
            for protocol, part in cells.groupby("protocol") if draw.__name__ in kinds else ():
                suits = part["label"].nunique() <= most_rows and not part["is_chosen"].any()
                if (is_asked or suits) and (captioned := draw(part, measure)):
                    figure, text = captioned
                    yield NamedFigure(
                        f"{draw.__name__} {name} {caption(phrases[protocol])}",
                        f"{text} The runs: {caption([shared, *phrases[protocol]])}.",
                        figure,
                    )


def _saved(figure: Figure, suffix: str) -> bytes:
    """Return a file with no date in it, so that equal results give equal files."""
    dpi = 300 if figure.get_figwidth() < 4 else 150
    undated: Any = {"CreationDate": None} if suffix == "pdf" else {}
    figure.savefig(content := io.BytesIO(), format=suffix, dpi=dpi, metadata=undated)
    return content.getvalue()
