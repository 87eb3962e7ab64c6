"""A table with a row for each input: which of its rows are scored, and which column labels them."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from retta.data.spelling import (
    SCORED,
    SPLITS,
    WORDNET_ID,
    alphanumeric,
    canonical,
    choose_split,
    is_number,
    nfc,
    split_in,
    split_key,
    whole_number,
)
from retta.errors import InputError, require, some_of

FOLDERS = "folders"
HIDDEN = {"", "-1"}  # in place of a label that its publisher keeps back
WITHOUT_LABELS = "With data=folder or data=hf, data.labelled=false runs without labels."
# As `alphanumeric` spells them, best first.
LABEL_HEADS = (
    *("label", "labels", "class", "classname", "target", "category", "wnid", "classid", "y"),
    *("labelid", "labelidx", "labelindex", "labelname", "classidx", "classindex", "classlabel"),
    *("categoryid", "categoryname", "gtlabel", "truelabel", "groundtruth", "gt", "targets"),
    *("classes", "synset", "predictionstring", "cls", "finelabel"),
)
_NUMBERING_HEADS = ("id", "imageid", "index", "idx", "no", "nr", "row", "unnamed0")
_TRUE, _FALSE = {"1", "true", "yes"}, {"0", "false", "no", ""}
_AROUND_FLAG = re.compile(r"^is|(image|img|set)$")  # as in is_valid and is_training_image
_MOST_SPLITS = 10


@dataclass(frozen=True)
class Labels:
    """The class of each input, as the data writes it."""

    found: Sequence[str]  # empty where there is none
    where: Path
    are_folders: bool = False
    label_names: Sequence[str] = ()  # each input's class in words, where `found` holds numbers
    stated: Sequence[str] = ()  # all the data's classes, if it gives them an order of its own
    every: Collection[str] = ()  # the classes of its other splits and domains too
    assumptions: Sequence[str] = ()
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # what else it says
    head: str | None = None  # of the column that they are read from

    def noting(self, *assumptions: str) -> "Labels":
        return replace(self, assumptions=[*assumptions, *self.assumptions])


class Column(NamedTuple):
    number: int  # counted from 1
    head: str | None  # None in a table without a header
    cells: Sequence[str]
    classes: Sequence[str] = ()  # what its numbers mean, if the table declares it a class

    @property
    def key(self) -> str:
        return alphanumeric((self.head or "").removeprefix("json."))

    @property
    def words(self) -> list[str]:
        """Return its cells, with each number of a class replaced by the name."""
        names = {str(number): name for number, name in enumerate(self.classes)}
        return [names.get(cell, cell) for cell in self.cells]

    @property
    def title(self) -> str:
        is_named = self.head and not is_number(self.head)
        return f"{self.number} ({self.head if is_named else f'such as {self.cells[0]}':.40})"


@dataclass(frozen=True)
class Entries:
    """The rows of a manifest, or of a table that holds its images itself."""

    where: Path
    names: Sequence[str]  # each row's path
    columns: Sequence[Column]  # those beside the inputs
    split: str | int | None = None  # as the user asked for it; "all" for every row

    @cached_property
    def split_column(self) -> Column | None:
        """Find the column that is headed `split` or the like, or holds such words as `train`."""
        headed = [column for column in self.columns if column.key in ("split", "partition")]
        worded = (c for c in self.columns if c.key not in LABEL_HEADS and _are_splits(c.words))
        if found := next(chain(headed, worded), None):
            return found._replace(cells=found.words)
        flags = (
            _as_splits(column, split) for split in (*SCORED, "train") for column in self.columns
        )
        return next(filter(None, flags), None)

    @cached_property
    def rows(self) -> Sequence[int]:
        """Return the places of the rows that are scored."""
        if self._chosen_split is None or self.split_column is None:
            return range(len(self.names))
        cells, key = self.split_column.cells, split_key(self._chosen_split)
        spellings = {cell for cell in set(cells) if split_key(cell) == key}
        return [row for row, cell in enumerate(cells) if cell in spellings]

    @property
    def paths(self) -> list[str]:
        return self._scored(self.names)

    @property
    def assumptions(self) -> list[str]:
        if self.split is not None or self.split_column is None:
            return []
        counts = [
            f"{n:,} {split or 'blank'}" for split, n in Counter(self.split_column.cells).items()
        ]
        return [
            f"Of the rows of {self.where.name} ({some_of(counts)}), those of the split "
            f"'{self._chosen_split}' are read. data.split chooses another, or all."
        ]

    def labels(self, asked: str | int | None = None) -> Labels:
        """Read the column that is `asked` for by head or number, or that says it holds labels."""
        folders = [PurePosixPath(name).parent.name for name in self.names]
        if asked == FOLDERS:
            labels = Labels(self._scored(folders), self.where, are_folders=True, every=set(folders))
            return replace(labels, columns=self._other_columns(None))
        candidates = self._label_columns() if asked is None else [self._asked(asked)]
        if not candidates:
            labels = Labels([""] * len(self.rows), self.where, columns=self._other_columns(None))
            return labels.noting(
                f"{self.where.name} gives no labels. data.label_column={FOLDERS} takes each "
                "image's folder for its class."
            )
        chosen = _numbering_from_zero(candidates)
        labels = Labels(self._scored(chosen.cells), self.where, stated=chosen.classes)
        if asked is None and not labels.stated:
            others = [*(column.cells for column in candidates if column is not chosen), folders]
            names = (
                cells for cells in map(self._scored, others) if _are_names_for(cells, labels.found)
            )
            labels = replace(labels, label_names=next(names, ()))
        if asked is None and (chosen.head is None or len(candidates) > 1):
            labels = labels.noting(
                f"The labels are taken from column {chosen.title} of {self.where.name}. "
                "data.label_column chooses another."
            )
        columns = self._other_columns(chosen)
        return replace(labels, every=set(chosen.cells) - HIDDEN, columns=columns, head=chosen.head)

    @cached_property
    def _chosen_split(self) -> str | None:
        if self.split == "all" or (self.split is None and self.split_column is None):
            return None
        splits = self.split_column.cells if self.split_column else []
        if self.split is None and (heads := self._headed_as_labels()):  # test labels may be hidden
            pairs = set(zip(splits, heads[0].cells, strict=True))
            labelled = {split for split, label in pairs if label not in HIDDEN}
            splits = [split for split in labelled if split_key(split) in SCORED] or splits
        return choose_split(set(splits), self.split, self.where)

    def _scored(self, cells: Sequence[str]) -> list[str]:
        return [cells[row] for row in self.rows]

    def _other_columns(self, labels: Column | None) -> dict[str, list[str]]:
        others = (column for column in self.columns if column is not labels and column.head != "")
        return {c.head or f"column {c.number}": self._scored(c.words) for c in others}

    def _headed_as_labels(self) -> list[Column]:
        filled = [column for column in self.columns if any(column.cells) or column.classes]
        return [column for head in LABEL_HEADS for column in filled if column.key == head]

    def _label_columns(self) -> list[Column]:
        """Return the columns that may hold the labels, best first."""
        split = self.split_column.number if self.split_column else None
        columns = [c for c in self.columns if c.number != split and any(c.cells)]
        if declared := self._headed_as_labels() or [c for c in columns if c.classes]:
            return declared
        columns = [c for c in columns if c.key not in _NUMBERING_HEADS and c[:2] != (1, "")]
        if not any(column.head for column in columns):
            return self._headless(columns)
        flags = [c for c in columns if set(map(whole_number, set(c.cells))) <= {0, 1}]
        require(
            len(flags) < 2 or flags != columns,
            f"{self.where} has a column of 0 and 1 for each class. Add a column 'label' with "
            "each row's one class, as pandas' frame[classes].idxmax(axis=1) gives it. Or name "
            "the one to predict as data.label_column=HEAD.",
        )
        raise self._unclear("No header says which")

    def _headless(self, columns: list[Column]) -> list[Column]:
        if columns and columns[0].number == 1 and _counts_rows(columns[0].cells):
            columns = columns[1:]
            if not columns:
                raise self._unclear("Column 1 may only count the rows, so it is unclear which")
        ids = [column for column in columns if all(map(WORDNET_ID.fullmatch, column.cells))]
        if len(columns) <= 1 or len(ids) == 1:
            return ids or columns
        for numbers, names in [columns, columns[::-1]] if len(columns) == 2 else []:
            if len(set(numbers.cells)) > 1 and _are_names_for(names.cells, numbers.cells):
                return [numbers, names]
        raise self._unclear("It is unclear which")

    def _asked(self, asked: str | int) -> Column:
        if (number := whole_number(str(asked))) is not None:
            found = [column for column in self.columns if column.number == number]
        else:
            found = [column for column in self.columns if column.head == asked]
            found = found or [c for c in self.columns if c.key == alphanumeric(str(asked))]
        if len(found) != 1:
            raise self._unclear(f"data.label_column={asked} does not say which")
        return found[0]

    def _unclear(self, cause: str) -> InputError:
        titles = some_of([column.title for column in self.columns], 30)
        choose = f"Give its number as data.label_column=N, from: {titles}. If none does"
        return InputError(
            f"{cause} column of {self.where} holds the label. "
            f"{choose if titles else 'It has only paths'}, set data.label_column={FOLDERS} to take "
            f"each image's folder for its class. {WITHOUT_LABELS}"
        )


def _are_splits(cells: Sequence[str]) -> bool:
    """Tell whether most cells are words such as `train`, or all a few names such as `id_test`."""
    counts = Counter(cells)
    if 2 * sum(count for cell, count in counts.items() if cell.lower() in SPLITS) > len(cells):
        return True
    names = counts.keys() - {""}
    return 1 < len(names) <= _MOST_SPLITS and all(
        re.fullmatch(r"[A-Za-z _-]+", name) and split_in(name) for name in names
    )


def _as_splits(column: Column, split: str) -> Column | None:
    """Name each row's split, if the column says by true and false which rows are of this one."""
    if split_key(_AROUND_FLAG.sub("", column.key)) != split:
        return None
    flags = [canonical(cell).lower() for cell in column.cells]
    rest = "test" if split == "train" else "train"
    cells = [split if flag in _TRUE else rest for flag in flags]
    return column._replace(cells=cells) if set(flags) <= _TRUE | _FALSE else None


def _counts_rows(cells: Sequence[str]) -> bool:
    numbers = list(map(whole_number, cells))
    return len(cells) > 1 and any(numbers == [*range(n, n + len(cells))] for n in (0, 1))


def _are_names_for(names: Sequence[str], numbers: Sequence[str]) -> bool:
    """Tell whether each number has one name, and each name one number."""
    pairs = {
        (nfc(name), canonical(number)) for name, number in set(zip(names, numbers, strict=True))
    }
    are_words = all(name and not is_number(name) and is_number(number) for name, number in pairs)
    return are_words and len(pairs) == len(dict(pairs)) == len({number for _, number in pairs})


def _numbering_from_zero(candidates: Sequence[Column]) -> Column:
    """Return the first candidate, unless another numbers its classes, which settles their order."""
    first, *others = candidates
    numberings = (column for column in others if _are_names_for(first.cells, column.cells))
    return next((c for c in numberings if 0 in map(whole_number, set(c.cells))), first)
