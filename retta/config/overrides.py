"""Overrides as users type them, turned into one list of plain overrides per job."""

import itertools
import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import (
    Glob,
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
_SHORT_FORMS = {"adapt": "method.learner.adapt"}
_SWEEP_FUNCTION = re.compile(r"(choice|range|glob|sort|shuffle|tag|str|int|float)\(.*\)")


def parse_axes(
    overrides: Iterable[str], options_of: Callable[[str], list[str]] = lambda group: []
) -> Grid:
    """Return the values of each key. `glob()` chooses among what `options_of` gives its group."""
    axes = Grid()
    for text in overrides:
        require(not text.startswith("~"), f"'{text}' would remove a setting. Write key=null.")
        require("=" in text, f"'{text}' is no setting. Write key=value.")
        try:
            override = _parser().parse_override(_with_names_quoted(text))
            values = _values(override, text, options_of)
        except HydraException as error:
            raise InputError(
                f"Cannot read the setting {text}. Write a list as key=[1,2,3]. Text with "
                "brackets, = or other special characters needs inner quotes, as in \"key='a=b'\"."
            ) from error
        require(values, f"{text} gives no values.")
        key = _SHORT_FORMS.get(override.key_or_group, override.get_key_element())
        if key == "severity":  # Hydra's users quote it, as the option of a group
            values = [value.strip("'\"") for value in values]
        earlier = axes.get(key, values)
        if earlier != values:
            warnings.warn(
                f"{key}={some_of(earlier).replace(', ', ',')} has no effect: {text} comes after "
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
    """Return the value that Hydra reads. Callers share it, so none may change it."""
    return _parser().parse_override(f"key={spelling}").value()


def interval_of(spelling: str) -> tuple[float, float, set[str]] | None:
    """Return the ends and the tags, if the value is an interval."""
    value: Any = value_of(spelling) if "interval(" in spelling else None
    is_interval = isinstance(value, IntervalSweep)
    return (value.start, value.end, value.tags) if is_interval else None


def combinations(axes: Grid) -> list[dict[str, str]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def to_overrides(choices: Choices) -> list[str]:
    return [f"{key}={value}" for key, value in choices.items()]


def spelling_of(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(spelling_of, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{spelling_of(item)}" for key, item in value.items()) + "}"
    if value is None:
        return "null"
    return quoted(value) if isinstance(value, str) else str(value)


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _values(override: Override, text: str, options_of: Callable[[str], list[str]]) -> list[str]:
    if not override.is_sweep_override():
        return [override.get_value_element_as_str()]
    if override.is_interval_sweep():
        return [text.partition("=")[2]]
    sweep: object = override.value()
    if isinstance(sweep, Glob):
        group = override.key_or_group
        options = options_of(group)
        require(options, f"glob() chooses among the options of a group, and {group} is no group.")
        require(sweep.filter(options), f"{text} matches none of {some_of(options, 40)}.")
        return sweep.filter(options)
    if isinstance(sweep, RangeSweep):
        require(sweep.step, f"{text} has a step of 0.")
        beyond = itertools.islice(sweep.range(), MOST_JOBS, None)
        require(next(beyond, None) is None, _too_many(f"{text} has too many values"))
    return list(override.sweep_string_iterator())


def _too_many(cause: str) -> str:
    return f"{cause}: the limit is {MOST_JOBS:,} jobs in one command. Split it into several."


@lru_cache(1)
def _parser() -> OverridesParser:
    return OverridesParser.create()


def _with_names_quoted(text: str) -> str:
    """Quote paths and domains, many of which Hydra's grammar would refuse or reinterpret."""
    key, _, value = text.partition("=")
    if value == "null" or _SWEEP_FUNCTION.fullmatch(value):
        return text
    if key == "domain" and not re.search(r"""['"]|\$\{""", value):  # such as 2019 or Küche
        return "domain=" + re.sub(r"[^][,]+", lambda name: quoted(name[0].strip()), value)
    is_list = key == "model.templates" and value.startswith("[")
    if key not in _PATH_KEYS or is_list or value.startswith(("'", '"')):
        return text
    is_one = key == "output" or value.count("{}") == 1 or Path(value).expanduser().exists()
    return f"{key}={','.join(map(quoted, [value] if is_one else value.split(',')))}"
