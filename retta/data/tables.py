"""A text file as rows of cells."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from retta.data import documents
from retta.data.formats import format_of, wrong_format
from retta.errors import InputError
from retta.system.lines import MAX_LINE, read_lines

DELIMITERS = ("\t", ";", "|", ",")  # those that names hold least often come first
_MAX_DOCUMENT_LINE = 2**28  # a whole JSON file is often one line
_ASIDE = re.compile(
    r'#+(\s.*)?|"?sep=.?"?'
)  # a comment, or the line that tells Excel the delimiter


class TextRow(NamedTuple):
    line: int  # in JSON the number of the entry, and 0 for the keys
    cells: Sequence[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class TextTable:
    """A text, JSON or YAML file. `heads` are the known names of its columns."""

    def __init__(self, path: Path, heads: Collection[str]) -> None:
        if found := format_of(path):
            raise wrong_format(path, found, "a table in text")
        is_document = path.suffix.lower() in documents.SUFFIXES
        self.path = path
        self.raw = list(read_lines(path, _MAX_DOCUMENT_LINE if is_document else MAX_LINE))
        self.lines = ["\n" if _ASIDE.fullmatch(line.strip()) else line for line in self.raw]
        self.document = documents.read_document(path, self.lines, heads)

    def place(self, line: int) -> str:
        return f"{'Entry' if self.document else 'Line'} {line} of {self.path}"

    def records(self) -> list[TextRow]:
        """Return the rows of a JSON or YAML file."""
        rows = [self.document.heads, *self.document.rows] if self.document else []
        return _filled(enumerate(rows))

    def delimited(self, delimiter: str, most: int | None = None) -> list[TextRow]:
        """Return the rows in the first `most` lines, read as CSV."""
        reader = csv.reader(self.lines[:most], delimiter=delimiter, skipinitialspace=True)
        try:
            return _filled((reader.line_num, cells) for cells in reader)
        except csv.Error as error:
            raise InputError(
                f"{self.place(reader.line_num)} is not CSV: {error}. Check its quotes."
            ) from error

    def numbered(self, most: int | None = None) -> Iterator[tuple[int, str]]:
        """Yield the lines that are not blank, with their numbers."""
        return ((n, line.strip()) for n, line in enumerate(self.lines[:most], 1) if line.strip())


def _filled(rows: Iterable[tuple[int, Sequence[str]]]) -> list[TextRow]:
    stripped = (TextRow(line, [cell.strip() for cell in cells]) for line, cells in rows)
    return [row for row in stripped if any(row.cells)]
