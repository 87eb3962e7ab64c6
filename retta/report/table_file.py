"""The YAML file that describes one table of a paper."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from retta.errors import InputError, require, require_choice, require_count, require_range
from retta.report.layout import HIGHER, LOWER
from retta.report.spec import Item, TableSpec, Where
from retta.report.tables import KINDS
from retta.system.lines import read_lines

_SWITCHES = ("deviations", "notes")
_CHOICES = {
    "table": list(KINDS),
    "better": [HIGHER, LOWER],
    "over": ["seeds", "inputs"],
    **{key: ["true", "false"] for key in _SWITCHES},
}
_TEXTS = ("caption", "label", "against", "by", "quoted", "decimals", *_CHOICES)
_LISTS = ("rows", "columns", "sections")
_KEYS = (*_TEXTS, "metric", "where", "components", *_LISTS)
_OF_ITEM = ("name", "where", "cite", "math")


def read_table_file(path: Path) -> TableSpec:
    try:
        # Everything is read as text, so that a row named "No" or "1e3" stays what it is.
        given = yaml.load("".join(read_lines(path)), _Loader) or {}
    except yaml.YAMLError as error:
        raise InputError(
            f"{path} is not valid YAML: {' '.join(str(error).split())}. Indent with spaces, and "
            "put quotes around text that holds a colon."
        ) from None
    try:
        return _spec(path, given)
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"it gives {twice[0]} twice")
        return super().construct_mapping(node, deep)


def _spec(path: Path, given: Any) -> TableSpec:
    require(isinstance(given, dict), f"Write lines of `key: value`, with {', '.join(_KEYS)}.")
    for key, value in given.items():
        require_choice("key", key, _KEYS)
        require(key not in _TEXTS or isinstance(value, str), f"Put quotes around the {key}'s text.")
    fields = {key: value for key, value in given.items() if value not in ("", "null", "~")}
    for key in fields.keys() & _CHOICES:
        require_choice(f"value of {key}", fields[key].lower(), _CHOICES[key])
        fields[key] = fields[key].lower() == "true" if key in _SWITCHES else fields[key].lower()
    if "decimals" in fields:
        text = fields["decimals"]
        fields["decimals"] = int(text) if text.isdecimal() else text
        require_count("decimals", fields["decimals"], 0)
        require_range("decimals", fields["decimals"], 0, 10)
    require(
        re.fullmatch(r"[A-Za-z0-9:_./-]*", fields.get("label", "")),
        "A label may hold only letters, digits and : _ . / -, as tab:main does.",
    )
    fields["metric"] = _texts(fields.get("metric", "accuracy"), "metric")
    fields["caption"] = " ".join(fields.get("caption", "").split())
    fields["where"] = _where(fields.get("where", {}))
    fields["components"] = _components(fields.get("components", {}))
    if "quoted" in fields:
        fields["quoted"] = path.parent / Path(fields["quoted"]).expanduser()
    fields |= {key: list(_items(fields.get(key, []))) for key in _LISTS}
    return TableSpec(**fields, path=path)


def _texts(value: Any, key: str) -> list[str]:
    values = re.split(", *", value) if isinstance(value, str) else value
    are_texts = isinstance(values, list) and all(isinstance(each, str) for each in values)
    require(values and are_texts, f"{key} takes a value or a list of them.")
    return values


def _where(node: Any) -> Where:
    require(isinstance(node, dict), "Write `where: {key: value}`.")
    return {key: _texts(values, f"where.{key}") for key, values in node.items()}


def _components(node: Any) -> dict[str, str]:
    """A list of settings gives each a column under its own name."""
    pairs = node.items() if isinstance(node, dict) else ((k, k) for k in _texts(node, "components"))
    components = dict(pairs)
    require(
        all(isinstance(setting, str) for setting in components.values()),
        "Write `components: {HEAD: SETTING}`, such as {SSM: method.ssm}.",
    )
    return components


def _items(node: Any, group: str = "") -> Iterator[Item]:
    """A name stands for itself, `name: text` renames it, and `name: list` is a group."""
    if isinstance(node, str):
        yield Item(node, group=group)
    elif isinstance(node, list):
        yield from (item for each in node for item in _items(each, group))
    elif "method" in node:
        settings = {key: value for key, value in node.items() if key not in ("method", *_OF_ITEM)}
        options = {key: node[key] for key in _OF_ITEM if key in node}
        require(isinstance(node["method"], str), "A row's `method` is one name.")
        item = _item(node["method"], options, group)
        yield item._replace(where={**item.where, **_where(settings)})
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
    cite = ",".join(_texts(options["cite"], "cite")) if "cite" in options else ""
    require(
        re.fullmatch(r"[A-Za-z0-9:_./+,-]*", cite),
        f"The cite of '{name}' may hold only letters, digits and : _ . / + -, as wang2021 does.",
    )
    math = " ".join(math.strip("$").split())
    bare = re.sub(r"\\.", "", math)
    depths = [bare[:end].count("{") - bare[:end].count("}") for end in range(len(bare) + 1)]
    require(
        min(depths) == depths[-1] == 0 and not set(bare) & set("$%#&\\"),
        f"The math of '{name}' needs matching braces, and a \\ before each of $ % # and &.",
    )
    return Item(name, shown, group, _where(options.get("where", {})), cite, math)
