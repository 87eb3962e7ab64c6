"""Overrides as users type them, turned into one list of plain overrides per job."""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from retta.errors import InputError, require

Axes = dict[str, list[str]]  # the values of each key, as Hydra spells them

_PATH_KEYS = {
    *("output", "model.name", "model.checkpoint"),
    *("data.root", "data.clean", "data.manifest", "data.list", "data.classes"),
}


def parse_axes(words: Iterable[str]) -> Axes:
    axes, parser = Axes(), OverridesParser.create()
    for word in words:
        require(not word.startswith("~"), f"'{word}' would remove a setting. Write key=null.")
        require("=" in word, f"'{word}' is no setting. Write key=value.")
        try:
            override = parser.parse_override(_with_path_quoted(word))
            if override.is_sweep_override():
                values = list(override.sweep_string_iterator())
            else:
                values = [override.get_value_element_as_str()]
        except HydraException as error:
            raise InputError(
                f"Cannot read the setting {word}. A value with brackets, = or other special "
                "characters needs inner quotes, as in \"key='a=b'\"."
            ) from error
        require(values, f"{word} gives no values.")
        axes[override.get_key_element()] = values
    return axes


def combinations(axes: Axes) -> list[dict[str, str]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def spelled(choices: Mapping[str, str]) -> list[str]:
    """Hydra takes only strings as the options of a group, so a severity gets quotes."""
    return [
        f"{key}={quoted(value) if key == 'severity' and value.isdecimal() else value}"
        for key, value in choices.items()
    ]


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _with_path_quoted(word: str) -> str:
    """Hydra's grammar would refuse or reinterpret many ordinary paths."""
    key, _, value = word.partition("=")
    if key not in _PATH_KEYS or value == "null" or value.startswith(("'", '"')):
        return word
    is_one = key == "output" or Path(value).expanduser().exists()
    return f"{key}={','.join(map(quoted, [value] if is_one else value.split(',')))}"
