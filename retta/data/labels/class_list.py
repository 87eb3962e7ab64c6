"""Files that list a model's classes: plain, numbered or with WordNet ids, as text or JSON."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from retta.data.classes import wordnet_ids
from retta.data.labels.entries import LABEL_HEADS
from retta.data.spelling import (
    WORDNET_ID,
    alphanumeric,
    is_id,
    is_number,
    nfc,
    whole_number,
)
from retta.data.tables import DELIMITERS, TextRow, TextTable
from retta.errors import require, some_of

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
    header, rows = _rows(table, count)
    require(rows, f"{path} is empty. List the model's classes in it, one per line.")
    require(
        count in (None, len(rows)),
        f"{path} names {len(rows)} classes ({some_of([_names(row.cells)[0] for row in rows], 3)}), "
        f"but the model has {count}. List every class of the model and nothing else, one per "
        "line, in the order of its outputs.",
    )
    if not (numbers := _numbering(table, header, rows)):
        return _with_wordnet_ids(ClassList([_names(row.cells) for row in rows], by_line, path))
    # Other small numbers, such as counts of images, would pass for labels.
    small = set(range(len(rows) + 1))
    classes = {
        number: _names([*(c for c in row.cells if whole_number(c) not in small), str(number)])
        for number, row in zip(numbers, rows, strict=True)
    }
    reason = f"by their numbers in {path.name}" + (", less 1" if min(numbers) else "")
    return _with_wordnet_ids(ClassList([classes[n] for n in sorted(classes)], reason, path))


def _as_they_stand(table: TextTable, count: int | None, found: set[str]) -> list[str]:
    """Return the file's lines, if they spell the classes exactly as the data does."""
    lines = [line.strip() for line in table.raw if line.strip()]
    if table.document or len(lines) != (count or len(found)) or not found:
        return []
    has_header = nfc(lines[0]) not in found and _is_header(lines[:1])
    return lines if found <= set(map(nfc, lines)) and not has_header else []


def _rows(table: TextTable, count: int | None) -> tuple[Sequence[str], Sequence[TextRow]]:
    """Return the header, if there is one, and a row for each class, by the first rule that fits."""
    if table.document:
        return table.document.heads, [row for row in table.records() if row.line]
    lines = [TextRow(n, [line]) for n, line in table.numbered() if line.strip(',;"\t')]
    delimited = [table.delimited(delimiter) for delimiter in DELIMITERS]
    for rows in (*delimited, lines):  # under a header
        for at, row in enumerate(rows[:_MOST_TITLE_ROWS]):
            is_placed = at == 0 or len(rows) - at - 1 == count
            if is_placed and _is_header(row.cells) and (rows is lines or len(row.cells) > 1):
                return row.cells, rows[at + 1 :]
    ids_first = [TextRow(n, _ids_first(line)) for n, (line,) in lines]
    id_last = [TextRow(n, _unquoted(line).rsplit(maxsplit=1)) for n, (line,) in lines]
    for rows in (*delimited, ids_first, id_last):  # as `0,cat`, `0 cat` or `cat 0`, under a title
        with_id = [
            row
            for row in rows
            if all(row.cells[:2]) and row.cells[1:] and any(map(is_id, row.cells))
        ]
        if 2 * len({_names(row.cells)[0] for row in with_id}) > len(rows):  # not `type 1`, `type 2`
            start = rows.index(with_id[0])
            return rows[start - 1].cells if start else (), rows[start:]
    return (), lines


def _ids_first(line: str) -> list[str]:
    match = _ID_FIRST.fullmatch(_unquoted(line))
    return [match[1], *_ids_first(match[2])] if match and is_id(match[1]) else [line]


def _is_header(cells: Sequence[str]) -> bool:
    return any(alphanumeric(cell) in _HEADS for cell in cells) and not any(map(is_id, cells))


def _numbering(table: TextTable, header: Sequence[str], rows: Sequence[TextRow]) -> list[int]:
    """Return the classes' numbers, from 0 or 1, if a column beside their names has any."""
    count, width = len(rows), max(len(row.cells) for row in rows)
    columns = []
    for column in range(width if width > 1 else 0):
        numbers = [n for row in rows if (n := whole_number(row.cell(column))) is not None]
        if 2 * len(numbers) > count >= max(numbers, default=0):  # larger numbers are ids
            columns.append(numbers)
    orders = [c for c in columns if sorted(c) in ([*range(count)], [*range(1, count + 1)])]
    if len(orders) > 1 and header and alphanumeric(header[0]) in ("", "unnamed0"):
        orders = orders[1:]  # the index of pandas
    require(
        len({tuple(n - min(order) for n in order) for order in orders}) == 1 or not columns,
        f"{table.path} numbers its classes in two ways, gives two classes one number, or skips a "
        f"number. Number them once, from 0 to {count - 1}, as the model's outputs.",
    )
    return orders[0] if orders else []


def _with_wordnet_ids(listed: ClassList) -> ClassList:
    """Let a list of ImageNet's names alone, in the usual order, serve folders named by id too."""
    first, last = map(alphanumeric, (listed.names[0], listed.names[-1]))
    if len(listed.classes) != 1000 or not (first.startswith("tench") and last.startswith("toilet")):
        return listed
    pairs = zip(listed.classes, wordnet_ids(), strict=True)
    return listed._replace(classes=[[*names, wnid] for names, wnid in pairs])


def _names(cells: Sequence[str]) -> list[str]:
    """Sort a row's words before its WordNet ids, and those before its numbers."""
    names = filter(None, map(_unquoted, cells))
    return sorted(names, key=lambda n: (is_number(n), bool(WORDNET_ID.fullmatch(n)))) or [""]


def _unquoted(text: str) -> str:
    text = text.strip(",;:\t ")
    return re.sub(r"""^(["'])((?:(?!\1).)*)\1$""", r"\2", text)
