"""Having the datasets package find a set's splits, and copy one into its cache as Arrow files."""

import glob
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby
from operator import and_
from pathlib import Path
from typing import Any

from retta.data.formats import ARROW, PARQUET, WEBDATASET, format_of, wrong_format
from retta.data.images import SUFFIXES, has_image_suffix
from retta.data.spelling import choose_split, class_order, split_in, splits_named
from retta.errors import InputError, first_line, require
from retta.system.lines import read_lines
from retta.system.optional import import_optional

_BUILDERS = {PARQUET: "parquet", ARROW: "arrow", WEBDATASET: "webdataset"}
_ROWS_AT_ONCE = 100


def prepare(root: str, subset: str | None, asked: str | int | None) -> dict[str, Any]:
    """Store one split. Return its Arrow files, and for each ClassLabel the classes of each file."""
    with _package(root) as datasets:
        splits = _splits(datasets, root, subset)
        split = choose_split(splits, None if len(splits) == 1 else asked, root)
        source = splits[split]
        parts = source.parts() if isinstance(source, _Packed) else [source]
    require(any(map(len, parts)), f"{root} has no rows.")
    files: list[str] = []
    classes: dict[str, list[list[str]]] = defaultdict(list)
    for part in parts:
        files += [file["filename"] for file in part.cache_files]
        for head, names in _classes(datasets, part.features).items():
            classes[head] += [names] * len(part.cache_files)
    if (listed := Path(root, "classnames.txt")).is_file() and "cls" in parts[0].features:
        names = class_order([line.strip() for line in read_lines(listed) if line.strip()])
        classes["cls"] = [names] * len(files)
    require(
        all(len(orders) == len(files) for orders in classes.values()),
        f"Only some files of {root} name their classes. Save all with the same ClassLabel.",
    )
    return {"files": files, "splits": list(splits), "split": split, "classes": classes}


def values_in(root: str, subset: str | None, head: str) -> list[str]:
    """Return the values that a column of text has in all splits."""
    values: set[str] = set()
    with _package(root) as datasets:
        for split in _splits(datasets, root, subset).values():
            if isinstance(split, _Packed):
                values.update(split.column(head))
            elif head in split.features:
                values.update(split.unique(head))
    return sorted(filter(None, values))


@contextmanager
def _package(root: str) -> Iterator[Any]:
    datasets = import_optional("datasets", "data=hf")
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # it would report even local files
    try:
        yield datasets
    except InputError:
        raise
    except Exception as error:  # the package passes on whatever its readers and the network raise
        raise InputError(
            f"The datasets package cannot read {root}: {first_line(error.__cause__ or error)}. "
            "Give a name on the hub, or whole Parquet, Arrow or WebDataset files. Unpack any "
            "other archive, and read it with data=folder."
        ) from error


@dataclass(frozen=True)
class _Packed:
    """Parquet, Arrow or WebDataset files, which are fetched only when they are loaded."""

    datasets: Any
    source: str  # the set, or the name of a builder
    subset: str | None
    kind: str
    paths: Sequence[str] = ()
    features: Any = None  # if the set's card states them

    def parts(self) -> list[Any]:
        """Load the files. The package would read them all by the classes of the first."""
        if self.kind == "webdataset":
            return [self._shards()]
        if self.features or len(self.paths) == 1 or not self._classes_of(self.paths[0]):
            return [self._load()]
        alike = groupby(self.paths, self._classes_of)
        return [replace(self, paths=list(paths))._load() for _, paths in alike]

    def column(self, head: str) -> Iterator[str]:
        """Stream one column. In a WebDataset that would take a pass over all images."""
        if self.kind != "webdataset":
            options = {"columns": [head]} if self.kind == "parquet" else {}
            stream = replace(self, features=None)._load(streaming=True, **options)
            for batch in stream.select_columns(head).with_format("arrow").iter(1000):
                yield from batch[head].to_pylist()

    def _load(self, **options: Any) -> Any:
        from pyarrow.dataset import ParquetFragmentScanOptions

        options |= {"features": self.features, "verification_mode": "no_checks"}
        if self.kind == "parquet":  # or it would hold a whole row group in memory
            scan = ParquetFragmentScanOptions(pre_buffer=False, use_buffered_stream=True)
            options |= {"batch_size": _ROWS_AT_ONCE, "fragment_scan_options": scan}
        files = {"train": list(map(glob.escape, self.paths))}
        return self.datasets.load_dataset(
            self.source,
            self.subset,
            data_files=files,
            split="train",
            keep_in_memory=False,
            **options,
        )

    def _classes_of(self, path: str) -> dict[str, list[str]]:
        return _classes(self.datasets, replace(self, paths=[path])._load(streaming=True).features)

    def _shards(self) -> Any:
        """Load a WebDataset. The package keeps only the suffixes that its first rows share."""
        datasets = self.datasets
        features = {"__key__": datasets.Value("string"), "cls": datasets.Value("int64")}
        with suppress(ValueError):  # those rows differ
            part = self._load()
            images = [head for head in part.features if has_image_suffix(f".{head}")]
            if not any(part.data[head].null_count for head in images):
                return part
            features = part.features
        heads = [head for suffix in SUFFIXES for head in (suffix[1:], suffix[1:].upper())]
        wide = datasets.Features({**features, **dict.fromkeys(heads, datasets.Image())})
        part = replace(self, features=wide)._load().with_format("arrow")
        options = {"batch_size": _ROWS_AT_ONCE, "writer_batch_size": _ROWS_AT_ONCE}
        part = part.map(_joined, batched=True, fn_kwargs={"heads": heads}, **options)
        require(
            not any(part.data[head].null_count for head in {"image", "cls"} & {*part.features}),
            f"Not every entry of {self.paths[0]} has an image and a .cls file. If the archive is "
            "no WebDataset, unpack it and read it with data=folder.",
        )
        return part


def _joined(table: Any, heads: list[str]) -> Any:
    from pyarrow.compute import coalesce

    return table.drop_columns(heads).append_column("image", coalesce(*table.select(heads).columns))


def _classes(datasets: Any, features: Any) -> dict[str, list[str]]:
    kinds = features.flatten().items()
    return {head: kind.names for head, kind in kinds if isinstance(kind, datasets.ClassLabel)}


def _splits(datasets: Any, root: str, subset: str | None) -> Mapping[str, Any]:
    """Return each split, as packed files or as a Dataset of the package's."""
    path = Path(root)
    if (path / "dataset_dict.json").exists() or (path / "state.json").exists():
        saved = datasets.load_from_disk(root, keep_in_memory=False)
        return saved if isinstance(saved, dict) else {split_in(path.name): saved}
    # The package may take CLIP-benchmark's folders for text, by the .txt files beside the shards.
    shards = sorted(map(str, path.glob("**/*.tar"))) if _is_clip_benchmarks(path) else []
    if shards or (path.is_absolute() and not path.is_dir()):
        paths = shards or _matching(root)
        if (found := format_of(Path(paths[0]))) not in _BUILDERS:
            raise wrong_format(path, found, "a Parquet, Arrow or WebDataset file")
        packed = _Packed(datasets, _BUILDERS[found], None, _BUILDERS[found])
        files = _by_split(paths, split_in(path.name))
    else:
        builder = datasets.load_dataset_builder(root, subset)
        if (
            builder.name not in _BUILDERS.values()
        ):  # a folder of images has the classes of all splits
            return datasets.load_dataset(root, subset, keep_in_memory=False)
        packed = _Packed(datasets, root, subset, builder.name, features=builder.info.features)
        files = {str(split): paths for split, paths in builder.config.data_files.items()}
        if list(files) == ["train"]:  # its name for all files, where it sees no splits
            files = _by_split(files["train"], "train")
    return {split: replace(packed, paths=paths) for split, paths in files.items()}


def _is_clip_benchmarks(folder: Path) -> bool:
    return any(folder.glob("nshards.txt")) or any(folder.glob("*/nshards.txt"))


def _matching(pattern: str) -> list[str]:
    """Return the files that a path stands for, with wildcards or WebDataset's {000..123}."""
    if Path(pattern).exists():
        return [pattern]
    if match := re.fullmatch(r"(.*)\{(\d+)\.\.(\d+)\}(.*)", pattern):
        start, first, last, end = match.groups()
        numbers = range(int(first), int(last) + 1)
        paths = [path for n in numbers for path in _matching(f"{start}{n:0{len(first)}d}{end}")]
    else:
        paths = sorted(glob.glob(pattern))  # noqa: PTH207
    require(paths, f"There is no {pattern}. Check data.root.")
    return paths


def _by_split(paths: Sequence[str], whole: str) -> dict[str, list[str]]:
    """Group files by the split that tells their paths apart. If none does, they are the `whole`."""
    named = {path: re.findall("/split=([^/]+)/", path) or splits_named(path) for path in paths}
    shared = reduce(and_, map(Counter, named.values()))  # such as the test of /home/me/test/
    groups = defaultdict(list)
    for path, splits in named.items():
        groups[next(iter(Counter(splits) - shared), "other")].append(path)
    return groups if len(groups) > 1 else {whole: list(paths)}
