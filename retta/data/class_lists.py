"""Files that list a model's classes: plain, numbered or with WordNet ids, as text or JSON."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from retta.data.layouts import LABEL_HEADS
from retta.data.spelling import WORDNET_ID, composed, is_id, is_number, plain, whole_number
from retta.data.tables import DELIMITERS, Row, Table
from retta.errors import InputError, require, some_of

_HEADS = (*LABEL_HEADS, "name", "names", "classnames", "labelnames", "categories", "id", "index")
_MOST_TITLE_ROWS = 4
_ID_FIRST = re.compile(r"(\S+?)[.):=]?\s+(?:[-=:]\s+)?(.+)")


class ClassList(NamedTuple):
    """All of a model's classes, in the order of its outputs."""

    classes: Sequence[Sequence[str]]  # what each one is called, best first
    reason: str  # for this order, to end a sentence with
    path: Path | None = None

    @property
    def names(self) -> list[str]:
        return [names[0] for names in self.classes]


def read_class_table(path: Path) -> Table:
    return Table(path, _HEADS)


def class_list(table: Table, count: int, found: Collection[str] = ()) -> ClassList:
    """The data's own class names, `found`, tell a class called `1 cat` from a numbered `cat`."""
    path, wanted = table.path, set(map(composed, found)) - {""}
    by_line = f"by their order in {path.name}"
    lines = [line.strip() for line in table.raw if line.strip()]
    is_literal = len(lines) == count and wanted and wanted <= set(map(composed, lines))
    if is_literal and not table.document and (lines[0] in wanted or not _is_header([lines[0]])):
        return ClassList([[line] for line in lines], by_line, path)
    header, rows = _rows(table, count)
    require(rows, f"{path} is empty. List the model's classes in it, one per line.")
    require(
        len(rows) == count,
        f"{path} names {len(rows)} classes ({some_of([_names(row.cells)[0] for row in rows], 3)}), "
        f"but the model has {count}. List every class of the model and nothing else, one per "
        "line, in the order of its outputs.",
    )
    numbers = _numeric_columns(table, rows)
    orders = _orders(path, header, numbers, count)
    # Other small numbers, such as counts of images, would pass for labels.
    idle = {i for i, own in numbers.items() if orders and i not in orders and min(own) <= count}
    written = dict(table.numbered()) if not table.document else {}
    classes = [
        [*_names([c for i, c in enumerate(row.cells) if i not in idle]), written.get(row.line, "")]
        for row in rows
    ]
    if not orders:
        return ClassList(classes, by_line, path)
    order = next(iter(orders.values()))
    ordered = [own for _, own in sorted(zip(order, classes, strict=True))]
    return ClassList(ordered, f"by their numbers in {path.name}" + ", less 1" * min(order), path)


def class_count(table: Table, found: Collection[str]) -> int:
    """How many classes it lists, where no model says how many there must be."""
    lines = {composed(line.strip()) for line in table.raw} - {""}
    is_literal = found and lines == set(map(composed, found))
    return len(lines if is_literal else _rows(table, max(2, len(found)))[1])


def _rows(table: Table, count: int) -> tuple[Sequence[str], Sequence[Row]]:
    """The header, if there is one, and a row for each class."""
    if table.document:
        return table.document.heads, [row for row in table.records() if row.line]
    lines = [Row(n, [_unquoted(line)]) for n, line in table.numbered() if line.strip(',;"\t')]
    if len(lines) == 1 < count:
        parted = (table.delimited(delimiter)[0].cells for delimiter in (*DELIMITERS, " "))
        cells = next((own for own in parted if sum(map(bool, own)) > 1), lines[0].cells)
        return (), [Row(0, [_unquoted(cell)]) for cell in cells if cell]
    splits = list(_splits(table, lines))
    for rows in splits:
        for start in range(min(_MOST_TITLE_ROWS, len(rows) // 2) + 1):
            if _count_ids(rows[start:]) == len(rows) - start > 0:
                return rows[start - 1].cells if start else (), rows[start:]
    for rows in (*map(table.delimited, DELIMITERS), lines):
        for at, row in enumerate(rows[:_MOST_TITLE_ROWS]):
            is_placed = at == 0 or len(rows) == at + 1 + count
            if is_placed and _is_header(row.cells) and (rows is lines or len(row.cells) > 1):
                return row.cells, rows[at + 1 :]
    return (), next((rows for rows in splits if 2 * _count_ids(rows) > len(rows)), lines)


def _splits(table: Table, lines: Sequence[Row]) -> Iterator[Sequence[Row]]:
    yield from map(table.delimited, (*DELIMITERS, ":"))
    for split in (_ids_first, lambda line: line.rsplit(maxsplit=1)):
        rows = [Row(number, split(line)) for number, (line,) in lines if line]
        if 2 * len({_names(row.cells)[0] for row in rows}) > len(rows):  # not `type 1`, `type 2`
            yield rows


def _ids_first(line: str) -> list[str]:
    match = _ID_FIRST.fullmatch(line)
    return [match[1], *_ids_first(match[2])] if match and is_id(match[1]) else [line]


def _count_ids(rows: Sequence[Row]) -> int:
    """The most numbers or WordNet ids that one column has, beside something else."""
    wide = (row.cells for row in rows if sum(map(bool, row.cells)) > 1)
    columns = Counter(i for cells in wide for i, cell in enumerate(cells) if is_id(cell))
    return max(columns.values(), default=0)


def _is_header(cells: Sequence[str]) -> bool:
    return any(plain(cell) in _HEADS for cell in cells)


def _numeric_columns(table: Table, rows: Sequence[Row]) -> dict[int, list[int]]:
    """In a list of one column, numbers are the classes' names."""
    width, columns = max(len(row.cells) for row in rows), {}
    for column in range(width if width > 1 else 0):
        numbers = [whole_number(row.cell(column)) for row in rows]
        if None not in numbers:
            columns[column] = [number or 0 for number in numbers]
        elif not columns and 2 * numbers.count(None) < len(rows):
            raise InputError(
                f"{table.place(rows[numbers.index(None)].line)} has no number, while other "
                "classes have one. Number it as the model does."
            )
    return columns


def _orders(
    path: Path, header: Sequence[str], numbers: dict[int, list[int]], count: int
) -> dict[int, list[int]]:
    """The columns that number the classes from 0 or 1. The index of pandas yields to any other."""
    countings = [list(range(first, first + count)) for first in (0, 1)]
    orders = {i: own for i, own in numbers.items() if sorted(own) in countings}
    if len(orders) > 1 and header and plain(header[0]) in ("", "unnamed0"):
        orders.pop(0, None)
    require(
        len({tuple(n - min(own) for n in own) for own in orders.values()}) <= 1,
        f"{path} numbers its classes in two ways. Keep the column that has the model's order.",
    )
    require(
        orders or not any(max(own) <= count for own in numbers.values()),
        f"{path} gives two classes one number, or skips a number. Number them from 0 to "
        f"{count - 1}, as the model's outputs.",
    )
    return orders


def _names(cells: Sequence[str]) -> list[str]:
    """Words before WordNet ids, and those before numbers."""
    names = filter(None, map(_unquoted, cells))
    return sorted(names, key=lambda n: (is_number(n), bool(WORDNET_ID.fullmatch(n)))) or [""]


def _unquoted(text: str) -> str:
    text = text.strip(",;\t ")
    return re.sub(r"""^(["'])((?:(?!\1).)*)\1$""", r"\2", text)
