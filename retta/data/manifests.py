"""Tables of image paths and labels, as people and spreadsheets save them."""

import csv
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from retta.data.images import SUFFIXES, has_image_suffix, starts_like_an_image
from retta.data.lines import read_lines
from retta.errors import InputError, require
from retta.files import is_file

_PREAMBLE_LINES = 50  # titles and blank rows may fill this many lines above the table
_PATH_HEADS = ("path", "filepath", "imagepath", "imgpath", "file", "filename", "image", "img")
_LABEL_HEADS = (
    *("label", "labels", "class", "classname", "target", "category", "wnid", "classid", "y"),
)
_NUMBERING_HEADS = ("id", "imageid", "index", "idx", "no", "nr", "row", "unnamed0")
# In `path label` lists nothing is quoted and both may hold spaces, so the suffix parts them.
_SPACED = re.compile(rf'"?(.+(?:{"|".join(map(re.escape, SUFFIXES))}))"?\s+(.+)', re.IGNORECASE)


class Entry(NamedTuple):
    line: int
    path: str
    label: str  # empty if there is none


class Layout(NamedTuple):
    start: int  # the first line of data
    delimiter: str
    width: int
    path_column: int
    label_column: int  # -1 if there is none


def read_manifest(path: Path, root: Path | None = None) -> list[Entry]:
    """Paths under `root` and labels, found by their column heads or else by their content."""
    lines = list(read_lines(path))
    return parse(path, lines, find_layout(path, lines, root or path.parent))


def parse(path: Path, lines: list[str], layout: Layout) -> list[Entry]:
    if torn := next((number for number, line in enumerate(lines, 1) if "\0" in line), None):
        raise InputError(f"Line {torn} of {path} is not text. Save the file as CSV in UTF-8.")
    lines = lines[layout.start :]
    if layout.delimiter == " ":
        return [_spaced(n, line) for n, line in enumerate(lines, layout.start + 1) if line.strip()]
    rows = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True)
    entries = []
    try:
        for row in rows:
            cells, line = dict(enumerate(map(str.strip, row))), layout.start + rows.line_num
            if any(cells.values()):
                name = cells.get(layout.path_column, "").replace("\\", "/")
                require(name, f"Line {line} of {path} has no path. Add it, or remove the line.")
                require(
                    not any(row[layout.width :]),
                    f"Line {line} of {path} has more columns than the first row. "
                    f"Put quotes around values that contain '{layout.delimiter}'.",
                )
                entries.append(Entry(line, name, cells.get(layout.label_column, "")))
    except csv.Error as error:
        raise InputError(
            f"Line {layout.start + rows.line_num} of {path} is not CSV: {error}. Check its quotes."
        ) from error
    require(entries, f"{path} lists no images. Add one path per line.")
    return entries


def locate(root: Path, entries: list[Entry], manifest: Path, moved: bool = False) -> dict[str, int]:
    """The size of each listed file, by its path, in the order listed.

    If `moved`, the paths may begin with wherever the list's author kept `root`.
    """
    listing: dict[str, int] = {}
    for line, written, _ in entries:
        paths = [*_within(root.name, written), written] if moved else [written]
        found = next(filter(is_file, (root / s for path in paths for s in _spellings(path))), None)
        if found is None:
            raise InputError(
                f"Line {line} of {manifest} lists '{written[:200]}', which is not in {root}. "
                "Correct the path, or remove the line."
            )
        name = (found.relative_to(root) if found.is_relative_to(root) else found).as_posix()
        require(name not in listing, f"Line {line} of {manifest} repeats '{name}'. Remove it.")
        listing[name] = found.stat().st_size
    return listing


def find_layout(path: Path, lines: list[str], root: Path) -> Layout:
    def names_an_image(cell: str) -> bool:
        return has_image_suffix(cell) or starts_like_an_image(root / cell.replace("\\", "/"))

    opening = lines[:_PREAMBLE_LINES]
    for number, line in enumerate(opening):
        splits = {d: next(csv.reader([line], delimiter=d, skipinitialspace=True)) for d in ",;\t|"}
        for delimiter, row in sorted(splits.items(), key=lambda item: -len(item[1])):
            cells = {i: cell.strip() for i, cell in enumerate(row) if cell.strip()}
            heads = {plain(cell): i for i, cell in cells.items()}
            paths = [heads[head] for head in _PATH_HEADS if head in heads]
            labels = [heads[head] for head in _LABEL_HEADS if head in heads]
            start = number + 1
            if not paths:
                paths = [i for i, cell in cells.items() if names_an_image(cell)]
                labels, start = [], number
            if paths:
                numbering = [heads[head] for head in _NUMBERING_HEADS if head in heads]
                taken = [paths[0], *numbering] if start > number else paths[:1]
                others = labels[:1] or [i for i in cells if i not in taken]
                require(
                    len(others) <= 1,
                    f"It is unclear which column of {path} holds the label. Head it 'label', "
                    "and the column of paths 'path'.",
                )
                return Layout(start, delimiter, len(row), paths[0], (others or [-1])[0])
        spaced = [bool(_spaced(0, later).label) for later in opening[number:] if later.strip()]
        if _spaced(0, line).label and 2 * sum(spaced) >= len(spaced):  # else it is a title
            return Layout(number, " ", 2, 0, 1)
    raise InputError(
        f"{path} has no column of image paths in its first {_PREAMBLE_LINES} lines. "
        "Give it the header 'path,label'."
    )


def plain(name: str) -> str:
    """Without case, spaces or punctuation: "Real World" and real_world are one name."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).lower())


def _spaced(number: int, line: str) -> Entry:
    match = _SPACED.fullmatch(line.strip())
    name, label = match.groups() if match else (line.strip(), "")
    return Entry(number, name.replace("\\", "/"), label.strip('"'))


def _within(folder: str, path: str) -> Iterator[str]:
    """What follows each mention of `folder` in `path`."""
    parts, name = path.split("/"), plain(folder)
    return ("/".join(parts[n:]) for n in range(1, len(parts)) if plain(parts[n - 1]) == name)


def _spellings(path: str) -> tuple[str, ...]:
    return path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)
