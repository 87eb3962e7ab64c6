"""From the overrides of a command to one resolved configuration for each job."""

import copy
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from retta.config import mistakes, nodes
from retta.config.job_configs import JobConfigs, Options
from retta.config.loader import ROOT as ROOT
from retta.config.loader import Loader, is_built_in
from retta.config.overrides import (
    Choices,
    Grid,
    combinations,
    interval_of,
    parse_axes,
    require_few_jobs,
    spelling_of,
    value_of,
)
from retta.config.sweep_file import OF_THE_FILE, SweepFile, read_sweep_file
from retta.config.trees import Config, leaves, omit
from retta.config.tuned_file import MARKS
from retta.config.tuned_jobs import TunedFile
from retta.errors import require, require_choice

_DECIDING_GROUPS = ("method", "base", "model", "data", "scenario")
_LOST_TO_POCKET = ("data.", "model.", "+model.pocket")


class Composed(NamedTuple):
    choices: Choices
    config: Config  # resolved; its parts are shared, so change none


class Composer:
    """Composes the jobs of one command.

    Args:
        config_name: a sweep's file, as -cn names it.
        config_dir: a folder of the user's own YAML and Python files.
    """

    def __init__(self, config_name: str | None = None, config_dir: str | None = None) -> None:
        self.name = (config_name or "config").removesuffix(".yaml")
        folder = Path(config_dir).expanduser().resolve() if config_dir else None
        if folder:
            mistakes.check_user_folder(folder)
        self.import_paths = [folder, Path.cwd()] if folder else [Path.cwd()]
        self.loader = Loader(folder)
        self.is_built_in = is_built_in(self.name)
        if not self.is_built_in:
            require_choice("sweep or config", self.name, self.loader.options(""))
        self._file = cache(self._read_file)
        self._use_options({})

    def with_rows(self, rows: Sequence[Grid]) -> "Composer":
        """Return a composer of the same files, with these rows in place of the sweep's."""
        other = copy.copy(self)
        other._file = cache(partial(SweepFile, rows))
        other._sweeps = {}
        return other

    def with_options(self, options: Options) -> "Composer":
        """Return a composer that also knows these options, which have no file."""
        other = copy.copy(self)
        other._use_options({**self._options, **options})
        return other

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Let the user's modules be imported within the block."""
        added = list(map(str, self.import_paths))
        sys.path += added
        try:
            yield
        finally:
            for folder in added:  # the last of each, in case the caller had it too
                del sys.path[-1 - sys.path[::-1].index(folder)]

    def grid(self, overrides: Iterable[str]) -> Grid:
        return parse_axes(overrides, self.loader.options)

    def rows(self, typed: Grid | None = None) -> list[Grid]:
        """Return the sweep's rows, in which a typed value replaces the file's."""
        return self._file().rows_with(typed or {})

    def sweep(self, typed: Grid) -> list[Composed]:
        """Return the distinct jobs of all rows."""
        return _distinct(job for row in self.sweep_by_row(typed) for job in row)

    def sweep_by_row(self, typed: Grid) -> list[list[Composed]]:
        """Return each row's jobs, one for each combination of its values.

        A setting such as `method.chunk` goes to the jobs that have it, and must fit at least one.
        """
        if repr(typed) not in self._sweeps:
            self._sweeps[repr(typed)] = self._sweep(self.rows(typed), typed)
        return self._sweeps[repr(typed)]

    def require_known(self, typed: Grid) -> None:
        """Refuse a typed setting that fits no job, where the rows hold its values already."""
        self._sweep(self.rows(), typed)

    def options_in(self, choices: Choices) -> dict[str, str]:
        """Return the job's method, base, model, data and scenario, typed or not."""
        with self.importing():
            return _options_in(self.configs, choices)

    def file_words(self, choices: Choices) -> dict[str, str]:
        """Return overrides for what the sweep's file sets outside its rows."""
        if self.name == "config":
            return {}
        with self.importing():
            options = _options_in(self.configs, choices)
            usual = _options_in(self._plain_configs, choices)
            groups = {group: name for group, name in options.items() if name != usual[group]}
            ours = _settings_in(self.configs, choices)
            plain = _settings_in(self._plain_configs, {**groups, **choices})
        changed = sorted(key for key in ours if ours[key] != plain.get(key))
        return groups | {
            key if key in plain else f"+{key}": spelling_of(ours[key]) for key in changed
        }

    def hydra_launcher(self, choices: Choices) -> Config:
        """Return the node `hydra.launcher`, resolved, without the folder that retta chooses."""
        with self.importing():
            tree = self.configs.tree(choices)
        with nodes.resolving():
            return nodes.resolved(tree.hydra.launcher, without=["submitit_folder"])

    def _use_options(self, options: Options) -> None:
        self._options = options
        self.configs = JobConfigs(self.loader, self.name, options)
        self._plain_configs = JobConfigs(self.loader, "config", options)
        self._tuned_files = cache(self._read_tuned_file)
        self._sweeps: dict[str, list[list[Composed]]] = {}

    def _read_file(self) -> SweepFile:
        if self.name == "config":
            return SweepFile([{}])
        return read_sweep_file(self.name, self.loader.compose(self.name, []), self.grid)

    def _read_tuned_file(self, name: str) -> TunedFile:
        ours, plain = (partial(_config_of, each) for each in (self.configs, self._plain_configs))
        return TunedFile(Path(name).expanduser(), ours, plain)

    def _sweep(self, rows: Sequence[Grid], typed: Grid) -> list[list[Composed]]:
        mistakes.check_domains(typed)
        require_few_jobs(rows)
        for row in rows:
            mistakes.check_single_options(row, _DECIDING_GROUPS)
        with self.importing():
            wanted = [list(self._jobs_in(row)) for row in rows]
            mistakes.check_keys(
                typed, [choices for row in wanted for choices, _ in row], self.configs
            )
            by_row = [_distinct(self._job(*each) for each in row) for row in wanted]
        mistakes.check_bases([job.config for row in by_row for job in row], typed)
        return by_row

    def _jobs_in(self, row: Grid) -> Iterator[tuple[Choices, Collection[str]]]:
        """Yield each job's choices, and the keys among them whose values `retta tune` chose."""
        for key, values in row.items():
            require(
                not interval_of(values[0]),
                f"An interval is for `retta tune`. To run values of {key}, join them with commas.",
            )
        for choices in combinations(row):
            file = value_of(choices.get("tuned", "null"))
            if not file:
                yield choices, ()
                continue
            for completed, chosen in self._tuned_files(str(file)).jobs(choices):
                yield completed, [key for key in chosen if key not in (*choices, *MARKS)]

    def _job(self, choices: Choices, tuned_keys: Collection[str]) -> Composed:
        fitting = self.configs.fitting(choices)
        for key in tuned_keys:
            require(
                key in fitting,
                f"The tuned settings have {key}, which method={choices['method']} does not take. "
                "Run `retta tune` again.",
            )
        choices, config = _composed(self.configs, fitting)
        return Composed(choices, config | {"tuned_keys": list(tuned_keys)})


def _distinct(jobs: Iterable[Composed]) -> list[Composed]:
    return list({frozenset(job.choices.items()): job for job in jobs}.values())


def _config_of(configs: JobConfigs, choices: Choices) -> Config:
    return _composed(configs, configs.fitting(choices)).config


def _composed(configs: JobConfigs, choices: Choices) -> Composed:
    """Resolve the job. With pocket=true, that is its twin on the pocket benchmark."""
    config = configs.resolved(choices)
    twin = config["model"].get("pocket")
    is_twin = twin in (None, choices.get("model")) and config["data"].get("name") == "pocket"
    if config["pocket"] is not True or is_twin:
        return Composed(choices, config)
    require(twin, "pocket=true needs a model with a pocket twin: one of the paper's image models.")
    kept = {key: value for key, value in choices.items() if not key.startswith(_LOST_TO_POCKET)}
    corruption = choices.get("corruption") or configs.tree(choices).hydra.runtime.choices.corruption
    return _composed(configs, kept | {"model": twin, "data": "pocket", "corruption": corruption})


def _options_in(configs: JobConfigs, choices: Choices) -> dict[str, str]:
    usual = configs.tree(choices).hydra.runtime.choices
    return {group: choices.get(group) or usual[group] for group in _DECIDING_GROUPS}


def _settings_in(configs: JobConfigs, choices: Choices) -> Config:
    return leaves(omit(nodes.unresolved(configs.tree(choices)), OF_THE_FILE))
