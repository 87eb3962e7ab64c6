"""Overrides as users type them, turned into one list of plain overrides per job."""

import itertools
import math
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import (
    IntervalSweep,
    Override,
    Quote,
    QuotedString,
    RangeSweep,
)
from hydra.errors import HydraException

from retta.errors import InputError, require, some_of

Grid = dict[str, list[str]]  # the values of each key, as Hydra spells them
Choices = Mapping[str, str]  # one value for each key

MOST_JOBS = 10_000  # in one command; each is planned and checked before the first one starts

_PATH_KEYS = {
    *("output", "model.templates", "model.name", "model.checkpoint"),
    *("data.root", "data.clean", "data.manifest", "data.list", "data.classes"),
    *("data.lists", "data.labels", "scenario.outliers", "model.robustbench_dir"),
    *("ledger", "tuned"),
}


def parse_axes(words: Iterable[str]) -> Grid:
    axes, parser = Grid(), _parser()
    for word in words:
        require(not word.startswith("~"), f"'{word}' would remove a setting. Write key=null.")
        require("=" in word, f"'{word}' is no setting. Write key=value.")
        try:
            override = parser.parse_override(_with_domains_quoted(_with_path_quoted(word)))
            values = _values(override, word)
        except HydraException as error:
            raise InputError(
                f"Cannot read the setting {word}. Write a list as key=[1,2,3]. Text with "
                "brackets, = or other special characters needs inner quotes, as in \"key='a=b'\"."
            ) from error
        require(values, f"{word} gives no values.")
        key = override.get_key_element()
        if (earlier := axes.get(key, values)) != values:
            warnings.warn(
                f"{key}={some_of(earlier).replace(', ', ',')} has no effect: {word} comes after "
                "it. To run several values, join them with commas.",
                stacklevel=2,
            )
        axes[key] = values
    return axes


def require_few_jobs(rows: Sequence[Grid]) -> None:
    count = sum(math.prod(map(len, row.values())) for row in rows)
    require(count <= MOST_JOBS, _too_many(f"These settings make {count:,} combinations"))


@lru_cache(4096)
def value_of(spelling: str) -> Any:
    """Shared between its callers, so none may change it."""
    return _parser().parse_override(f"key={spelling}").value()


def interval_of(spelling: str) -> tuple[float, float, set[str]] | None:
    """The ends and the tags, if the value is an interval. Whole ends ask for whole numbers."""
    own: Any = value_of(spelling) if "interval(" in spelling else None
    is_interval = isinstance(own, IntervalSweep)
    return (own.start, own.end, own.tags) if is_interval else None


def combinations(axes: Grid) -> list[dict[str, str]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def to_overrides(choices: Choices) -> list[str]:
    """Hydra takes only strings as the options of a group, so a severity gets quotes."""
    return [
        f"{key}={quoted(value) if key.lstrip('+') == 'severity' and value.isdecimal() else value}"
        for key, value in choices.items()
    ]


def spelling_of(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(spelling_of, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{spelling_of(own)}" for key, own in value.items()) + "}"
    return quoted(value) if isinstance(value, str) else "null" if value is None else str(value)


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _values(override: Override, word: str) -> list[str]:
    if not override.is_sweep_override():
        return [override.get_value_element_as_str()]
    if override.is_interval_sweep():
        return [word.partition("=")[2]]
    if isinstance(sweep := override.value(), RangeSweep):
        require(sweep.step, f"{word} has a step of 0.")
        beyond = itertools.islice(sweep.range(), MOST_JOBS, None)
        require(next(beyond, None) is None, _too_many(f"{word} has too many values"))
    return list(override.sweep_string_iterator())


def _too_many(cause: str) -> str:
    return f"{cause}: the limit is {MOST_JOBS:,} jobs in one command. Split it into several."


@lru_cache(1)
def _parser() -> OverridesParser:
    return OverridesParser.create()


def _with_path_quoted(word: str) -> str:
    """Hydra's grammar would refuse or reinterpret many ordinary paths."""
    key, _, value = word.partition("=")
    if key not in _PATH_KEYS or value == "null" or value.startswith(("'", '"')):
        return word
    if key == "model.templates" and value.startswith("["):
        return word
    is_one = key == "output" or value.count("{}") == 1 or Path(value).expanduser().exists()
    return f"{key}={','.join(map(quoted, [value] if is_one else value.split(',')))}"


def _with_domains_quoted(word: str) -> str:
    """A domain's name stays as typed, be it 2019, null or Küche."""
    key, _, value = word.partition("=")
    if key != "domain" or value == "null" or re.search(r"""['"]|\$\{""", value):
        return word
    return "domain=" + re.sub(r"[^][,]+", lambda name: quoted(name[0].strip()), value)
