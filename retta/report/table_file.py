"""The YAML file that describes one table of a paper."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from retta.errors import InputError, require, require_choice, require_count, require_range
from retta.report.metric import HIGHER, LOWER
from retta.report.selection import Where
from retta.system.lines import read_lines

KINDS = ("accuracy", "summary", "rounds", "paired")
_TEXTS = ("caption", "label", "table", "against", "quoted", "better", "decimals", "deviations")
_KEYS = (*_TEXTS, "metric", "where", "rows", "columns", "sections")


class Item(NamedTuple):
    """A row, a column or a section that the file lists."""

    name: str
    shown: str | None = None
    group: str = ""


@dataclass(frozen=True)
class TableFile:
    path: Path
    caption: str
    label: str
    kind: str
    metrics: Sequence[str]
    better: str | None
    decimals: int | None
    deviations: bool
    against: str | None
    quoted: Path | None
    where: Where
    rows: Sequence[Item]
    columns: Sequence[Item]
    sections: Sequence[Item]


def read_table_file(path: Path) -> TableFile:
    try:
        # Everything is read as text, so that a row named "No" or "1e3" stays what it is.
        given = yaml.load("".join(read_lines(path)), _Loader) or {}
    except yaml.YAMLError as error:
        raise InputError(
            f"{path} is not valid YAML: {' '.join(str(error).split())}. Indent with spaces, and "
            "put quotes around text that holds a colon."
        ) from None
    try:
        return _checked(path, given)
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"it gives {twice[0]} twice")
        return super().construct_mapping(node, deep)


def _checked(path: Path, given: Any) -> TableFile:
    require(isinstance(given, dict), f"Write lines of `key: value`, with {', '.join(_KEYS)}.")
    for key, value in given.items():
        require_choice("key", key, _KEYS)
        require(key not in _TEXTS or isinstance(value, str), f"Put quotes around the {key}'s text.")
    given = {key: value for key, value in given.items() if value not in ("", "null", "~")}
    require_choice("table", kind := given.get("table", KINDS[0]), KINDS)
    require_choice("value of better", given.get("better", HIGHER), (HIGHER, LOWER))
    deviations = given.get("deviations", "true").lower()
    require_choice("value of deviations", deviations, ("true", "false"))
    if (decimals := given.get("decimals")) is not None:
        require_count(
            "decimals", decimals := int(decimals) if decimals.isdecimal() else decimals, 0
        )
        require_range("decimals", decimals, 0, 10)
    require(
        re.fullmatch(r"[A-Za-z0-9:_./-]*", label := given.get("label", "")),
        "A label may hold only letters, digits and : _ . / -, as tab:main does.",
    )
    require(kind != "paired" or "against" in given, "A paired table needs `against: ROW`.")
    require(kind != "paired" or "quoted" not in given, "Quoted rows cannot be paired. Drop them.")
    metrics = _texts(given.get("metric", "accuracy"), "metric")
    require(
        len(metrics) == 1 or (metrics and "table" not in given),
        "Give one metric, or leave out `table` to get a column for each.",
    )
    require(isinstance(where := given.get("where", {}), dict), "Write `where: {key: value}`.")
    return TableFile(
        path,
        " ".join(given.get("caption", "").split()),
        label,
        kind,
        metrics,
        given.get("better"),
        decimals,
        deviations == "true",
        given.get("against"),
        path.parent / Path(given["quoted"]).expanduser() if "quoted" in given else None,
        {key: _texts(values, f"where.{key}") for key, values in where.items()},
        *(list(_items(given.get(key, []))) for key in ("rows", "columns", "sections")),
    )


def _texts(value: Any, key: str) -> list[str]:
    values = (
        value
        if isinstance(value, list)
        else re.split(", *", value)
        if isinstance(value, str)
        else [value]
    )
    require(all(isinstance(own, str) for own in values), f"{key} takes a value or a list of them.")
    return values


def _items(node: Any, group: str | None = None) -> Iterator[Item]:
    """A name stands for itself, `name: text` renames it, and `name: list` is a group."""
    if isinstance(node, str):
        yield Item(node, None, group or "")
    elif isinstance(node, list):
        yield from (item for own in node for item in _items(own, group))
    else:
        for name, own in node.items():
            if isinstance(own, str):
                yield Item(name, own or None, group or "")
            else:
                require(group is None, f"The group '{name}' lies within another. Move it out.")
                yield from _items(own, name)
