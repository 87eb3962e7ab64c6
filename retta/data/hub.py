"""Hub data sets and Parquet, Arrow and WebDataset files, which the datasets package reads."""

import glob
import mmap
import os
import re
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from io import BytesIO
from itertools import accumulate
from pathlib import Path
from typing import Any

from PIL import Image

from retta.data.dataset import Stored
from retta.data.formats import ARROW, PARQUET, SAVE_AS_ARRAYS, WEBDATASET, format_of, wrong_format
from retta.data.images import has_image_suffix, hash_of, read_image, sizes_of
from retta.data.labels.entries import LABEL_HEADS, Column, Entries
from retta.data.listing import FileLists
from retta.data.samples import SAMPLED, evenly_spaced, numbered_names
from retta.data.spelling import choose_split, split_in
from retta.errors import InputError, first_line, require, require_choice, some_of
from retta.system.hashing import digest
from retta.system.optional import import_optional

_BUILDERS = {PARQUET: "parquet", ARROW: "arrow", WEBDATASET: "webdataset"}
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
    prepared = files.shared(["hub", root, subset, split], lambda: _prepare(root, subset, split))
    where, splits = Path(root), prepared["splits"]
    table = _Table(prepared["files"], under or where.parent)
    head = _input_head(table, input_column, where)
    entries = Entries(where, _names(table, head), _columns(table, head, prepared["classes"]), split)
    if len(splits) == 1 and entries.split_column:
        notes = entries.assumptions
    else:  # its files are the split, and no column is
        chosen = choose_split(splits, split, root)
        entries = replace(entries, split="all")
        note = f"Of the splits of {where.name} ({some_of(splits)}), '{chosen}' is read."
        notes = [f"{note} data.split chooses another."] if split is None and splits[1:] else []
    rows, names = entries.rows, entries.paths
    are_images = head not in table.strings or has_image_suffix(table.cell(head, 0) or "")

    def spaced(most: int) -> Iterator[Path | BytesIO]:
        return (table.file(head, rows[i], are_images) for i in evenly_spaced(len(rows), most))

    lengths = table.column(head if head in table.types else f"{head}.bytes", "binary_length")
    listing = digest([names, [lengths[row] for row in rows]])
    contents = digest(list(map(hash_of, spaced(SAMPLED))))
    return Stored(
        names,
        entries.labels(label_column).noting(*notes),
        partial(_image if are_images else _text, table, head, rows),
        lambda labels: (digest([listing, labels.tolist()]), contents),
        cache(lambda most: sizes_of(spaced(most))),
        are_images,
    )


def _prepare(root: str, subset: str | None, asked: str | int | None) -> dict[str, Any]:
    """Have the package store one split as Arrow files. Return them, and what it knows of them."""
    datasets = import_optional("datasets", "data=hf")
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # it would report even local files
    try:
        parts, load = _parts(datasets, root, subset)
        splits = list(map(str, parts))
        split = splits[0] if len(splits) == 1 else choose_split(splits, asked, root)
        part = load(split, parts[split])
    except InputError:
        raise
    except Exception as error:  # the package passes on whatever its readers and the network raise
        raise InputError(
            f"The datasets package cannot read {root}: {first_line(error.__cause__ or error)}. "
            "Give a name on the hub, or whole Parquet, Arrow or WebDataset files. Unpack any "
            "other archive, and read it with data=folder."
        ) from error
    require(len(part), f"{root} has no rows.")
    features = part.features.flatten().items()
    classes = {head: kind.names for head, kind in features if isinstance(kind, datasets.ClassLabel)}
    shards = [file["filename"] for file in part.cache_files]
    return {"files": shards, "splits": splits, "classes": classes}


def _parts(datasets: Any, root: str, subset: str | None) -> tuple[Any, Callable[[str, Any], Any]]:
    """Return the splits by name, and a way to load one. Of packed sets, only that is fetched."""
    from pyarrow.dataset import ParquetFragmentScanOptions

    def load(source: str, kind: str, features: Any, split: str, paths: list[str]) -> Any:
        files = {"train": list(map(glob.escape, paths))}
        options = {"features": features, "verification_mode": "no_checks", "keep_in_memory": False}
        if kind == "parquet":  # or it would hold a whole row group in memory
            scan = ParquetFragmentScanOptions(pre_buffer=False, use_buffered_stream=True)
            options |= {"batch_size": 100, "fragment_scan_options": scan}
        return datasets.load_dataset(source, subset, data_files=files, split="train", **options)

    path = Path(root)
    if (path / "dataset_dict.json").exists() or (path / "state.json").exists():
        saved = datasets.load_from_disk(root, keep_in_memory=False)
        parts = saved if isinstance(saved, dict) else {split_in(path.name): saved}
        return parts, lambda split, part: part
    if path.is_absolute() and not path.is_dir():
        paths = [root] if path.exists() else sorted(glob.glob(root))  # noqa: PTH207
        require(paths, f"There is no {root}. Check data.root.")
        if (found := format_of(Path(paths[0]))) not in _BUILDERS:
            raise wrong_format(path, found, "a Parquet, Arrow or WebDataset file")
        return {split_in(path.name): paths}, partial(load, _BUILDERS[found], _BUILDERS[found], None)
    builder = datasets.load_dataset_builder(root, subset)
    if builder.name in _BUILDERS.values():
        return builder.config.data_files, partial(load, root, builder.name, builder.info.features)
    # The classes of a folder of images are those of all its splits.
    return datasets.load_dataset(root, subset, keep_in_memory=False), lambda split, part: part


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


def _columns(table: _Table, inputs: str, classes: Mapping[str, Sequence[str]]) -> list[Column]:
    """Return the columns of short values beside the `inputs`, as text."""
    columns: list[Column] = []
    for head, kind in table.types.items():
        is_input = inputs in (head, head.rpartition(".")[0]) or kind.endswith("binary")
        if not (is_input or head.startswith("__")) and (
            head in LABEL_HEADS or table.is_short(head)
        ):
            missing = (None, -1) if head in classes else (None,)  # a ClassLabel is hidden as -1
            cells = ["" if value in missing else str(value) for value in table.column(head)]
            columns.append(Column(len(columns) + 2, head, cells, classes.get(head, ())))
    return columns
