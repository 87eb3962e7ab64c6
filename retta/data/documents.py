"""JSON, JSON lines and YAML as rows of text, in the shapes that tools give a table."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from retta.data.formats import WRITE_A_MANIFEST
from retta.data.images import has_image_suffix
from retta.data.spelling import SPLITS, alphanumeric, class_order
from retta.errors import InputError, require, some_of

SUFFIXES = (".json", ".yaml", ".yml")
_JSON_LINES = (".jsonl", ".ndjson")
_NOT_SPACE = re.compile(r"\S")
# The keys under which a larger document keeps its table. The last two are pandas' and OpenMMLab's.
_TABLE_KEYS = ("id2label", "label_names", "names", "classes", "data", "data_list")


class Document(NamedTuple):
    heads: Sequence[str]
    rows: Sequence[Sequence[str]]
    classes: Sequence[str] = ()  # what the numbers in its column of labels mean


def read_document(path: Path, lines: Sequence[str], heads: Collection[str]) -> Document | None:
    """Return a document's table, or None for other text. `heads` are known names of columns."""
    text = "".join(lines)
    is_named = path.suffix.lower() in SUFFIXES + _JSON_LINES
    if not (is_named or re.match(r"""\s*(\{\s*["'0-9]|\[\s*["'{[])""", text)):
        return None
    try:
        return _table(path, _parsed(path, text), heads)
    except InputError:
        raise
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())[:300]  # YAML names the line on a later one
        raise InputError(f"Cannot read {path}: {cause}. Mend it, or save it as CSV.") from error


def _parsed(path: Path, text: str) -> Any:
    """Return the file's value, or a list of its values if it has several, as JSON lines do."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(by_key := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{path} has the key '{key}' twice. Remove one.")
        return by_key

    suffix, decoder = path.suffix.lower(), json.JSONDecoder(object_pairs_hook=unique)
    values, end = [], 0
    try:
        while start := _NOT_SPACE.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
    except json.JSONDecodeError:
        if suffix in (".json", *_JSON_LINES):
            raise
        # YAML also covers the lists and dicts that Python prints. This loader builds only text.
        return yaml.load(text, yaml.BaseLoader)
    is_one_record = suffix in _JSON_LINES and values and isinstance(values[0], dict)
    return values[0] if len(values) == 1 and not is_one_record else values


def _table(path: Path, value: Any, heads: Collection[str]) -> Document:
    if isinstance(value, dict):
        return _table_in_mapping(path, value, heads)
    require(isinstance(value, list), f"{path} holds no list. Save it as CSV, with a header.")
    if value and all(isinstance(record, dict) for record in value):
        keys = list(dict.fromkeys(key for record in value for key in record))
        return Document(keys, [[_cell(record.get(key)) for key in keys] for record in value])
    return Document((), list(map(_cells, value)))


def _table_in_mapping(path: Path, value: dict[str, Any], heads: Collection[str]) -> Document:
    tables = {key: item for key, item in value.items() if isinstance(item, list | dict)}
    if tables.keys() >= {"columns", "data"}:  # pandas' "split"
        return Document(_cells(value["columns"]), list(map(_cells, value["data"])))
    require(
        not tables.keys() >= {"images", "annotations"},
        f"{path} is in COCO's format, which keeps images and classes apart. {WRITE_A_MANIFEST}",
    )
    if _is_by_column(value, heads):
        return Document(list(value), list(zip(*map(_cells, value.values()), strict=True)))
    if key := next((key for key in _TABLE_KEYS if key in tables), None):
        about = value.get("metainfo")  # OpenMMLab's
        classes = class_order(about.get("classes")) if isinstance(about, dict) else ()
        return _table(path, value[key], heads)._replace(classes=classes)
    if "test" in tables or (tables and {key.lower() for key in tables} <= SPLITS):
        parts = {key: item for key, item in tables.items() if item and key.lower() in SPLITS}
        return _joined_splits({key: _table(path, item, heads) for key, item in parts.items()})
    if len(tables) == 1:
        return _table(path, tables.popitem()[1], heads)
    require(
        all(isinstance(item, dict) or _is_flat(item) for item in tables.values()),
        f"{path} holds several tables: {some_of(list(tables))}. Keep only the one to read.",
    )
    return _table(path, [row for pair in value.items() for row in _keyed(*pair)], heads)


def _is_by_column(value: dict[str, Any], heads: Collection[str]) -> bool:
    columns = list(value.values())
    rows = [
        list(c) if isinstance(c, dict) else len(c) for c in columns if isinstance(c, list | dict)
    ]
    return (
        any(alphanumeric(key) in heads for key in value)
        and rows == rows[:1] * len(columns) != []
        and all(map(_is_flat, columns))
        and (len(columns) > 1 or isinstance(columns[0], list))
    )


def _joined_splits(parts: dict[str, Document]) -> Document:
    """Make one table of the parts, with a last column that names each row's."""
    heads = list(dict.fromkeys(head for part in parts.values() for head in part.heads))
    width = max((len(row) for part in parts.values() for row in part.rows), default=0)
    rows = []
    for split, part in parts.items():
        for row in part.rows:
            cells = dict(zip(part.heads or range(width), row, strict=False))
            rows.append([*(cells.get(key, "") for key in heads or range(width)), split])
    return Document([*heads, "split"] if heads else (), rows)


def _keyed(key: str, item: Any) -> list[Any]:
    """Return the records that a key and its value stand for."""
    if isinstance(item, dict):
        return [{"": key} | item]
    cells = _cells(item)
    are_images = all(has_image_suffix(cell) or cell.startswith(f"{key}/") for cell in cells)
    if isinstance(item, list) and are_images:  # of one class, as in Food-101
        return [[cell, key] for cell in cells]
    return [[key, *cells]]


def _items(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else [value]


def _is_flat(value: Any) -> bool:
    return not any(isinstance(item, list | dict) for item in _items(value))


def _cells(value: Any) -> list[str]:
    return list(map(_cell, _items(value)))


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        value = value.get("path", "{...}")  # as Hugging Face's datasets export an image
    if isinstance(value, list):
        value = ", ".join(map(str, value)) if _is_flat(value) else "[...]"
    return "" if value is None else str(value).encode(errors="replace").decode().strip()
