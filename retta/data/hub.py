"""Hub data sets and Parquet, Arrow and WebDataset files, which the datasets package reads."""

import mmap
import os
import re
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from io import BytesIO
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from PIL import Image

from retta.data import hub_cache
from retta.data.dataset import Stored
from retta.data.formats import SAVE_AS_ARRAYS, format_of
from retta.data.images import has_image_suffix, hash_of, read_image, sizes_of
from retta.data.labels.entries import FOLDERS, HIDDEN, LABEL_HEADS, Column, Entries
from retta.data.listing import FileLists
from retta.data.samples import SAMPLED, evenly_spaced, numbered_names
from retta.data.spelling import SCORED, choose_split, is_number, split_key
from retta.errors import require, require_choice, some_of
from retta.system.hashing import digest

_CELLS_IN_MEMORY = 16
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_INPUT_HEADS = ("image", "img", "jpg", "png", "text", "sentence", "content", "review")
_LONGEST_CELLS = 200  # bytes on average; longer columns are prose, and are not kept in memory


def place(root: str) -> str:
    """Return a name on the hub as it is, and anything else as an absolute path."""
    path = Path(root).expanduser()
    is_name = _HUB_NAME.fullmatch(root) and not (path.exists() or format_of(path))
    return root if is_name else str(path.absolute())


def read(
    files: FileLists,
    root: str,
    split: str | int | None,
    label_column: str | int | None,
    subset: str | None = None,
    input_column: str | None = None,
    under: Path | None = None,
) -> Stored:
    """Find the inputs of one split. If the table holds paths, they start from `under`."""
    prepare = partial(hub_cache.prepare, root, subset, split)
    prepared = files.shared(["hub", root, subset, split], prepare)
    where, splits = Path(root), prepared["splits"]
    table = _Table(prepared["files"], under or where.parent)
    head = _input_head(table, input_column, where)
    entries = Entries(where, _names(table, head), _columns(table, head, prepared["classes"]), split)
    if len(splits) > 1 or not entries.split_column:  # its files are the split, and no column is
        choose_split(splits, split, root)  # refuses one that the set lacks
        entries = replace(entries, split="all")
    labels = entries.labels(label_column).noting(*entries.assumptions)
    if split is None and len(splits) > 1:
        chosen = prepared["split"]
        others = [each for each in splits if each != chosen and split_key(each) in SCORED]
        if others and label_column != FOLDERS and set(labels.found) <= HIDDEN:
            other = choose_split(others, None, root)
            stored = read(files, root, other, label_column, subset, input_column, under)
            if not set(stored.labels.found) <= HIDDEN:
                note = f"The split '{chosen}' of {where.name} has no labels, so '{other}' is read."
                return replace(stored, labels=stored.labels.noting(note))
        note = f"Of the splits of {where.name} ({some_of(splits)}), '{chosen}' is read."
        labels = labels.noting(f"{note} data.split chooses another.")
    if len(splits) > 1 and labels.head in table.strings and not all(map(is_number, labels.found)):
        find = partial(hub_cache.values_in, root, subset, str(labels.head))
        every = files.shared(["hub classes", root, subset, labels.head], find)
        labels = replace(labels, every={*labels.every, *every} - HIDDEN)
    rows, names = entries.rows, entries.paths
    are_images = head not in table.strings or has_image_suffix(table.cell(head, 0) or "")

    def spaced(most: int) -> Iterator[Path | BytesIO]:
        return (table.file(head, rows[i], are_images) for i in evenly_spaced(len(rows), most))

    lengths = table.column(head if head in table.types else f"{head}.bytes", "binary_length")
    listing = digest([names, [lengths[row] for row in rows]])
    contents = digest(list(map(hash_of, spaced(SAMPLED))))
    return Stored(
        names,
        labels,
        partial(_image if are_images else _text, table, head, rows),
        lambda labels: (digest([listing, labels.tolist()]), contents),
        cache(lambda most: sizes_of(spaced(most))),
        are_images,
    )


@dataclass
class _Table:
    """The package's Arrow files, which are mapped into memory and never held there."""

    files: Sequence[str]
    under: Path  # where relative paths start

    def __post_init__(self) -> None:
        import pyarrow

        self._shards = []
        self._touched: list[mmap.mmap] = []
        for name in self.files:
            with Path(name).open("rb") as file:
                memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            shard = pyarrow.ipc.open_stream(pyarrow.py_buffer(memory)).read_all().flatten()
            memory.madvise(mmap.MADV_DONTNEED)
            self._shards.append((memory, shard))
        self.starts = [0, *accumulate(len(shard) for _, shard in self._shards)]
        self.types = {field.name: str(field.type) for field in shard.schema}
        self.strings = [head for head, kind in self.types.items() if kind.endswith("string")]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Table, (self.files, self.under)

    def column(self, head: str, function: str | None = None) -> list[Any]:
        """Return a column's values, or what a function of pyarrow.compute makes of them."""
        from pyarrow.compute import call_function

        values = []
        for memory, shard in self._shards:
            values += (
                call_function(function, [shard[head]]) if function else shard[head]
            ).to_pylist()
            memory.madvise(mmap.MADV_DONTNEED)
        return values

    def is_short(self, head: str) -> bool:
        return (
            sum(shard[head].nbytes for _, shard in self._shards) <= _LONGEST_CELLS * self.starts[-1]
        )

    def cell(self, head: str, row: int) -> Any:
        index = bisect(self.starts, row) - 1
        memory, shard = self._shards[index]
        if len(self._touched) == _CELLS_IN_MEMORY:  # or the process would grow by all that it reads
            for earlier in set(self._touched):
                earlier.madvise(mmap.MADV_DONTNEED)
            self._touched.clear()
        self._touched.append(memory)
        return shard.column(head)[row - self.starts[index]].as_py() if head in self.types else None

    def file(self, head: str, row: int, is_image: bool = True) -> Path | BytesIO:
        """Return an input's bytes, or the path that stands for them."""
        value = self.cell(head if head in self.types else f"{head}.bytes", row)
        value = value or self.cell(f"{head}.path", row) or b""
        if isinstance(value, str):
            return self.under / value if is_image else BytesIO(value.encode())
        return BytesIO(value)


def _image(table: _Table, head: str, rows: Sequence[int], index: int) -> Image.Image:
    return read_image(table.file(head, rows[index]), True, f"The {head} in row {rows[index]}")


def _text(table: _Table, head: str, rows: Sequence[int], index: int) -> str:
    return table.cell(head, rows[index]) or ""


def _input_head(table: _Table, asked: str | None, where: Path) -> str:
    """Find the column of encoded images, or else of their paths, or else of text."""
    encoded = [
        h.removesuffix(".bytes") for h, kind in table.types.items() if kind.endswith("binary")
    ]
    if asked is not None:
        require_choice("data.input_column", asked, [*encoded, *table.strings])
        return asked
    images = encoded or [h for h in table.strings if has_image_suffix(table.cell(h, 0) or "")]
    heads = [head for head in images or table.strings if head.lower() in _INPUT_HEADS] or images
    require(
        len(heads) == 1,
        f"{where} has no one column of encoded images or of text, among {some_of([*table.types])}. "
        f"Name it as data.input_column=NAME. If the images are numbers: {SAVE_AS_ARRAYS}",
    )
    return heads[0]


def _names(table: _Table, inputs: str) -> list[str]:
    """Return the stored paths, which stay the same if the set moves, or else the rows' numbers."""
    heads = [head for head in ("__key__", f"{inputs}.path") if head in table.types]
    if inputs in table.strings and has_image_suffix(table.cell(inputs, 0) or ""):
        heads.append(inputs)
    paths = table.column(heads[0]) if heads else [""]
    if not all(paths) or len(set(paths)) < len(paths):
        return numbered_names(table.starts[-1])
    start = os.path.commonpath(paths) if len(paths) > 1 and all(p[0] == "/" for p in paths) else ""
    return [path.removeprefix(f"{start}/") for path in paths]


def _columns(
    table: _Table, inputs: str, classes: Mapping[str, Sequence[list[str]]]
) -> list[Column]:
    """Return the columns of short values beside the `inputs`, as text. `classes` are by file."""
    columns: list[Column] = []
    for head, kind in table.types.items():
        is_input = inputs in (head, head.rpartition(".")[0]) or kind.endswith("binary")
        if not (is_input or head.startswith("__")) and (
            head in LABEL_HEADS or table.is_short(head)
        ):
            missing = (None, -1) if head in classes else (None,)  # a ClassLabel is hidden as -1
            cells = ["" if value in missing else str(value) for value in table.column(head)]
            column = Column(len(columns) + 2, head, cells)
            columns.append(_with_classes(column, classes.get(head, [[]]), table))
    return columns


def _with_classes(column: Column, orders: Sequence[list[str]], table: _Table) -> Column:
    """Declare a column's classes, or spell them out if the files number them in different ways."""
    if all(order == orders[0] for order in orders):
        return column._replace(classes=orders[0])
    cells = []
    for order, (start, end) in zip(orders, pairwise(table.starts), strict=True):
        cells += column._replace(cells=column.cells[start:end], classes=order).words
    return column._replace(cells=cells)
