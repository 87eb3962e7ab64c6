"""Aligned text, drawn by rich to a string that no terminal's width can cut or wrap."""

import io
from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

_UNLIMITED = 1_000_000

Lines = Sequence[Sequence[Text]]


def widths_of(lines: Lines) -> list[int]:
    return [max(text.cell_len for text in column) for column in zip(*lines, strict=True)]


def grid(lines: Lines, widths: Sequence[int]) -> Table:
    """Labels on the left and numbers on the right. Grids of equal widths line up."""
    table = Table.grid()
    for number, width in enumerate(widths):
        table.add_column(justify="right" if number else "left", width=width, no_wrap=True)
    # A tall cell for each column is drawn several times faster than a row for each line.
    table.add_row(*(Text("\n").join(column) for column in zip(*lines, strict=True)))
    return table


def drawn(parts: Iterable[RenderableType], styled: bool = False) -> str:
    console = Console(
        file=(out := io.StringIO()),
        width=_UNLIMITED,
        height=_UNLIMITED,
        color_system="standard" if styled else None,
        force_jupyter=False,
        legacy_windows=False,
    )
    for part in parts:
        console.print(part)
    return "".join(line.rstrip() + "\n" for line in out.getvalue().splitlines())
