"""Figures, drawn from the frame and from the files in the cells' folders."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib import rc_context

from retta.errors import require
from retta.report.figures import scores
from retta.report.figures.canvas import MOST_IN_PANEL, STYLE, Captioned
from retta.report.figures.settings import against_settings
from retta.report.protocols import caption, describe, pooled
from retta.report.report import Shown
from retta.system.files import write_atomically

# Each kind that is drawn for one protocol, and the most rows for which it is drawn unasked.
_OF_PROTOCOL = {scores.along_stream: 13, scores.cost: 7, scores.reliability: MOST_IN_PANEL}
_OF_PROTOCOL |= dict.fromkeys(
    (scores.stream, scores.balance, scores.lambda1, scores.energy_entropy, scores.top_logits), 0
)
_NEEDS = {
    "differences": "--against ROW, or a paired table",
    "sensitivity": "a setting that was swept",
    "heat_map": "two swept settings of one method, which --setting A,B names",
    "along_stream": "a stream without resets, such as scenario=continual",
    "cost": "two rows",
    **dict.fromkeys(("lambda1", "balance"), "the folders of a method that weighs score matching"),
}
KINDS = tuple(dict.fromkeys([*_NEEDS, *(draw.__name__ for draw in _OF_PROTOCOL)]))
_MOST_UNASKED = 12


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


def rendered(
    figures: Iterator[tuple[str, Captioned]], suffixes: Sequence[str]
) -> list[RenderedFigure]:
    """Render each under a name that a file can have, and undated, so that it repeats exactly."""
    done: dict[str, RenderedFigure] = {}
    with rc_context(STYLE):
        for name, (figure, text) in figures:
            name = re.sub(r"[^\w.]+", "-", name).encode()[:150].decode(errors="ignore").strip("-.")
            name = f"{name}-{1 + sum(n.startswith(name) for n in done)}" if name in done else name
            done[name] = RenderedFigure(name, text, width := figure.get_figwidth(), {})
            for suffix in suffixes:
                undated: Any = {"CreationDate": None} if suffix == "pdf" else {}
                content, dpi = io.BytesIO(), 300 if width < 4 else 150
                figure.savefig(content, format=suffix, dpi=dpi, metadata=undated)
                done[name].files[suffix] = content.getvalue()
    return list(done.values())


def figures_of(
    frame: pd.DataFrame, shown: Sequence[Shown], kinds: Sequence[str], keys: Sequence[str]
) -> Iterator[tuple[str, Captioned]]:
    """Yield by name the figures of these kinds or settings, or else the few that suit the runs.

    They have the rows of any table files. Those against a setting draw on every cell.
    """
    found = _figures(frame, shown, kinds or (["sensitivity", "heat_map"] if keys else []), keys)
    names = []
    for name, figure in islice(found, None if kinds or keys else _MOST_UNASKED):
        names.append(name)
        yield name, figure
    for kind in set(kinds) - {"all"}:
        needs = _NEEDS.get(kind, "the files in the runs' own folders")
        is_drawn = any(name.startswith(kind) for name in names)
        require(is_drawn, f"These runs give no figure of the kind {kind}. It needs {needs}.")


def _figures(
    frame: pd.DataFrame, shown: Sequence[Shown], kinds: Sequence[str], keys: Sequence[str]
) -> Iterator[tuple[str, Captioned]]:
    """Yield the figures of these kinds. With none, yield those of any kind that suit the runs."""
    wanted = KINDS if not kinds or "all" in kinds else kinds
    names = [each.spec.path.stem if each.spec.path else "" for each in shown]
    for name, each in zip(names, shown, strict=True):
        if each.spec.table == "paired" and "differences" in wanted:
            yield f"differences {name}", scores.differences(each.table, each.measure)
    if {"sensitivity", "heat_map"} & set(wanted):
        yield from against_settings(pooled(frame), shown[0].measure, wanted, keys, bool(kinds))
    of_files = [(name, each) for name, each in zip(names, shown, strict=True) if name]
    for name, each in of_files or [("", shown[0]._replace(frame=frame))]:
        shared, phrases = describe(cells := pooled(each.frame))
        for (protocol, part), draw in product(cells.groupby("protocol"), _OF_PROTOCOL):
            suits = part["label"].nunique() <= _OF_PROTOCOL[draw] and not part["is_chosen"].any()
            if draw.__name__ in wanted and (kinds or suits):
                for figure, text in draw(part, each.measure):
                    text += f" The runs: {caption([shared, *phrases[protocol]])}."
                    yield f"{draw.__name__} {name} {caption(phrases[protocol])}", (figure, text)
