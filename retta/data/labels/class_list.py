"""Files that list a model's classes: plain, numbered or with WordNet ids, as text or JSON."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from retta.data.classes import wordnet_ids
from retta.data.labels.entries import LABEL_HEADS
from retta.data.spelling import (
    WORDNET_ID,
    alphanumeric,
    fold_separators,
    is_id,
    is_number,
    nfc,
    whole_number,
)
from retta.data.tables import DELIMITERS, TextRow, TextTable
from retta.errors import InputError, require, some_of

_HEADS = (*LABEL_HEADS, "name", "names", "classnames", "labelnames", "categories", "id", "index")
_MOST_TITLE_ROWS = 4
_ID_FIRST = re.compile(r"(\S+?)[.):=]?\s+(?:[-=:]\s+)?(.+)")


class ClassList(NamedTuple):
    """All of a model's classes, in the order of its outputs."""

    classes: Sequence[Sequence[str]]  # what each one is called, best first
    reason: str  # for this order, to end a sentence with
    path: Path | None = None

    @classmethod
    def of(cls, names: Sequence[str], reason: str, path: Path | None = None) -> "ClassList":
        return cls([[name] for name in names], reason, path)

    @property
    def names(self) -> list[str]:
        return [names[0] for names in self.classes]


def read_class_table(path: Path) -> TextTable:
    return TextTable(path, _HEADS)


def class_list(table: TextTable, count: int | None, found: Collection[str] = ()) -> ClassList:
    """Read a list of a model's `count` classes, or with None of as many as it holds.

    The names `found` in the data tell a class that is called `1 cat` from a numbered `cat`.
    """
    path, by_line = table.path, f"by their order in {table.path.name}"
    if lines := _as_they_stand(table, count, set(map(nfc, found)) - {""}):
        return _with_wordnet_ids(ClassList.of(lines, by_line, path))
    header, rows = _rows(table, count or max(2, len(found)))
    require(rows, f"{path} is empty. List the model's classes in it, one per line.")
    require(
        count in (None, len(rows)),
        f"{path} names {len(rows)} classes ({some_of([_names(row.cells)[0] for row in rows], 3)}), "
        f"but the model has {count}. List every class of the model and nothing else, one per "
        "line, in the order of its outputs.",
    )
    numbers = _numeric_columns(table, rows)
    orders = _orders(path, header, numbers, len(rows))
    # Other small numbers, such as counts of images, would pass for labels.
    idle = {i for i in numbers if orders and i not in orders and min(numbers[i]) <= len(rows)}
    written = {} if table.document else dict(table.numbered())
    classes = [
        [*_names([c for i, c in enumerate(row.cells) if i not in idle]), written.get(row.line, "")]
        for row in rows
    ]
    if not orders:
        return _with_wordnet_ids(ClassList(classes, by_line, path))
    order = next(iter(orders.values()))
    ordered = [names for _, names in sorted(zip(order, classes, strict=True))]
    reason = f"by their numbers in {path.name}" + (", less 1" if min(order) else "")
    return _with_wordnet_ids(ClassList(ordered, reason, path))


def _as_they_stand(table: TextTable, count: int | None, found: set[str]) -> list[str]:
    """Return the file's lines, if they spell the classes exactly as the data does."""
    lines = [line.strip() for line in table.raw if line.strip()]
    if table.document or len(lines) != (count or len(found)) or not found:
        return []
    has_header = nfc(lines[0]) not in found and _is_header(lines[:1])
    return lines if found <= set(map(nfc, lines)) and not has_header else []


def _rows(table: TextTable, count: int) -> tuple[Sequence[str], Sequence[TextRow]]:
    """Return the header, if there is one, and a row for each class, by the first rule that fits."""
    if table.document:
        return table.document.heads, [row for row in table.records() if row.line]
    lines = [TextRow(n, [_unquoted(line)]) for n, line in table.numbered() if line.strip(',;"\t')]
    if len(lines) == 1 < count:  # all the names on one line
        parted = (table.delimited(delimiter)[0].cells for delimiter in (*DELIMITERS, " "))
        cells = next((cells for cells in parted if sum(map(bool, cells)) > 1), lines[0].cells)
        return (), [TextRow(0, [_unquoted(cell)]) for cell in cells if cell]
    ways = list(_ways_to_part(table, lines))
    for rows in ways:  # an id beside every name
        for start in range(min(_MOST_TITLE_ROWS, len(rows) // 2) + 1):
            if _count_ids(rows[start:]) == len(rows) - start > 0:
                return rows[start - 1].cells if start else (), rows[start:]
    for rows in (*map(table.delimited, DELIMITERS), lines):  # a header
        for at, row in enumerate(rows[:_MOST_TITLE_ROWS]):
            is_placed = at == 0 or len(rows) == at + 1 + count
            if is_placed and _is_header(row.cells) and (rows is lines or len(row.cells) > 1):
                return row.cells, rows[at + 1 :]
    # A name on each line. If most lines have an id, the one without it will be reported.
    return (), next((rows for rows in ways if 2 * _count_ids(rows) > len(rows)), lines)


def _ways_to_part(table: TextTable, lines: Sequence[TextRow]) -> Iterator[Sequence[TextRow]]:
    """Yield the rows as `0,cat`, then as `0 cat`, then as `cat 0`."""
    yield from map(table.delimited, (*DELIMITERS, ":"))
    for split in (_ids_first, lambda line: line.rsplit(maxsplit=1)):
        rows = [TextRow(number, split(line)) for number, (line,) in lines if line]
        if 2 * len({_names(row.cells)[0] for row in rows}) > len(rows):  # not `type 1`, `type 2`
            yield rows


def _ids_first(line: str) -> list[str]:
    match = _ID_FIRST.fullmatch(line)
    return [match[1], *_ids_first(match[2])] if match and is_id(match[1]) else [line]


def _count_ids(rows: Sequence[TextRow]) -> int:
    """Return the most numbers or WordNet ids that one column has, beside something else."""
    wide = (row.cells for row in rows if sum(map(bool, row.cells)) > 1)
    columns = Counter(i for cells in wide for i, cell in enumerate(cells) if is_id(cell))
    return max(columns.values(), default=0)


def _is_header(cells: Sequence[str]) -> bool:
    return any(alphanumeric(cell) in _HEADS for cell in cells)


def _numeric_columns(table: TextTable, rows: Sequence[TextRow]) -> dict[int, list[int]]:
    """Return the columns of numbers. In a list of one column, numbers are the classes' names."""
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
    """Return the columns that number the classes from 0 or 1. Pandas' index yields to any other."""
    countings = [list(range(first, first + count)) for first in (0, 1)]
    orders = {i: column for i, column in numbers.items() if sorted(column) in countings}
    if len(orders) > 1 and header and alphanumeric(header[0]) in ("", "unnamed0"):
        orders.pop(0, None)
    require(
        len({tuple(n - min(order) for n in order) for order in orders.values()}) <= 1,
        f"{path} numbers its classes in two ways. Keep the column that has the model's order.",
    )
    require(
        orders or not any(max(column) <= count for column in numbers.values()),
        f"{path} gives two classes one number, or skips a number. Number them from 0 to "
        f"{count - 1}, as the model's outputs.",
    )
    return orders


def _with_wordnet_ids(listed: ClassList) -> ClassList:
    """Let a list of ImageNet's names alone, in the usual order, serve folders named by id too."""
    if len(listed.classes) != 1000:
        return listed
    if ids := [name for names in listed.classes for name in names if WORDNET_ID.fullmatch(name)]:
        odd = ", although nearly all ImageNet models have their WordNet ids in sorted order"
        return listed if ids == sorted(ids) else listed._replace(reason=listed.reason + odd)
    from timm.data import ImageNetInfo

    def first_names(names: Sequence[str]) -> list[str]:
        return [fold_separators(name.partition(",")[0]) for name in names]

    usual = first_names(ImageNetInfo().label_descriptions())
    alike = sum(map(str.__eq__, first_names(listed.names), usual))
    both = [[*names, wnid] for names, wnid in zip(listed.classes, wordnet_ids(), strict=True)]
    return listed._replace(classes=both) if alike > 500 else listed


def _names(cells: Sequence[str]) -> list[str]:
    """Sort a row's words before its WordNet ids, and those before its numbers."""
    names = filter(None, map(_unquoted, cells))
    return sorted(names, key=lambda n: (is_number(n), bool(WORDNET_ID.fullmatch(n)))) or [""]


def _unquoted(text: str) -> str:
    text = text.strip(",;\t ")
    return re.sub(r"""^(["'])((?:(?!\1).)*)\1$""", r"\2", text)
