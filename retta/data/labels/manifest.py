"""Manifests: tables of image paths and labels, as people, spreadsheets and programs save them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from retta.data.formats import SAVE_AS_ARRAYS, WRITE_A_MANIFEST
from retta.data.images import SUFFIXES, has_image_suffix, starts_like_an_image
from retta.data.labels.entries import LABEL_HEADS, Column, Entries
from retta.data.spelling import SPLITS, alphanumeric, is_id, is_number
from retta.data.tables import DELIMITERS, TextRow, TextTable
from retta.errors import InputError, require
from retta.system.files import is_file

# As `alphanumeric` spells them, best first.
PATH_HEADS = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename", "image", "img", "impath"),
    *("paths", "filepaths", "files", "filenames", "fname", "imagename", "imgname", "imagefile"),
    *("imageid", "imgid", "id", "idcode", "name"),
)
_OPENING = 60  # the lines that decide the layout
_RECORDS, _PATH_FIRST, _WORD_FIRST = "records", "path first", "word first"
_USUAL_SUFFIXES = (".jpg", ".JPEG", ".png", ".jpeg", ".JPG", ".tif", ".bmp")
# In `path label` lists nothing is quoted and both may hold spaces, so the suffix parts them.
_PATH_AND_REST = re.compile(rf'"?(.+(?:{"|".join(map(re.escape, SUFFIXES))}))"?(?:\s+(.+))?', re.I)


class Layout(NamedTuple):
    separator: str
    path_column: int
    header: int | None  # its line
    start: int  # the first line of data


@dataclass(frozen=True)
class Manifest(Entries):
    table: TextTable = field(kw_only=True)
    lines: Sequence[int] = field(kw_only=True)  # of each row
    has_title: bool = field(kw_only=True)  # with no header to end it

    def place(self, index: int) -> str:
        """Say where the file has the scored row of this index."""
        return self.table.place(self.lines[self.rows[index]])

    @property
    def assumptions(self) -> list[str]:
        title = f"What precedes line {self.lines[0]} of {self.where.name} is taken for a title."
        return [title, *super().assumptions] if self.has_title else super().assumptions


def read_table(path: Path) -> TextTable:
    return TextTable(path, PATH_HEADS + LABEL_HEADS)


def read_manifest(path: Path, split: str | int | None = None) -> Manifest:
    table = read_table(path)
    return parse(table, find_layout(table, path.parent), split)


def find_layout(table: TextTable, root: Path) -> Layout:
    """Find the first row that names an image. Above it are the header, if any, and a title."""

    def is_there(cell: str) -> bool:
        return starts_like_an_image(root / cell.replace("\\", "/"))

    def is_image(cell: str) -> bool:
        return has_image_suffix(cell) or is_there(cell)

    separator = _RECORDS if table.document else _separator(table, is_image, is_there)
    rows = _rows(table, separator, _OPENING)
    require(rows, f"{table.path} lists no images. {WRITE_A_MANIFEST}")
    if first := next((row for row in rows if any(map(is_image, row.cells))), None):
        columns = [column for column, cell in enumerate(first.cells) if is_image(cell)]
    elif header := next(filter(_has_path_head, rows), None):  # Kaggle's paths lack their suffix
        column = _path_column(header, range(len(header.cells)))
        return Layout(separator, column, header.line, header.line + 1)
    else:
        first, columns = _first_without_suffix(table, rows, root), [0]
    if header := _header([row for row in rows if row.line < first.line], first):
        return Layout(separator, _path_column(header, columns), header.line, header.line + 1)
    return Layout(separator, columns[0], None, first.line)


def parse(table: TextTable, layout: Layout, split: str | int | None) -> Manifest:
    every = _rows(table, layout.separator)
    header = next((row.cells for row in every if row.line == layout.header), ())
    # Files that were joined end to end repeat their header.
    rows = [row for row in every if row.line >= layout.start and row.cells != header]
    require(rows, f"{table.path} lists no images. Add one path per line.")
    if layout.separator in (_PATH_FIRST, _WORD_FIRST):
        header, rows = _with_further_columns(header, rows, layout.path_column)
    width = len(header or rows[0].cells)
    for row in rows:
        if problem := _problem(row, layout.path_column, width):
            raise InputError(f"{table.place(row.line)} {problem}.")
    others = (index for index in range(width) if index != layout.path_column)
    return Manifest(
        table.path,
        [row.cell(layout.path_column).replace("\\", "/") for row in rows],
        [_column(header, rows, index) for index in others],
        split,
        table=table,
        lines=[row.line for row in rows],
        has_title=not header and any(table.numbered(layout.start - 1)),
    )


def _separator(
    table: TextTable, is_image: Callable[[str], bool], is_there: Callable[[str], bool]
) -> str:
    """Return the delimiter that parts a header, or else the rows of images, or else spaces."""
    parted = {delimiter: table.delimited(delimiter, _OPENING) for delimiter in DELIMITERS}
    for delimiter, rows in parted.items():
        if any(len(row.cells) > 1 and _has_path_head(row) for row in rows):
            return delimiter
    for delimiter, rows in parted.items():
        if _are_parted([row for row in rows if any(map(is_image, row.cells))]):
            return delimiter
    paths = (row.cells[0] for row in _rows(table, _PATH_FIRST, _OPENING))
    if (path := next(filter(is_image, paths), None)) is None:
        return next(
            (delimiter for delimiter in parted if _are_parted(parted[delimiter])), _PATH_FIRST
        )
    word, *rest = path.split(maxsplit=1)
    is_a_column = rest and not is_there(path) and (is_id(word) or is_there(rest[0]))
    return _WORD_FIRST if is_a_column else _PATH_FIRST


def _are_parted(rows: Sequence[TextRow]) -> bool:
    return 2 * sum(len(row.cells) > 1 for row in rows) >= len(rows) > 0


def _rows(table: TextTable, separator: str, most: int | None = None) -> list[TextRow]:
    if separator == _RECORDS:
        return table.records()[:most]
    if separator in DELIMITERS:
        return table.delimited(separator, most)
    split = _path_first if separator == _PATH_FIRST else _word_first
    rows = (TextRow(number, split(line)) for number, line in table.numbered(most))
    return [row for row in rows if row.cells[0][:1] != "#" or has_image_suffix(row.cells[0])]


def _path_first(line: str) -> list[str]:
    """Part a line after its path: at the suffix, the last space after a folder, or the first."""
    if match := _PATH_AND_REST.fullmatch(line):
        cells = [cell for cell in match.groups() if cell]
    elif "/" not in (cells := line.rsplit(maxsplit=1))[0]:
        cells = line.split(maxsplit=1)
    return [cell.strip('"').strip() for cell in cells]


def _word_first(line: str) -> list[str]:
    word, *rest = line.split(maxsplit=1)
    return [word.strip('"'), *(_path_first(*rest) if rest else [])]


def _with_further_columns(
    header: Sequence[str], rows: list[TextRow], path_column: int
) -> tuple[Sequence[str], list[TextRow]]:
    """Part what follows the paths at its spaces, unless it is one name such as `big cat`."""
    after = path_column + 1
    heads = " ".join(header[after:]).split()
    tails = [row.cell(after).split() for row in rows]
    are_values = all(tail and (is_id(tail[0]) or tail[0] in SPLITS) for tail in tails)
    widths = set(map(len, tails))
    if len(widths) > 1 or not (are_values or widths == {len(heads)}):
        return header, rows
    pairs = zip(rows, tails, strict=True)
    rows = [TextRow(row.line, [*row.cells[:after], *tail]) for row, tail in pairs]
    return [*header[:after], *heads] if widths == {len(heads)} else header, rows


def _has_path_head(row: TextRow) -> bool:
    is_entry = any(map(has_image_suffix, row.cells))
    return not is_entry and any(alphanumeric(cell) in PATH_HEADS for cell in row.cells)


def _header(above: Sequence[TextRow], first: TextRow) -> TextRow | None:
    """Return the last row with a known head, or else the last row if it is as wide as the data."""
    for row in reversed(above):
        has_label_head = any(alphanumeric(cell) in LABEL_HEADS for cell in row.cells)
        if (_has_path_head(row) or has_label_head) and len(row.cells) >= min(2, len(first.cells)):
            return row
    if above and any(above[-1].cells[1:]) and len(above[-1].cells) == len(first.cells):
        return above[-1]
    return None


def _path_column(header: TextRow, columns: Sequence[int]) -> int:
    heads = {alphanumeric(header.cell(column)): column for column in reversed(columns)}
    return next((heads[head] for head in PATH_HEADS if head in heads), columns[0])


def _first_without_suffix(table: TextTable, rows: Sequence[TextRow], root: Path) -> TextRow:
    require(
        len(rows[-1].cells) < 100 and "pixels" not in rows[0].cells,
        f"{table.path} holds the pixels of images, and not their paths. {SAVE_AS_ARRAYS}",
    )
    for row in rows:
        if any(is_file(root / (row.cells[0] + suffix)) for suffix in _USUAL_SUFFIXES):
            return row
    return rows[0]


def _problem(row: TextRow, path_column: int, width: int) -> str | None:
    # A remark may span lines, but a path on its later ones means that a quote was left open.
    later_lines = "".join(cell.partition("\n")[2] for cell in row.cells).lower()
    if later_lines and any(suffix in later_lines for suffix in SUFFIXES):
        return "ends a quote that spans several rows. Check the quotes above it"
    if not row.cell(path_column):
        return "has no path. Add it, or remove the line"
    if any(row.cells[width:]):
        return "has more columns than the first row. Quote values that hold the separator"
    return None


def _column(header: Sequence[str], rows: Sequence[TextRow], index: int) -> Column:
    head = header[index] if header else None
    if head and all(is_number(each) for each in header if each):  # pandas counts unnamed columns
        head = None
    cells = [row.cell(index) for row in rows]
    if alphanumeric(head or "") == "predictionstring":  # Kaggle puts boxes after the class
        cells = [cell.partition(" ")[0] for cell in cells]
    return Column(index + 1, head, cells)
