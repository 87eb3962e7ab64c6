"""The file of settings that `retta tune` writes. Users may read and edit it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from retta.config.overrides import Choices, parse_axes, to_overrides
from retta.config.trees import is_under, omit
from retta.errors import InputError, require
from retta.system.files import write_atomically
from retta.system.lines import read_lines

NAMING_A_METHOD = ("method", "base", "method._target_", "method.factory")
MARKS = ("oracle", "held_out")  # these stand among the chosen settings, and say what was seen

_HEAD = "# Settings chosen by `retta tune`. To run them, add the word tuned=FILE to a command.\n"
# These stand at the top of the file, and in an entry only where its own differ.
_SHARED = ("command", "selected_on")


@dataclass(frozen=True)
class Entry:
    """What one search found."""

    fixed: Choices  # the method, and the other overrides that were held fixed
    chosen: Choices
    defaults: Choices = field(default_factory=dict)  # the options that no override chose
    selected_on: Sequence[str] = ()  # the names of the domains
    facts: Mapping[str, Any] = field(default_factory=dict)  # for the reader, such as the score

    @property
    def searched_with(self) -> Choices:
        return {**self.defaults, **self.fixed}

    @property
    def variant(self) -> Choices:
        """The fixed overrides that say which method it is, and which variant of that."""
        return {key: value for key, value in self.fixed.items() if is_of_method(key)}

    def replaces(self, earlier: "Entry") -> bool:
        """Tell whether the other was a search of the same method, model, data and stream."""
        old, new = _telling_apart(earlier.searched_with), _telling_apart(self.searched_with)
        # An earlier entry may list fewer defaults.
        return _telling_apart(self.fixed) <= old <= new


def is_of_method(key: str) -> bool:
    return is_under(key, ("method", "base"))


def write_entries(path: Path, entries: Sequence[Entry]) -> None:
    listed = [
        {
            "with": to_overrides(entry.fixed),
            "defaults": to_overrides(entry.defaults),
            "chosen": to_overrides(entry.chosen),
            **entry.facts,
            "selected_on": list(entry.selected_on),
        }
        for entry in entries
    ]
    shared = {key: listed[-1].get(key) for key in _SHARED}
    methods = [
        omit(item, [key for key in shared if item.get(key) == shared[key]]) for item in listed
    ]
    text = yaml.safe_dump(
        shared | {"methods": methods},
        width=10_000,
        sort_keys=False,
        default_flow_style=None,
        allow_unicode=True,
    )
    write_atomically(path, (_HEAD + text).encode())


def read_entries(path: Path) -> list[Entry]:
    require(
        path.is_file(), f"There is no file {path}. Give tuned= the one that `retta tune` wrote."
    )
    try:
        document = yaml.safe_load("".join(read_lines(path)))
        shared = {key: document[key] for key in _SHARED if key in document}
        entries = [_entry(shared | item) for item in document["methods"]]
    except (yaml.YAMLError, TypeError, KeyError, AttributeError):
        entries = []
    if not entries or any("method" not in entry.fixed for entry in entries):
        raise InputError(
            f"{path} is not as `retta tune` writes it: a list `methods`, each with the lists of "
            "words `with` and `chosen`. Remove it and repeat that command, which writes it again "
            "from the finished cells."
        )
    return entries


def _telling_apart(choices: Choices) -> set[tuple[str, str]]:
    keys = ("method", "base", "model", "data", "scenario", "batch_size", "precision")
    return {
        (key, value) for key, value in omit(choices, ["data.clean"]).items() if is_under(key, keys)
    }


def _entry(item: Mapping[str, Any]) -> Entry:
    return Entry(
        fixed=_choices(item["with"]),
        chosen=_choices(item["chosen"]),
        defaults=_choices(item.get("defaults")),
        selected_on=[str(name) for name in _listed(item.get("selected_on"))],
        facts=omit(item, ("with", "chosen", "defaults", "selected_on")),
    )


def _choices(overrides: Sequence[str] | None) -> Choices:
    grid = parse_axes(_listed(overrides))
    for key, values in grid.items():
        require(len(values) == 1, f"A tuned file gives {key} one value, and this one has several.")
    return {key: values[0] for key, values in grid.items()}


def _listed(given: Sequence[str] | None) -> Sequence[str]:
    return given.split() if isinstance(given, str) else given or ()
