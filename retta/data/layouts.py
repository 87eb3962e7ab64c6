"""How a manifest is laid out: what parts its columns, where its paths are, and its header."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from retta.data.images import SUFFIXES, has_image_suffix, starts_like_an_image
from retta.data.spelling import is_id, plain
from retta.data.tables import DELIMITERS, Row, Table
from retta.errors import InputError
from retta.system.files import is_file

# Each in its plain spelling, best first.
PATH_HEADS = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename", "image", "img", "impath"),
    *("paths", "filepaths", "files", "filenames", "fname", "imagename", "imgname", "imagefile"),
    *("imageid", "imgid", "id", "idcode", "name"),
)
LABEL_HEADS = (
    *("label", "labels", "class", "classname", "target", "category", "wnid", "classid", "y"),
    *("labelid", "labelidx", "labelindex", "labelname", "classidx", "classindex", "classlabel"),
    *("categoryid", "categoryname", "gtlabel", "truelabel", "groundtruth", "gt", "targets"),
    *("classes", "synset", "predictionstring"),
)
_OPENING = 60  # the lines that decide the layout
_MOST_COLUMNS = 100
_RECORDS = "records"
_USUAL_SUFFIXES = (".jpg", ".JPEG", ".png", ".jpeg", ".JPG", ".tif", ".bmp")
# In `path label` lists nothing is quoted and both may hold spaces, so the suffix parts them.
_SPACED = re.compile(rf'"?(.+(?:{"|".join(map(re.escape, SUFFIXES))}))"?(?:\s+(.+))?', re.I)


class Layout(NamedTuple):
    separator: str
    path_column: int
    header: int | None  # its line
    start: int  # the first line of data


def find_layout(table: Table, root: Path) -> Layout:
    """The one under which most of the first lines name an image, best of all one that is there."""
    exists = cache(lambda cell: starts_like_an_image(root / cell.replace("\\", "/")))
    lacks_suffix = cache(lambda cell: any(is_file(root / (cell + s)) for s in _USUAL_SUFFIXES))

    def is_named(cell: str) -> bool:
        return has_image_suffix(cell) or exists(cell)

    for is_image in (is_named, lacks_suffix):
        best: tuple[tuple[int, ...], Layout | None] = (), None
        for separator, rows, column in _columns(table):
            images = [row for row in rows if row.cell(column) and is_image(row.cell(column))]
            there = sum(exists(row.cell(column)) for row in images)
            above = [row for row in rows if not images or row.line < images[0].line]
            rank = max((_rank(row.cell(column)) for row in above), default=0)
            wide = sum(len(row.cells) > 1 for row in images)
            score = there, len(images), wide, rank > 0, separator in DELIMITERS, rank
            if (there if separator == "word first" else images or rank) and score > best[0]:
                best = score, _layout(separator, column, above, images)
        if best[1]:
            return best[1]
    raise InputError(
        f"{table.path} has no column of image paths in its first {_OPENING} lines. "
        "Give it the header 'path,label', and an image on each line."
    )


def rows_of(table: Table, separator: str, most: int | None = None) -> list[Row]:
    if separator == _RECORDS:
        return table.records()[:most]
    if separator in DELIMITERS:
        return table.delimited(separator, most)
    split = _BY_SPACES[separator]
    return _with_further_columns([Row(n, split(line)) for n, line in table.numbered(most)])


def _columns(table: Table) -> Iterator[tuple[str, list[Row], int]]:
    for separator in [_RECORDS] if table.document else [*DELIMITERS, *_BY_SPACES]:
        rows = rows_of(table, separator, _OPENING)
        for column in range(min(max((len(row.cells) for row in rows), default=0), _MOST_COLUMNS)):
            yield separator, rows, column


def _rank(head: str) -> int:
    return len(PATH_HEADS) - PATH_HEADS.index(plain(head)) if plain(head) in PATH_HEADS else 0


def _layout(separator: str, column: int, above: Sequence[Row], images: Sequence[Row]) -> Layout:
    def has_known_heads(row: Row) -> bool:
        labels = sum(plain(cell) in LABEL_HEADS for cell in row.cells)
        return bool(_rank(row.cell(column)) or (images and labels and len(row.cells) > 1))

    if known := [row for row in above if has_known_heads(row)]:
        header = known[-1] if images else known[0]
    elif above and any(above[-1].cells[1:]) and len(above[-1].cells) == len(images[0].cells):
        header = above[-1]
    else:
        return Layout(separator, column, None, images[0].line)
    return Layout(separator, column, header.line, header.line + 1)


def _path_first(line: str) -> list[str]:
    match = _SPACED.fullmatch(line)
    cells = filter(None, match.groups()) if match else line.split(maxsplit=1)
    return [cell.strip('"').strip() for cell in cells]


def _word_first(line: str) -> list[str]:
    word, *rest = line.split(maxsplit=1)
    return [word.strip('"'), *(_path_first(*rest) if rest else [])]


_BY_SPACES: dict[str, Callable[[str], list[str]]] = {
    "path first": _path_first,
    "word first": _word_first,
    "word last": lambda line: line.rsplit(maxsplit=1),  # after a path without its suffix
}


def _with_further_columns(rows: list[Row]) -> list[Row]:
    """After a path, `big cat` is one column. `3 0` is two, and so is what has two heads."""
    tails: dict[bool, list[list[str]]] = {True: [], False: []}
    for _, (*front, last) in rows:
        if front and last:
            tails[has_image_suffix(front[-1])].append(last.split())
    widths = set(map(len, tails[True]))
    has_heads = any(
        len(words) in widths and any(plain(word) in LABEL_HEADS for word in words)
        for words in tails[False]
    )
    if (
        len(widths) != 1
        or widths == {1}
        or not (has_heads or all(is_id(w[0]) for w in tails[True]))
    ):
        return rows
    return [Row(n, [*front, *last.split()] if front else [last]) for n, (*front, last) in rows]
