"""The experiments that one command asks for, with the objects that Python gives it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from typing import NamedTuple

from retta.config import unused_settings
from retta.config.builder import Builder
from retta.config.command import Command
from retta.config.composer import Composed
from retta.config.given_methods import described, subsweeps
from retta.config.launching import launcher_of
from retta.config.objects import UserObjects
from retta.config.overrides import Choices, Grid, to_overrides
from retta.config.schema import decides_result
from retta.config.settings import name_of
from retta.config.trees import omit
from retta.config.unused_settings import Unused
from retta.data.absent import Absent
from retta.errors import Complaints, InputError
from retta.report.naming import differing
from retta.runs.experiment import Experiment

_IN_EVERY_TITLE = ("method", "seed", "corruption", "domain", "severity")


class _Wanted(NamedTuple):
    job: Composed
    objects: UserObjects
    row: int


class Experiments:
    """A command's jobs, composed, and the launcher on which they are to run."""

    def __init__(self, command: Command, objects: UserObjects, builder: Builder) -> None:
        self._command, self._objects, self._builder = command, objects, builder
        self._wanted: list[_Wanted] = []
        for composer, axes, given in subsweeps(command.composer, command.axes, objects, builder):
            by_row = composer.sweep_by_row(axes)
            rows = [number for number, row in enumerate(by_row) for _ in row]
            self.launcher, jobs = launcher_of(composer, [job for row in by_row for job in row])
            self._wanted += map(_Wanted, jobs, repeat(given), rows)
            self._of_file = {} if composer.is_built_in else composer.file_words(jobs[0].choices)
        self.jobs = [wanted.job for wanted in self._wanted]
        self.rows = [wanted.row for wanted in self._wanted]  # the sweep's row of each job

    def build(
        self, complaints: Complaints, named: Collection[str] = (), is_search: bool = False
    ) -> list[Experiment]:
        """Return an experiment for each job, unless there are complaints.

        Progress lines give the keys in `named`, and those that tell a method's jobs apart.
        """
        name = self._command.composer.name
        origin = {  # what a job's overrides do not say of how it was asked for
            "sweep": None if name == "config" else name,
            "words": _deciding(self._of_file),
            "config_dir": self._command.options.config_dir,
            "has_objects": bool(self._objects.given),
        } | ({"search": sorted(named)} if is_search else {})
        experiments = []
        for (job, objects, _), swept in zip(self._wanted, _swept(self.jobs, named), strict=True):
            experiment = self._checkable(job, objects, complaints)
            if experiment is None:
                continue
            if objects.method is not None and not complaints:
                experiment = described(experiment, objects.method, self._builder)
            tuned = {"tuned": job.config["tuned_keys"]} if job.config["tuned_keys"] else {}
            overrides = _deciding(omit(job.choices, objects.given))
            experiments.append(
                replace(experiment, overrides=overrides, swept=swept, origin=origin | tuned)
            )
        return experiments

    def warn_of_unused(
        self, typed: Grid, experiments: Sequence[Experiment], by_caller: Unused
    ) -> None:
        def unused_by(place: int, key: str) -> Unused:
            experiment = experiments[place]
            unused = by_caller | self._objects.unused_settings()
            unused |= unused_settings.by_job(
                self.jobs[place].config, experiment, self.launcher.kind
            )
            if key in ("lr", "fuse") or key.lstrip("+").startswith(("method.", "base.")):
                method = self._builder.built_method(experiment)
                unused |= unused_settings.declared_by(method, experiment.batch_size)
            return unused

        unused_settings.warn_of_unused(self._command.composer, typed, self.jobs, unused_by)

    def _checkable(
        self, job: Composed, objects: UserObjects, complaints: Complaints
    ) -> Experiment | None:
        """Build its experiment. If only the data fails, build one whose rest can be checked."""
        try:
            return self._builder.experiment(job, objects)
        except InputError as error:
            complaints.add(error)
            data = {"name": "absent", "_target_": name_of(Absent), "complaint": str(error)}
        try:
            without_data = job._replace(config=job.config | {"data": data})
            return self._builder.experiment(without_data, replace(objects, data=None))
        except InputError as error:
            complaints.add(error)
            return None


def _deciding(choices: Choices) -> list[str]:
    return to_overrides({key: value for key, value in choices.items() if decides_result(key)})


def _swept(jobs: Sequence[Composed], named: Collection[str]) -> Iterator[list[str]]:
    """Yield for each job the overrides that tell it from the others of its method."""
    by_method = defaultdict(list)
    for job in jobs:
        by_method[job.choices.get("method")].append(job.choices)
    telling = {method: {*differing(alike), *named} for method, alike in by_method.items()}
    for choices, _ in jobs:
        keys = telling[choices.get("method")] - {*_IN_EVERY_TITLE}
        yield to_overrides({key: value for key, value in choices.items() if key in keys})
