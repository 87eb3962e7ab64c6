"""What a table is asked to show. A built-in table and a table file both give a `TableSpec`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from retta.errors import InputError, require, require_choice
from retta.report.layout import HIGHER, LOWER
from retta.report.places import Place
from retta.system.lines import read_lines

Where = Mapping[str, Sequence[str]]  # the values that each key may have

_SWITCHES = ("deviations", "notes")
_CHOICES = {"better": [HIGHER, LOWER], "over": ["seeds", "inputs"]}
_CHOICES |= {key: ["true", "false"] for key in _SWITCHES}
_TEXTS = ("caption", "label", "table", "against", "by", "quoted", "decimals", *_CHOICES)
_LISTS = ("rows", "columns", "sections")
_KEYS = (*_TEXTS, "metric", "where", "components", *_LISTS)
_OF_ITEM = ("name", "cite", "math")


class Item(NamedTuple):
    """A row, a column or a section that a table file lists."""

    name: str
    shown: str = ""
    group: str = ""
    cite: str = ""
    math: str = ""


@dataclass(frozen=True)
class TableSpec:
    """docs/tables.md describes the fields that are keys of a table file."""

    table: str = "accuracy"
    metric: Sequence[str] = ("accuracy",)
    better: str | None = None
    where: Where = field(default_factory=dict)
    against: str | None = None
    over: str | None = None
    by: str | None = None
    quoted: Path | None = None
    rows: Sequence[Item] = ()
    columns: Sequence[Item] = ()
    sections: Sequence[Item] = ()
    components: Mapping[str, str] = field(default_factory=dict)
    decimals: int | None = None
    deviations: bool = True
    notes: bool = True
    caption: str = ""
    label: str = ""

    path: Path | None = None  # of its file
    asked: Sequence[Place] = ()  # these get a column even if no run of them has finished
    is_for_reading: bool = True  # false for CSV, which may be as wide as it likes


def read_table_file(path: Path) -> TableSpec:
    try:
        # Everything is read as text, so that a row named "No" or "1e3" stays what it is.
        return TableSpec(**_fields(yaml.load("".join(read_lines(path)), _Loader), path), path=path)
    except yaml.YAMLError as error:
        raise InputError(
            f"{path} is not valid YAML: {' '.join(str(error).split())}. Indent with spaces, and "
            "put quotes around text that holds a colon."
        ) from None
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"it gives {twice[0]} twice")
        return super().construct_mapping(node, deep)


def _fields(given: Any, path: Path) -> dict[str, Any]:
    given = given or {}
    require(isinstance(given, dict), f"Write lines of `key: value`, with {', '.join(_KEYS)}.")
    for key, value in given.items():
        require_choice("key", key, _KEYS)
        require(key not in _TEXTS or isinstance(value, str), f"Put quotes around the {key}'s text.")
    fields = {key: value for key, value in given.items() if value not in ("", "null", "~")}
    for key in fields.keys() & _CHOICES:
        require_choice(f"value of {key}", value := fields[key].lower(), _CHOICES[key])
        fields[key] = value == "true" if key in _SWITCHES else value
    if "decimals" in fields:
        is_known = fields["decimals"] in map(str, range(11))
        require(is_known, "decimals must be a whole number from 0 to 10.")
        fields["decimals"] = int(fields["decimals"])
    require(
        re.fullmatch(r"[A-Za-z0-9:_./-]*", fields.get("label", "")),
        "A label may hold only letters, digits and : _ . / -, as tab:main does.",
    )
    if "quoted" in fields:
        fields["quoted"] = path.parent / Path(fields["quoted"]).expanduser()
    for key in ("where", "components"):
        require(isinstance(fields.setdefault(key, {}), dict), f"Write `{key}: {{name: value}}`.")
    fields["where"] = {key: _texts(values, key) for key, values in fields["where"].items()}
    fields["components"] = {k: ",".join(_texts(v, k)) for k, v in fields["components"].items()}
    fields["metric"] = _texts(fields.get("metric", "accuracy"), "metric")
    fields["caption"] = " ".join(fields.get("caption", "").split())
    return fields | {key: list(_items(fields.get(key, []))) for key in _LISTS}


def _texts(value: Any, key: str) -> list[str]:
    values = re.split(", *", value) if isinstance(value, str) else value
    are_texts = isinstance(values, list) and all(isinstance(each, str) for each in values)
    require(values and are_texts, f"{key} takes a value or a list of them.")
    return values


def _items(node: Any, group: str = "") -> Iterator[Item]:
    """Yield what a list names. `name: text` renames it, and `name: list` is a group."""
    if isinstance(node, str):
        yield Item(node, group=group)
    elif isinstance(node, list):
        yield from (item for each in node for item in _items(each, group))
    else:
        for name, value in node.items():
            if isinstance(value, str):
                yield Item(name, value, group)
            elif isinstance(value, dict) and value.keys() & _OF_ITEM:
                yield _item(name, value, group)
            else:
                require(not group, f"The group '{name}' lies within another. Move it out.")
                yield from _items(value, name)


def _item(name: str, options: dict[str, Any], group: str) -> Item:
    for key in options:
        require_choice(f"key of '{name}'", key, _OF_ITEM)
    shown, math = options.get("name", ""), options.get("math", "")
    require(isinstance(shown, str) and isinstance(math, str), f"Put quotes around {name}'s texts.")
    cite = ",".join(_texts(options.get("cite", ""), "cite"))
    require(
        re.fullmatch(r"[A-Za-z0-9:_./+,-]*", cite),
        f"The cite of '{name}' may hold only letters, digits and : _ . / + -, as wang2021 does.",
    )
    bare = re.sub(r"\\.", "", math := " ".join(math.strip("$").split()))
    depths = [bare[:end].count("{") - bare[:end].count("}") for end in range(len(bare) + 1)]
    require(
        min(depths) == depths[-1] == 0 and not set(bare) & set("$%#&\\"),
        f"The math of '{name}' needs matching braces, and a \\ before each of $ % # and &.",
    )
    return Item(name, shown, group, cite, math)
