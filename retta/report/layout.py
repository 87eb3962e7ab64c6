"""A table apart from any format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass
class Cell:
    value: float | str | None = None  # None is missing
    deviation: float | None = None
    style: str = ".1f"
    marks: str = ""
    best: bool = False

    def text(self) -> str:
        if self.value is None:
            return "–"
        return self.value if isinstance(self.value, str) else format(self.value, self.style)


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


@dataclass
class Table:
    title: str
    columns: Sequence[Column]
    sections: Sequence[Section]
    notes: list[str] = field(default_factory=list)


def mark_best(rows: Sequence[Row], lowest: Sequence[bool] = ()) -> None:
    """`lowest` says of each column whether less is better."""
    for number, column in enumerate(zip(*(row.cells for row in rows), strict=True)):
        numbers = [cell for cell in column if isinstance(cell.value, float)]
        pick = min if lowest and lowest[number] else max
        best = pick((float(cell.text()) for cell in numbers), default=None)
        for cell in numbers:
            cell.best = len(numbers) > 1 and float(cell.text()) == best
