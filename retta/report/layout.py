"""A table apart from any format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

SEEDS = "seeds"  # the key of the column that counts them


@dataclass
class Cell:
    value: float | str | None = None  # None is missing
    deviation: float | None = None
    style: str = ".1f"
    marks: str = ""
    best: bool = False
    second: bool = False
    seeds: Any = ()  # behind a mean,
    values: Any = ()  # and the value of each, or NaN

    def text(self) -> str:
        if self.value is None:
            return "–"
        return self.value if isinstance(self.value, str) else self._shown(self.value)

    def deviation_text(self, sign: str) -> str:
        return "" if self.deviation is None else sign + self._shown(self.deviation)

    def _shown(self, number: float) -> str:
        return format(number, self.style).removesuffix(".")  # "#.3g" writes 293 as "293."


class Caveat(NamedTuple):
    what: str
    where: str = ""  # it follows the row's label


@dataclass
class Row:
    label: str
    cells: Sequence[Cell]
    remark: str = ""  # shown after the label
    caveats: Sequence[Caveat] = ()


def in_words(caveats: Sequence[Caveat]) -> str:
    """For one row, where no note can stand under a table."""
    places: dict[str, list[str]] = {}
    for what, where in dict.fromkeys(caveats):
        places.setdefault(what, []).append(where)
    return " ".join(f"{what}{';'.join(own)}." for what, own in places.items())


@dataclass
class Section:
    """Rows that share one protocol, which the caption names."""

    caption: str
    rows: Sequence[Row]

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows for cell in row.cells]


@dataclass
class Column:
    key: str  # for CSV
    head: str
    family: str = ""
    better: str | None = None  # "higher" or "lower", if its numbers are ranked
    is_averaged: bool = False


@dataclass
class Table:
    title: str
    columns: Sequence[Column]
    sections: Sequence[Section]
    notes: list[str] = field(default_factory=list)
    caption: str = ""  # the user's own, which puts the title among the notes
    label: str = ""  # for LaTeX

    def __post_init__(self) -> None:
        self.title = self.title.removesuffix(": ")  # its protocols share nothing

    @property
    def heading(self) -> str:
        return self.caption or self.title

    @property
    def footnotes(self) -> list[str]:
        return [f"{self.title}."] * bool(self.caption) + self.notes

    def families(self) -> list[tuple[str, int, int]]:
        """Each run of columns: its family, its first column and its length."""
        runs = groupby(range(len(self.columns)), lambda i: self.columns[i].family)
        return [(family, own[0], len(own)) for family, run in runs if (own := list(run))]


def mark_best(rows: Sequence[Row], columns: Iterable[Column]) -> None:
    """By the digits that are shown. There is a second only among three, and if one is best."""
    for column, *cells in zip(columns, *(row.cells for row in rows), strict=True):
        numbers = [cell for cell in cells if isinstance(cell.value, float) and column.better]
        ranked = sorted((float(cell.text()) for cell in numbers), reverse=column.better == "higher")
        for cell in numbers:
            cell.best = len(ranked) > 1 and float(cell.text()) == ranked[0]
            cell.second = len(ranked) > 2 and float(cell.text()) == ranked[1] != ranked[0]
