"""How `tuned=FILE` gives each job the settings that were chosen for it."""

import inspect
import warnings
from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path

from retta.config.overrides import Choices, to_overrides, value_of
from retta.config.targets import as_path, locate
from retta.config.trees import Config, is_under, leaves, omit
from retta.config.tuned_file import MARKS, NAMING_A_METHOD, Entry, read_entries
from retta.data.domain import CLEAN
from retta.errors import InputError, require, some_of

Resolve = Callable[[Choices], Config]

_GROUPS = ("model", "data", "scenario")
_DECIDING_THE_STREAM = (*_GROUPS, "batch_size", "pocket", "hydra.searchpath")
_READ_BY_THE_CHECKS = ("corruption", "domain", "oracle", "transfer")


class TunedFile:
    """A file's entries, matched to the jobs of one command.

    Args:
        resolve: gives the configuration of a job of this command.
        resolve_plain: the same without the command's sweep file, as the entries are written.
    """

    def __init__(self, path: Path, resolve: Resolve, resolve_plain: Resolve) -> None:
        self.path = path
        self.entries = read_entries(path)
        self._resolve = cache(lambda items: resolve(dict(items)))
        self._resolve_plain = cache(lambda items: resolve_plain(dict(items)))

    def jobs(self, choices: Choices) -> list[tuple[Choices, Collection[str]]]:
        """Return the jobs that these choices stand for, each with the keys that the search chose.

        Choices that name no method stand for every method in the file.
        """
        if "method" not in choices:
            variants = dict.fromkeys(tuple(entry.variant.items()) for entry in self.entries)
            return [job for variant in variants for job in self.jobs({**dict(variant), **choices})]
        entries = self._entries_of_method(choices)
        if not entries:
            self._warn_of_defaults(choices)
            return [(choices, ())]
        entries = self._matching(choices, entries)
        self._require_agreement(choices, entries)
        for entry in entries:
            if omit(entry.chosen, [*choices, *MARKS]):
                self._check_use(choices, entry)
        return [(_completed(choices, entry), entry.chosen.keys()) for entry in entries]

    def _entries_of_method(self, choices: Choices) -> list[Entry]:
        """Find the entries by the method's name, or for a class by the option that builds it."""
        name = choices["method"]
        entries = [
            entry
            for entry in self.entries
            if all(
                entry.fixed.get(key) == choices.get(key) for key in ("method", "method._target_")
            )
        ]
        if not entries and "." in name:
            entries = [entry for entry in self.entries if self._builds(entry, name)]
        return [e for e in entries if not _contradicted(choices, e).keys() & NAMING_A_METHOD]

    def _builds(self, entry: Entry, class_name: str) -> bool:
        target = self._resolve_plain(tuple(entry.variant.items()))["method"]["_target_"]
        module, _, name = class_name.rpartition(".")
        if module == "__main__":  # a search knows that script by another name
            return target.endswith(f".{name}") and not target.startswith("retta.")
        return target == class_name

    def _matching(self, choices: Choices, entries: list[Entry]) -> list[Entry]:
        """Narrow a method's entries to the job's own. A test that none passes is left out."""

        def is_of_variant(entry: Entry) -> bool:
            return omit(entry.variant, ["method"]).items() <= choices.items()

        def has_same_options(entry: Entry) -> bool:
            return not _contradicted(choices, entry).keys() & _GROUPS

        def is_exact(entry: Entry) -> bool:
            return not (self._other_stream(choices, entry) or self._other_parts(choices, entry))

        for test in (is_of_variant, has_same_options, is_exact):
            entries = list(filter(test, entries)) or entries
        # A variant's own entry replaces that of the plain method.
        variants = [entry.variant.items() for entry in entries]
        return [e for e in entries if not any(e.variant.items() < other for other in variants)]

    def _require_agreement(self, choices: Choices, entries: Sequence[Entry]) -> None:
        """Refuse entries that would give one job different settings."""
        by_job: dict[frozenset[tuple[str, str]], Entry] = {}
        for entry in entries:
            job = {**entry.defaults, **omit(_completed(choices, entry), entry.chosen), **choices}
            first = by_job.setdefault(frozenset(job.items()), entry)
            if omit(first.chosen, choices) != omit(entry.chosen, choices):
                searches = [self._what_differs(choices, each) or "it" for each in entries]
                raise InputError(
                    f"{self.path} has settings of {_named(choices)} for {some_of(searches)}, and "
                    "this job could take any of them. Tune for it, or give its settings as words."
                )

    def _check_use(self, choices: Choices, entry: Entry) -> None:
        """Refuse settings that would mislead in this job, and warn of those from elsewhere."""
        config = self._job_config(choices, entry)
        if stream := self._other_stream(choices, entry):
            require(
                config["transfer"],
                f"The settings of {_named(choices)} in {self.path} were chosen with "
                f"{_joined(stream)}, and may not suit this job's stream. Tune for it too, or add "
                "transfer=true to run them as they are.",
            )
        if CLEAN in entry.selected_on and _scores_clean_set(config) and not config["oracle"]:
            require(
                not _have_inputs_in_common(self._search_config(entry)["data"], config["data"]),
                f"The settings of {_named(choices)} in {self.path} were chosen on the clean "
                "inputs that this job would score. Tune on other data or on corruption=holdout, "
                "or add oracle=true, which marks the results as an oracle's.",
            )
        if difference := self._what_differs(choices, entry):
            warnings.warn(
                f"The settings in {self.path} were chosen with {difference}.", stacklevel=2
            )

    def _what_differs(self, choices: Choices, entry: Entry) -> str:
        return _joined({**self._other_stream(choices, entry), **self._other_parts(choices, entry)})

    def _other_stream(self, choices: Choices, entry: Entry) -> Choices:
        """Return the search's scenario and batch size, as far as they are not the job's."""
        ours = _stream_of(self._job_config(choices, entry))
        theirs = _stream_of(self._search_config(entry))
        if ours.get("scenario.name") != theirs.get("scenario.name"):
            return {"scenario": theirs.get("scenario.name", "another")}
        differing = [key for key in theirs | ours if theirs.get(key) != ours.get(key)]
        return {key: str(theirs.get(key, "its default")) for key in differing}

    def _other_parts(self, choices: Choices, entry: Entry) -> Choices:
        """Return the search's model, data and other overrides that are not the job's."""
        parts = omit(_contradicted(choices, entry), ("scenario", "batch_size"))
        job, searched = self._job_config(choices, entry), self._search_config(entry)
        for group, option in entry.searched_with.items():  # a sweep's file may choose them too
            if group in ("model", "data"):
                keys = ("_target_", "name", "checkpoint")
                if any(job[group].get(key) != searched[group].get(key) for key in keys):
                    parts[group] = option
        return parts

    def _job_config(self, choices: Choices, entry: Entry) -> Config:
        keys = (*_DECIDING_THE_STREAM, *_READ_BY_THE_CHECKS)
        return self._resolve(_only(_completed(choices, entry), keys))

    def _search_config(self, entry: Entry) -> Config:
        return self._resolve_plain(_only(entry.searched_with, _DECIDING_THE_STREAM))

    def _warn_of_defaults(self, choices: Choices) -> None:
        node = self._resolve(_only(choices, (*_DECIDING_THE_STREAM, "method", "base")))["method"]
        method = locate(node["_target_"], "method")
        if getattr(method, "uses_lr", True) or len(inspect.signature(method).parameters) > 1:
            there = list(dict.fromkeys(_named(entry.fixed) for entry in self.entries))
            warnings.warn(
                f"{_named(choices)} keeps its default settings: {self.path} has only "
                f"{some_of(there)}.",
                stacklevel=2,
            )


def _completed(choices: Choices, entry: Entry) -> Choices:
    """Add the entry's overrides to the job's, which win.

    Another model, data set or scenario takes nothing that belonged to the search's.
    """
    replaced = list(_contradicted(choices, entry))
    if "scenario" in replaced:
        replaced.append("batch_size")
    given = {**entry.fixed, **entry.chosen}
    return {key: value for key, value in given.items() if not is_under(key, replaced)} | {**choices}


def _contradicted(choices: Choices, entry: Entry) -> dict[str, str]:
    """Return the search's overrides that the job contradicts, but none under another such."""
    theirs = omit(entry.searched_with, ["method"])
    keys = [
        key for key in theirs if value_of(choices.get(key, theirs[key])) != value_of(theirs[key])
    ]
    return {key: theirs[key] for key in keys if not is_under(key, set(keys) - {key})}


def _stream_of(config: Config) -> Config:
    scenario = leaves(omit(config["scenario"], ["batch_size"]), "scenario")
    return scenario | {"batch_size": config["batch_size"]}


def _scores_clean_set(config: Config) -> bool:
    domain = config["domain"]
    if domain is None:
        return bool(config["corruption"].get(CLEAN))
    return CLEAN in (domain if isinstance(domain, list) else [domain])


def _have_inputs_in_common(one: Config, other: Config) -> bool:
    """Tell from two `data` nodes. Where they leave it open, the answer is yes."""
    for part in ("split", "manifest", "list"):
        if one.get(part) and other.get(part) and one[part] != other[part]:
            return False
    if not (one.get("root") and other.get("root")):
        return one.get("name") == other.get("name")
    # A published set, which states its number of images, is the same wherever it lies.
    is_same_set = "images" in one and one.get("name") == other.get("name")
    return is_same_set or as_path(one["root"]).resolve() == as_path(other["root"]).resolve()


def _only(choices: Choices, parents: Sequence[str]) -> tuple[tuple[str, str], ...]:
    return tuple((key, value) for key, value in choices.items() if is_under(key, parents))


def _named(choices: Choices) -> str:
    return _joined({key: choices[key] for key in NAMING_A_METHOD if key in choices})


def _joined(choices: Choices) -> str:
    return " ".join(to_overrides(choices))
