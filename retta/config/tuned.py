"""The file that `retta tune` writes, and how `tuned=FILE` gives its settings to a sweep's jobs."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import yaml

from retta.config.overrides import Choices, parse_axes, to_overrides
from retta.config.trees import is_under, omit
from retta.errors import InputError, require, some_of
from retta.system.files import write_atomically
from retta.system.lines import read_lines

_IDENTITY = ("method", "base", "method._target_")
_WITHOUT_SETTINGS = ("source", "norm")
_HEAD = "# Settings chosen by `retta tune`. To run them, add the word tuned=FILE to a command.\n"


class Entry(NamedTuple):
    searched_with: Choices  # the method, and the other words that were held fixed
    chosen: Choices
    defaults: Choices = MappingProxyType({})  # the model and so on, where no word chose them


def write_tuned(path: Path, about: Mapping[str, Any], entries: Iterable[tuple[Entry, Any]]) -> None:
    """Each entry comes with facts for the reader."""
    listed = [
        {
            "with": to_overrides(entry.searched_with),
            "defaults": to_overrides(entry.defaults),
            "chosen": to_overrides(entry.chosen),
            **facts,
        }
        for entry, facts in entries
    ]
    options: Any = {"sort_keys": False, "default_flow_style": None, "allow_unicode": True}
    text = yaml.safe_dump({**about, "methods": listed}, width=10_000, **options)
    write_atomically(path, (_HEAD + text).encode())


def read_tuned(path: Path) -> list[Entry]:
    require(
        path.is_file(), f"There is no file {path}. Give tuned= the one that `retta tune` wrote."
    )
    try:
        listed = yaml.safe_load("".join(read_lines(path)))["methods"]
        entries = [
            Entry(*map(_choices, (own["with"], own["chosen"], own.get("defaults"))))
            for own in listed
        ]
    except (yaml.YAMLError, TypeError, KeyError, AttributeError):
        entries = []
    require(
        entries and all("method" in entry.searched_with for entry in entries),
        f"{path} is not as `retta tune` writes it: a list `methods`, each with the lists of words "
        "`with` and `chosen`. Repeat that command, which writes it again from the finished cells.",
    )
    return entries


def entries_for(choices: Choices, entries: Sequence[Entry], file: str) -> list[Entry]:
    """One for each job that these choices stand for: without a method, that is every method's."""
    by_method = defaultdict(list)
    for entry in entries:
        own = entry.searched_with
        if "method" not in choices:
            by_method[repr([own[key] for key in own if _is_methods(key)] + [*own])].append(entry)
        elif _is_same_method(choices, entry):
            by_method[""].append(entry)
    if not by_method and choices["method"] not in _WITHOUT_SETTINGS:
        there = dict.fromkeys(_named(entry.searched_with) for entry in entries)
        warnings.warn(
            f"{_named(choices)} keeps its default settings: {file} has only {some_of([*there])}.",
            stacklevel=2,
        )
    found = [entry for own in by_method.values() for entry in _nearest(choices, own, file)]
    return found or [Entry({}, {})]


def completed(choices: Choices, entry: Entry) -> Choices:
    """The job's own words win. Another model, data set or scenario takes none of the old one's."""
    replaced = [*_conflicts(choices, entry)]
    replaced += ["batch_size"] * ("scenario" in replaced)
    fixed = {k: v for k, v in entry.searched_with.items() if not is_under(k, replaced)}
    return fixed | dict(entry.chosen) | dict(choices)


def _is_same_method(choices: Choices, entry: Entry) -> bool:
    names = (
        entry.searched_with.get(key) == choices.get(key) for key in ("method", "method._target_")
    )
    return all(names) and "base" not in _conflicts(choices, entry)


def _nearest(choices: Choices, entries: Sequence[Entry], file: str) -> list[Entry]:
    """The same variant of the method comes first, and then the same model, data and scenario."""

    def distance(entry: Entry) -> tuple[int, int, int]:
        unasked = sum(map(_is_methods, omit(entry.searched_with, choices)))
        agreeing = len({**entry.defaults, **entry.searched_with}.items() & choices.items())
        return unasked, len(_conflicts(choices, entry)), -agreeing

    least = min(map(distance, entries))
    nearest = [entry for entry in entries if distance(entry) == least]
    others = [" ".join(to_overrides(_conflicts(choices, entry))) for entry in nearest]
    if len(set(others)) > 1 and any(entry.chosen != nearest[0].chosen for entry in nearest):
        raise InputError(
            f"{file} has settings of {_named(nearest[0].searched_with)} for {some_of(others)}, and "
            "this job has none of those. Tune for it too, or give its settings as words."
        )
    if others[0] and nearest[0].chosen:
        warnings.warn(f"The settings in {file} were chosen with {others[0]}.", stacklevel=2)
    return nearest


def _conflicts(choices: Choices, entry: Entry) -> Choices:
    """The search's words that the job contradicts, without those under another such word."""
    theirs = {**entry.defaults, **entry.searched_with}
    keys = [key for key, value in theirs.items() if choices.get(key, value) != value]
    return {key: theirs[key] for key in keys if not is_under(key, {*keys} - {key})}


def _is_methods(key: str) -> bool:
    return is_under(key, ("method", "base"))


def _named(choices: Choices) -> str:
    return " ".join(f"{key}={choices[key]}" for key in _IDENTITY if key in choices)


def _choices(words: Sequence[str]) -> Choices:
    axes = parse_axes(words.split() if isinstance(words, str) else words or ())
    for key, values in axes.items():
        require(len(values) == 1, f"A tuned file gives {key} one value, and this one has several.")
    return {key: values[0] for key, values in axes.items()}
