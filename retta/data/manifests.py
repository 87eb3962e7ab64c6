"""Tables of image paths and labels, as people and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from retta.data.images import has_image_suffix, starts_like_an_image
from retta.errors import InputError, first_line, require
from retta.files import is_file

MAX_LINE_CHARACTERS = 100_000
_PREAMBLE_LINES = 50  # titles and blank rows may fill this many lines above the table
_PATH_HEADS = ("path", "filepath", "imagepath", "imgpath", "file", "filename", "image", "img")
_LABEL_HEADS = (
    *("label", "labels", "class", "classname", "target", "category", "wnid", "classid", "y"),
)
_NUMBERING_HEADS = ("id", "imageid", "index", "idx", "no", "nr", "row", "unnamed0")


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


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a file in UTF-8, UTF-16 or, failing those, Windows-1252."""
    try:
        with path.open("rb") as file:
            start = file.peek(4)
            require(
                not start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")),
                f"{path} is a workbook or an archive. Save it as plain CSV or text.",
            )
            encoding = "utf-16" if start.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
            with io.TextIOWrapper(file, encoding, errors="surrogateescape") as text:
                lines = iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), "")
                for number, line in enumerate(lines, 1):
                    require(
                        len(line) <= MAX_LINE_CHARACTERS and "\0" not in line,
                        f"Line {number} of {path} is not text, or is longer than "
                        f"{MAX_LINE_CHARACTERS:,} characters. Save the file as CSV in UTF-8.",
                    )
                    yield _redecoded(line)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}. Check the file.") from error


def read_manifest(path: Path, root: Path | None = None) -> list[Entry]:
    """Paths under `root` and labels, found by their column heads or else by their content."""
    lines = list(read_lines(path))
    return parse(path, lines, find_layout(path, lines, root or path.parent))


def parse(path: Path, lines: list[str], layout: Layout) -> list[Entry]:
    rows = csv.reader(lines[layout.start :], delimiter=layout.delimiter, skipinitialspace=True)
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


def locate(root: Path, entries: list[Entry], manifest: Path) -> dict[str, int]:
    """The size of each listed file, by its path, in the order listed."""
    listing: dict[str, int] = {}
    for line, written, _ in entries:
        spellings = (unicodedata.normalize(form, written) for form in ("NFC", "NFD"))
        found = next((root / name for name in (written, *spellings) if is_file(root / name)), None)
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

    for number, line in enumerate(lines[:_PREAMBLE_LINES]):
        splits = {d: next(csv.reader([line], delimiter=d, skipinitialspace=True)) for d in ",;\t|"}
        for delimiter, row in sorted(splits.items(), key=lambda item: -len(item[1])):
            cells = {i: cell.strip() for i, cell in enumerate(row) if cell.strip()}
            heads = {re.sub(r"[\W_]", "", cell.lower()): i for i, cell in cells.items()}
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
    raise InputError(
        f"{path} has no column of image paths in its first {_PREAMBLE_LINES} lines. "
        "Give it the header 'path,label'."
    )


def _redecoded(line: str) -> str:
    raw = line.encode(errors="surrogateescape")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")
