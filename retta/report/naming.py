"""Settings as flat keys and plain values, as the command line has them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

SETTING = "settings."  # before a command-line key, it names that key's column in the frame


def flat(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves that are set, by their dotted keys. Lists become tuples."""
    leaves: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            leaves |= flat(value, f"{prefix}{key}.")
        elif value is not None:
            leaves[f"{prefix}{key}"] = _hashable(value)
    return leaves


def differing(mappings: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    return [key for key in keys if any(m.get(key) != mappings[0].get(key) for m in mappings)]


def columns_under(prefix: str, frame: pd.DataFrame) -> pd.DataFrame:
    """Return the columns whose names have this prefix, without it."""
    names = [name for name in frame.columns.tolist() if name.startswith(prefix)]
    return frame[names].set_axis([name.removeprefix(prefix) for name in names], axis=1)


def rows_of(frame: pd.DataFrame) -> dict[int, dict[str, Any]]:
    """Return the rows as dicts by their index. It is many times quicker than `to_dict`."""
    names, rows = frame.columns.tolist(), frame.to_numpy(object).tolist()
    return {i: dict(zip(names, row, strict=True)) for i, row in zip(frame.index, rows, strict=True)}


def is_of_method(key: str) -> bool:
    return key.partition(".")[0] in ("method", "base", "lr")


def varying(prefix: str, frame: pd.DataFrame) -> list[str]:
    """Return the names under a prefix whose columns have several values. None counts as one."""
    values = (columns := columns_under(prefix, frame)).to_numpy(object)
    return list(columns.columns[(values != values[:1]).any(axis=0)])


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def sorting_numbers(values: pd.Series) -> np.ndarray:
    """Return each value's place in a sort that takes any mixture: unset, numbers, then text."""
    codes, distinct = pd.factorize(values)
    keys = [(0, v, "") if isinstance(v, int | float) else (1, 0, str(v)) for v in distinct.tolist()]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return np.append(np.argsort(order), -1)[codes]


def plain(value: Any) -> str:
    """Spell a value in one way, so that 1e-3 equals 0.001, and true equals True.

    >>> plain("[0.50, 'a']"), plain((0.5, "a")), plain(None)
    ('[0.5,a]', '[0.5,a]', 'null')
    """
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        value = [item.strip(" '\"") for item in value[1:-1].split(",")]
    if isinstance(value, list | tuple):
        return f"[{','.join(map(plain, value))}]"
    text = str(value)
    if text.lower() in ("true", "false"):
        return text.lower()
    if text == "None":
        return "null"
    try:
        return f"{float(text):.12g}"
    except ValueError:
        return text


def _hashable(value: Any) -> Any:
    if isinstance(value, Mapping):
        value = sorted(value.items())
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value
