"""A table apart from any format."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

# The keys of columns that are no domains.
AVERAGE, HELD_OUT_AVERAGE, SEEDS = "average", "held_out_average", "seeds"
HIGHER, LOWER = "higher", "lower"


@dataclass(slots=True)
class Cell:
    value: float | str | None = None  # None is missing
    deviation: float | None = None
    style: str = ".1f"
    marks: str = ""
    best: bool = False
    second: bool = False

    def text(self) -> str:
        if self.value is None:
            return "–"
        return self.value if isinstance(self.value, str) else self._shown(self.value)

    def deviation_text(self, sign: str) -> str:
        return "" if self.deviation is None else sign + self._shown(self.deviation)

    def _shown(self, number: float) -> str:
        return format(number, self.style).removesuffix(".")  # "#.3g" writes 293 as "293."


class Caveat(NamedTuple):
    """Something that a row's numbers would hide."""

    what: str
    where: str = ""  # it follows the row's label
    is_serious: bool = False
    sign: str = ""  # it marks the numbers that it concerns

    @property
    def text(self) -> str:
        return f"{self.sign} {self.what}".lstrip()


@dataclass
class Row:
    label: str
    cells: Sequence[Cell]
    remark: str = ""  # shown after the label
    caveats: Sequence[Caveat] = ()
    math: str = ""  # LaTeX, shown after the label
    cite: str = ""  # keys for \cite


@dataclass
class Section:
    """Rows that share one protocol, which the caption names."""

    caption: str
    rows: Sequence[Row]
    assumptions: Sequence[str] = ()  # about the model and the data


class Column(NamedTuple):
    key: str  # for CSV
    head: str
    family: str = ""
    better: str | None = None  # HIGHER or LOWER, if its numbers are ranked
    style: str = ".1f"
    has_deviations: bool = True
    is_averaged: bool = False  # whether the average covers it
    math: str = ""
    parts: Sequence[str] = ()  # of its head, by which a table file may name it
    in_words: Callable[[float, int], str] | None = None  # from a mean and the number of its values


@dataclass
class Table:
    subject: str
    columns: Sequence[Column]
    sections: Sequence[Section]
    notes: Sequence[str] = field(default_factory=list)  # beside those of the rows' caveats
    conditions: str = ""  # what its protocols share
    caption: str = ""  # the user's own, which puts the title among the notes
    label: str = ""  # for LaTeX
    shows_notes: bool = True

    @property
    def title(self) -> str:
        return f"{self.subject}: {self.conditions}" if self.conditions else self.subject

    @property
    def heading(self) -> str:
        return self.caption or self.title

    @property
    def footnotes(self) -> list[str]:
        title = [f"{self.title}."] if self.caption else []
        serious, minor = (notes_on(self.sections, kind) for kind in (True, False))
        return [*title, *serious, *self.notes, *minor]

    def families(self) -> list[tuple[str, int, int]]:
        """Return each run of columns: its family, its first column and its length."""
        runs = []
        for family, run in groupby(enumerate(self.columns), lambda pair: pair[1].family):
            places = [place for place, _ in run]
            runs.append((family, places[0], len(places)))
        return runs


def notes_on(sections: Sequence[Section], serious: bool) -> list[str]:
    """Return a note for each serious caveat, or each minor one. It names the first few rows."""
    found: dict[str, dict[str, None]] = {}
    for section in sections:
        caption = f" [{section.caption}]" if section.caption and len(sections) > 1 else ""
        for row in section.rows:
            for caveat in (caveat for caveat in row.caveats if caveat.is_serious == serious):
                found.setdefault(caveat.text, {})[row.label + caveat.where + caption] = None
    return [f"{what}: {first_few(list(rows))}." for what, rows in found.items()]


def in_words(caveats: Iterable[Caveat]) -> str:
    """Return one row's caveats as text, for where no note can stand under a table."""
    places: dict[str, list[str]] = {}
    for caveat in dict.fromkeys(caveats):
        places.setdefault(caveat.text, []).append(caveat.where)
    return " ".join(f"{what}{';'.join(where)}." for what, where in places.items())


def counted(share: float, count: int) -> str:
    return f"{round(share * count)} of {count}"


def first_few(names: Sequence[str], most: int = 4) -> str:
    more = [f"and {len(names) - most} more"] if len(names) > most else []
    return "; ".join([*names[:most], *more])


def mark_best(rows: Sequence[Row], columns: Iterable[Column]) -> None:
    """Rank by the digits that are shown. There is a second only among three, and if one is best."""
    for column, *cells in zip(columns, *(row.cells for row in rows), strict=True):
        numbers = [cell for cell in cells if column.better and isinstance(cell.value, float)]
        shown = [float(cell.text().replace(",", "")) for cell in numbers]
        ranked = sorted(shown, reverse=column.better == HIGHER)
        for cell, value in zip(numbers, shown, strict=True):
            cell.best = len(ranked) > 1 and value == ranked[0]
            cell.second = len(ranked) > 2 and value == ranked[1] != ranked[0]
