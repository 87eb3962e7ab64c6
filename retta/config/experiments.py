"""The experiments that one command asks for, with the objects that Python gives it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from retta.config import unused_settings
from retta.config.builder import Builder, Parts
from retta.config.command import Command
from retta.config.composer import Composed
from retta.config.descriptions import Description, describe, factory_in
from retta.config.launching import launcher_of
from retta.config.objects import UserObjects
from retta.config.overrides import Choices, Grid, to_overrides
from retta.config.schema import decides_result
from retta.config.trees import omit
from retta.config.unused_settings import Unused
from retta.data.absent import Absent
from retta.errors import Complaints, InputError
from retta.runs.experiment import Experiment
from retta.runs.lane import trial_lane

_IN_EVERY_TITLE = ("method", "seed", "corruption", "domain", "severity")


class Experiments:
    """A command's jobs, composed.

    Attributes:
        launcher: where they are to run.
        places_by_row: for each row of the sweep, the places of its jobs among all.
    """

    def __init__(self, command: Command, objects: UserObjects, builder: Builder) -> None:
        self._command = command
        self._objects = objects
        self._builder = builder
        self._jobs: list[Composed] = []
        self._parts: list[Parts] = []  # for each job
        self._descriptions: dict[tuple[object, ...], Description] = {}
        self.places_by_row: list[list[int]] = []
        subsweeps = objects.subsweeps(command.composer, builder, command.axes)
        for composer, axes, parts in subsweeps:
            jobs = composer.sweep(axes)
            places = {_key(job): place for place, job in enumerate(jobs, len(self._jobs))}
            for row in composer.sweep_by_row(axes):
                self.places_by_row.append(list(dict.fromkeys(places[_key(job)] for job in row)))
            self.launcher, jobs = launcher_of(composer, jobs)
            self._jobs += jobs
            self._parts += [parts] * len(jobs)
        self.first_config = self._jobs[0].config
        self._first_composer = subsweeps[0].composer

    def build(
        self, complaints: Complaints, named: Collection[str], is_search: bool
    ) -> list[Experiment]:
        """Return an experiment for each job, unless there are complaints.

        Progress lines give the keys in `named`, and those that tell a method's jobs apart.
        """
        origin = self._origin() | ({"search": sorted(named)} if is_search else {})
        experiments = []
        for job, parts, swept in zip(
            self._jobs, self._parts, _swept(self._jobs, named), strict=True
        ):
            experiment = self._checkable(job, parts, complaints)
            if experiment is None:
                continue
            if parts.method is not None and not factory_in(parts.method) and not complaints:
                experiment = self._described(experiment)
            tuned = {"tuned": job.config["tuned_keys"]} if job.config["tuned_keys"] else {}
            overrides = _deciding(omit(job.choices, parts.groups))
            experiments.append(
                replace(experiment, overrides=overrides, swept=swept, origin=origin | tuned)
            )
        return experiments

    def warn_of_unused(
        self, typed: Grid, experiments: Sequence[Experiment], by_caller: Unused
    ) -> None:
        by_caller = by_caller | self._objects.unused_settings()
        declared: dict[tuple[object, ...], Unused] = {}

        def unused_by(place: int, key: str) -> Unused:
            config, experiment = self._jobs[place].config, experiments[place]
            unused = by_caller | unused_settings.by_job(config, experiment, self.launcher.kind)
            if not unused_settings.is_for_the_method(key):
                return unused
            kind = experiment.model, id(experiment.method), experiment.batch_size
            if kind not in declared:
                method = trial_lane(experiment, self._builder.resources).method
                declared[kind] = unused_settings.declared_by(method, config)
            return declared[kind] | unused

        unused_settings.warn_of_unused(self._command.composer, typed, self._jobs, unused_by)

    def _described(self, experiment: Experiment) -> Experiment:
        kind = experiment.model, experiment.data, id(experiment.method)
        if kind not in self._descriptions:
            self._descriptions[kind] = describe(experiment, self._builder.resources)
        return self._descriptions[kind].applied_to(experiment)

    def _origin(self) -> dict[str, Any]:
        """Return what a job's overrides do not say of how it was asked for."""
        composer = self._first_composer
        of_file = {} if composer.is_built_in else composer.file_words(self._jobs[0].choices)
        return {
            "sweep": None if composer.name == "config" else composer.name,
            "words": _deciding(of_file),
            "config_dir": self._command.options.config_dir,
            "has_objects": bool(self._objects),
        }

    def _checkable(self, job: Composed, parts: Parts, complaints: Complaints) -> Experiment | None:
        """Build its experiment. If only the data fails, build one whose rest can be checked."""
        try:
            return self._builder.experiment(job, parts)
        except InputError as error:
            complaints.add(error)
            data = {"name": job.config["data"].get("name"), "complaint": str(error)}
        try:
            without_data = job._replace(config=job.config | {"data": data})
            return self._builder.experiment(without_data, replace(parts, data=Absent))
        except InputError as error:
            complaints.add(error)
            return None


def _key(job: Composed) -> frozenset[tuple[str, str]]:
    return frozenset(job.choices.items())


def _deciding(choices: Choices) -> list[str]:
    return to_overrides({key: value for key, value in choices.items() if decides_result(key)})


def _swept(jobs: Sequence[Composed], named: Collection[str]) -> Iterator[list[str]]:
    """Yield for each job the overrides that tell it from the others of its method."""
    by_method = defaultdict(list)
    for job in jobs:
        by_method[job.choices.get("method")].append(job.choices)
    telling = {method: {*_differing(alike), *named} for method, alike in by_method.items()}
    for choices, _ in jobs:
        keys = telling[choices.get("method")] - {*_IN_EVERY_TITLE}
        yield to_overrides({key: value for key, value in choices.items() if key in keys})


def _differing(alike: Sequence[Choices]) -> set[str]:
    keys = {key for choices in alike for key in choices}
    return {key for key in keys if len({choices.get(key) for choices in alike}) > 1}
