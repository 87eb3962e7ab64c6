"""Tables of image paths and labels, as people, spreadsheets and other programs save them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from retta.data.images import SUFFIXES
from retta.data.layouts import LABEL_HEADS, PATH_HEADS, Layout, find_layout, rows_of
from retta.data.spelling import WORDNET_ID, canonical, is_number, plain, whole_number
from retta.data.tables import Row, Table
from retta.errors import InputError, require, some_of

FOLDERS = "folders"
WITHOUT_LABELS = "With data=folder, data.labelled=false runs without labels."
_NUMBERING_HEADS = ("id", "imageid", "index", "idx", "no", "nr", "row", "unnamed0")
Columns = Mapping[int, Sequence[str]]


class Labels(NamedTuple):
    """The class of each image, as the data writes it."""

    found: Sequence[str]  # empty where there is none
    where: Path
    are_folders: bool
    twins: Sequence[str] = ()  # another name for each, where `found` holds numbers
    assumptions: Sequence[str] = ()


@dataclass(frozen=True)
class Manifest:
    table: Table
    layout: Layout
    header: Sequence[str]
    rows: Sequence[Row]
    paths: Sequence[str]

    @property
    def assumptions(self) -> list[str]:
        """About what is read, whatever the labels are."""
        name, document = self.table.path.name, self.table.document
        if document:
            return [f"Of the parts of {name}, '{document.part}' is read."] * bool(document.part)
        titled = not self.header and any(self.table.numbered(self.layout.start - 1))
        return [f"What precedes line {self.layout.start} of {name} is taken for a title."] * titled

    def labels(self, asked: str | int | None = None) -> Labels:
        """From the column that is `asked` for by head or number, or that says it holds them."""
        path, folders = self.table.path, [PurePosixPath(each).parent.name for each in self.paths]
        if asked is not None:
            return Labels(self._column(self._asked(asked)), path, are_folders=False)
        others = (i for i in range(self._width) if i != self.layout.path_column)
        columns = {i: cells for i in others if any(cells := self._column(i))}
        is_headed = not all(is_number(head) for head in self.header if head)  # pandas counts them
        candidates = self._headed(columns) if is_headed else self._unheaded(columns)
        if not candidates:
            return Labels([""] * len(self.rows), path, are_folders=False)
        chosen = _numbers_from_zero(candidates, columns)
        names = [*(columns[i] for i in candidates if i != chosen), folders]
        twins = next((own for own in names if _are_names_for(own, columns[chosen])), ())
        note = (
            f"The labels are taken from column {self._title(chosen)} of {path.name}. "
            "data.label_column chooses another."
        )
        is_guess = not is_headed or len(candidates) > 1
        return Labels(columns[chosen], path, False, twins, [note] * is_guess)

    def has_other_columns(self) -> bool:
        return any(sum(map(bool, row.cells)) > 1 for row in self.rows)

    @property
    def _width(self) -> int:
        return len(self.header or self.rows[0].cells)

    def _headed(self, columns: Columns) -> list[int]:
        heads = [plain(head) for head in self.header]
        if known := [i for head in LABEL_HEADS for i in columns if heads[i] == head]:
            return known
        if any(heads[i] not in _NUMBERING_HEADS and (i or heads[i]) for i in columns):
            raise self._unclear("No header says which")
        return []

    def _unheaded(self, columns: Columns) -> list[int]:
        candidates = list(columns)
        if 0 in columns and self.header and not self.header[0]:  # the index of pandas
            candidates.remove(0)
        elif 0 in columns and _counts_rows(columns[0]):
            if candidates == [0]:
                raise self._unclear("Column 1 may only count the rows, so it is unclear which")
            candidates.remove(0)
        ids = [i for i in candidates if all(map(WORDNET_ID.fullmatch, columns[i]))]
        if len(candidates) <= 1 or len(ids) == 1:
            return ids or candidates
        for first, second in [candidates, candidates[::-1]] if len(candidates) == 2 else []:
            if len(set(columns[first])) > 1 and _are_names_for(columns[second], columns[first]):
                return [first, second]
        raise self._unclear("It is unclear which")

    def _asked(self, asked: str | int) -> int:
        named = [i for i, head in enumerate(self.header) if head == asked]
        named = named or [
            i for i, head in enumerate(self.header) if plain(head) == plain(f"{asked}")
        ]
        number = whole_number(str(asked))
        found = named if number is None else [number - 1]
        if len(found) != 1 or found[0] not in {*range(self._width)} - {self.layout.path_column}:
            raise self._unclear(f"data.label_column={asked} does not say which")
        return found[0]

    def _unclear(self, cause: str) -> InputError:
        others = [self._title(i) for i in range(self._width) if i != self.layout.path_column]
        choose = (
            f"Give its number as data.label_column=N, from: {some_of(others, 30)}. If none does"
        )
        return InputError(
            f"{cause} column of {self.table.path} holds the label. "
            f"{choose if others else 'It has only paths'}, set data.label_column={FOLDERS} to take "
            f"each image's folder for its class. {WITHOUT_LABELS}"
        )

    def _title(self, column: int) -> str:
        head = self.header[column] if self.header else ""
        is_named = head and not is_number(head)
        return f"{column + 1} ({head if is_named else f'such as {self.rows[0].cell(column)}':.40})"

    def _column(self, column: int) -> list[str]:
        cells = [row.cell(column) for row in self.rows]
        if self.header and plain(self.header[column]) == "predictionstring":
            return [cell.partition(" ")[0] for cell in cells]  # Kaggle puts boxes after the class
        return cells


def read_table(path: Path) -> Table:
    return Table(path, PATH_HEADS + LABEL_HEADS)


def read_manifest(path: Path, root: Path | None = None) -> Manifest:
    table = read_table(path)
    return parse(table, find_layout(table, root or path.parent))


def parse(table: Table, layout: Layout) -> Manifest:
    every = rows_of(table, layout.separator)
    header = next((row.cells for row in every if row.line == layout.header), ())
    # Files that were joined end to end repeat their header.
    rows = [row for row in every if row.line >= layout.start and row.cells != header]
    require(rows, f"{table.path} lists no images. Add one path per line.")
    width = len(header or rows[0].cells)
    for row in rows:
        if any(_swallows_rows(cell) for cell in row.cells):
            problem = "ends a quote that spans several rows. Check the quotes above it"
        elif not row.cell(layout.path_column):
            problem = "has no path. Add it, or remove the line"
        elif any(row.cells[width:]):
            problem = "has more columns than the first row. Quote values that hold the separator"
        else:
            continue
        raise InputError(f"{table.place(row.line)} {problem}.")
    paths = [row.cell(layout.path_column).replace("\\", "/") for row in rows]
    return Manifest(table, layout, header, rows, paths)


def _swallows_rows(cell: str) -> bool:
    """A remark may span lines, but a path on its later ones means that a quote was left open."""
    return "\n" in cell and any(suffix in cell.partition("\n")[2].lower() for suffix in SUFFIXES)


def _counts_rows(cells: Sequence[str]) -> bool:
    numbers = list(map(whole_number, cells))
    return len(cells) > 1 and any(numbers == [*range(n, n + len(cells))] for n in (0, 1))


def _are_names_for(names: Sequence[str], numbers: Sequence[str]) -> bool:
    """Whether each number has one name, and each name one number."""
    pairs = {(name, canonical(number)) for name, number in set(zip(names, numbers, strict=True))}
    return all(
        name and not is_number(name) and is_number(number) for name, number in pairs
    ) and len(pairs) == len(dict(pairs)) == len({number for _, number in pairs})


def _numbers_from_zero(candidates: Sequence[int], columns: Columns) -> int:
    """The first candidate, unless another numbers its classes, which settles their order."""
    first, *others = candidates
    numberings = (i for i in others if _are_names_for(columns[first], columns[i]))
    return next((i for i in numberings if 0 in map(whole_number, set(columns[i]))), first)
