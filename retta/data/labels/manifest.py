"""Manifests: tables of image paths and labels, as people, spreadsheets and programs save them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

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
_RECORDS, _PATH_FIRST, _ID_FIRST = "records", "path first", "id first"
# In `path label` lists nothing is quoted and both may hold spaces, so the suffix parts them.
_PATH_AND_REST = re.compile(rf'"?(.+(?:{"|".join(map(re.escape, SUFFIXES))}))"?(?:\s+(.+))?', re.I)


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


def read_manifest(path: Path) -> Manifest:
    return parse(read_table(path), path.parent)


def parse(table: TextTable, root: Path, split: str | int | None = None) -> Manifest:
    """Read a table whose paths start from `root`."""
    separator = _RECORDS if table.document else _separator(table, root)
    every = _rows(table, separator)
    require(every, f"{table.path} lists no images. {WRITE_A_MANIFEST}")
    start, header, path_column = _layout(every[:_OPENING], root)
    # Files that were joined end to end repeat their header.
    rows = [row for row in every[start:] if row.cells != header]
    require(rows, f"{table.path} lists no images. Add one path per line.")
    if separator in (_PATH_FIRST, _ID_FIRST):
        header, rows = _with_further_columns(header, rows, path_column)
    width = len(header or rows[0].cells)
    require(
        not {"pixel1", "pixels", "1x1"} & set(header or rows[0].cells),
        f"{table.path} holds the pixels of images, and not their paths. {SAVE_AS_ARRAYS}",
    )
    for row in rows:
        if problem := _problem(row, path_column, width):
            raise InputError(f"{table.place(row.line)} {problem}.")
    classes = table.document.classes if table.document else ()
    return Manifest(
        table.path,
        [row.cell(path_column).replace("\\", "/") for row in rows],
        [_column(header, rows, index, classes) for index in range(width) if index != path_column],
        split,
        table=table,
        lines=[row.line for row in rows],
        has_title=start > 0 and not header,
    )


def _layout(rows: Sequence[TextRow], root: Path) -> tuple[int, Sequence[str], int]:
    """Return the place of the first entry, the header above it if any, and the column of paths."""
    for at, row in enumerate(rows):
        if columns := _image_columns(row, root):
            if (header := _header(rows[:at], row)) is None:
                return at, (), columns[0]
            return rows.index(header) + 1, header.cells, _path_column(header, columns)
    for at, row in enumerate(rows):  # the paths lack their suffix, as Kaggle's do
        if _has_path_head(row):
            return at + 1, row.cells, _path_column(row, range(len(row.cells)))
    return 0, (), 0


def _image_columns(row: TextRow, root: Path) -> list[int]:
    cells = enumerate(row.cells)
    return [i for i, cell in cells if has_image_suffix(cell) or starts_like_an_image(root / cell)]


def _separator(table: TextTable, root: Path) -> str:
    """Return the delimiter that parts a header, or else the rows of images, or else spaces."""
    parted = {delimiter: table.delimited(delimiter, _OPENING) for delimiter in DELIMITERS}
    for delimiter, rows in parted.items():
        if any(len(row.cells) > 1 and _has_path_head(row) for row in rows):
            return delimiter
    for delimiter, rows in parted.items():
        if _are_parted([row for row in rows if _image_columns(row, root)]):
            return delimiter
    paths = (row.cells[0] for row in _rows(table, _PATH_FIRST, _OPENING))
    if (path := next(filter(has_image_suffix, paths), None)) is None:
        return next((d for d, rows in parted.items() if _are_parted(rows)), _PATH_FIRST)
    starts_with_id = is_id(path.split()[0]) and not is_file(root / path.replace("\\", "/"))
    return _ID_FIRST if starts_with_id else _PATH_FIRST


def _are_parted(rows: Sequence[TextRow]) -> bool:
    return 2 * sum(len(row.cells) > 1 for row in rows) >= len(rows) > 0


def _rows(table: TextTable, separator: str, most: int | None = None) -> list[TextRow]:
    if separator == _RECORDS:
        return table.records()
    if separator in DELIMITERS:
        return table.delimited(separator, most)
    split = _path_first if separator == _PATH_FIRST else _id_first
    rows = (TextRow(number, split(line)) for number, line in table.numbered(most))
    return [row for row in rows if row.cells[0][:1] != "#" or has_image_suffix(row.cells[0])]


def _path_first(line: str) -> list[str]:
    """Part a line after its path: at the suffix, the last space after a folder, or the first."""
    if match := _PATH_AND_REST.fullmatch(line):
        cells = [cell for cell in match.groups() if cell]
    elif "/" not in (cells := line.rsplit(maxsplit=1))[0]:
        cells = line.split(maxsplit=1)
    return [cell.strip('"').strip() for cell in cells]


def _id_first(line: str) -> list[str]:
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


def _column(
    header: Sequence[str], rows: Sequence[TextRow], index: int, classes: Sequence[str]
) -> Column:
    head = header[index] if header else None
    if head and all(is_number(each) for each in header if each):  # pandas counts unnamed columns
        head = None
    cells = [row.cell(index) for row in rows]
    key = alphanumeric(head or "")
    if key == "predictionstring":  # Kaggle puts boxes after the class
        cells = [cell.partition(" ")[0] for cell in cells]
    return Column(index + 1, head, cells, classes if key in LABEL_HEADS else ())
