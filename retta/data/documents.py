"""JSON, JSON lines and YAML as rows of text, in the shapes that tools give a table."""

import io
import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from retta.data.images import has_image_suffix
from retta.data.spelling import plain
from retta.errors import InputError, require, some_of

SUFFIXES = (".json", ".yaml", ".yml")
_JSON_LINES = (".jsonl", ".ndjson")
# The keys under which a larger document keeps its table, best first.
_PARTS = (
    *("id2label", "label2id", "class_to_idx", "idx_to_class", "test", "data_list", "data"),
    *("samples", "images", "names", "label_names", "class_names", "classes", "categories"),
    *("labels", "metainfo"),
)


class Document(NamedTuple):
    heads: Sequence[str]
    rows: Sequence[Sequence[str]]
    part: str = ""  # the key that it lay under, if there were other tables beside it


def read_document(path: Path, lines: Sequence[str], heads: Collection[str]) -> Document | None:
    """None for other text. `heads` are the known names of columns, in their plain spelling."""
    text, suffix = "".join(lines).strip(), path.suffix.lower()
    is_named = suffix in SUFFIXES + _JSON_LINES
    if not (is_named or re.match(r"""\{\s*["'0-9]|\[\s*["'{[]""", text)):
        return None
    try:
        return _table(path, _parsed(path, lines), heads)
    except InputError:
        raise
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())[:300]  # YAML names the line on a later one
        raise InputError(f"Cannot read {path}: {cause}. Mend it, or save it as CSV.") from error


def _parsed(path: Path, lines: Sequence[str]) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(by_key := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{path} has the key '{key}' twice. Remove one.")
        return by_key

    decode = json.JSONDecoder(object_pairs_hook=unique).decode
    text, suffix = "".join(lines), path.suffix.lower()
    with suppress(json.JSONDecodeError):
        value = decode(text)
        return [value] if suffix in _JSON_LINES and isinstance(value, dict) else value
    if suffix in _JSON_LINES or re.search(r"[]}]\s*\n\s*[{[]", text):
        # One array, with every line where it was, so that an error names the right one.
        return decode("[" + re.sub(r"(?<=\S)(?=\s*\n\s*\S)", ",", text) + "]")
    # YAML also covers the lists and dicts that Python prints. This loader builds only text.
    return decode(text) if suffix == ".json" else yaml.load(io.StringIO(text), yaml.BaseLoader)


def _table(path: Path, value: Any, heads: Collection[str], part: str = "") -> Document:
    if isinstance(value, dict):
        if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
            return Document(_cells(value["columns"]), list(map(_cells, value["data"])), part)
        if _is_by_column(value, heads):
            columns = (_cells(column) for column in value.values())
            return Document(list(value), list(zip(*columns, strict=True)), part)
        tables = [key for key, item in value.items() if isinstance(item, list | dict)]
        if key := next((key for key in _PARTS if key in tables), len(tables) == 1 and tables[0]):
            return _table(path, value[key], heads, key if len(tables) > 1 else part)
        value = [
            record for key, item in value.items() for record in _keyed(path, key, item, tables)
        ]
    require(isinstance(value, list), f"{path} holds no list. Save it as CSV, with a header.")
    if value and all(isinstance(record, dict) for record in value):
        keys = list(dict.fromkeys(key for record in value for key in record))
        return Document(keys, [[_cell(own.get(key)) for key in keys] for own in value], part)
    return Document((), list(map(_cells, value)), part)


def _is_by_column(value: dict[str, Any], heads: Collection[str]) -> bool:
    columns = list(value.values())
    return (
        any(plain(key) in heads for key in value)
        and all(isinstance(own, list | dict) and len(own) == len(columns[0]) for own in columns)
        and all(list(own) == list(columns[0]) for own in columns if isinstance(own, dict))
        and not any(isinstance(item, list | dict) for own in columns for item in _items(own))
        and (len(columns) > 1 or isinstance(columns[0], list))
    )


def _keyed(path: Path, key: str, item: Any, tables: Sequence[str]) -> list[Any]:
    """The records that a key and its value stand for."""
    if isinstance(item, dict):
        return [{"": key} | item]
    require(
        not any(isinstance(each, list | dict) for each in _items(item)),
        f"{path} holds several tables: {some_of(tables)}. Keep only the one to read.",
    )
    cells = _cells(item)
    if isinstance(item, list) and all(
        has_image_suffix(c) or c.startswith(f"{key}/") for c in cells
    ):
        return [[cell, key] for cell in cells]  # the images of one class
    return [[key, *cells]]


def _items(value: Any) -> list[Any]:
    return (
        [*value.values()]
        if isinstance(value, dict)
        else value
        if isinstance(value, list)
        else [value]
    )


def _cells(value: Any) -> list[str]:
    return list(map(_cell, _items(value)))


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        value = value.get("path", "{...}")  # as Hugging Face's datasets export an image
    if isinstance(value, list):
        value = ", ".join("..." if isinstance(item, list | dict) else str(item) for item in value)
    return "" if value is None else str(value).encode(errors="replace").decode().strip()
