"""Everything that is checked or prepared once, before any job starts."""

import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from retta.data.samples import DataSet
from retta.errors import Complaints, InputError, require
from retta.runs.cells import Episode
from retta.runs.experiment import Experiment
from retta.runs.job import Job
from retta.runs.loggers import Logger
from retta.runs.plan import Planner
from retta.runs.preflight.checks import Checks, domains_met
from retta.runs.resources import Resources
from retta.runs.status import launcher_lock

_LEAST_FREE_BYTES = 2**20


def preflight(
    experiments: Sequence[Experiment], resources: Resources, complaints: Complaints
) -> list[Job]:
    """Return a job for each experiment, in their order. Some may repeat others.

    Each check adds to `complaints`, unless what it needs has failed. With any, there are no jobs.
    """
    missing = _missing_data(experiments, resources, complaints)
    # Only a few models stay loaded, so each is dealt with in one go.
    models = list(dict.fromkeys(experiment.model for experiment in experiments))
    by_model = sorted(range(len(experiments)), key=lambda i: models.index(experiments[i].model))
    checks, planner = Checks(resources, complaints), Planner(resources)
    planner.read_code(experiments)
    planned: dict[int, Job] = {}
    for i in by_model:
        experiment, episodes = experiments[i], list[Episode]()
        if checks.passes(experiment, has_data=experiment.data not in missing):
            try:
                episodes = planner.plan(experiment)
            except InputError as error:
                complaints.add(error)
        if not episodes or not all(episode.is_finished() for episode in episodes):
            complaints.passes(_require_room, experiment.output)
            if not complaints:
                experiment = replace(experiment, chance_check=checks.chance_check(experiment))
        planned[i] = Job(experiment, episodes)
    if complaints:
        return []
    for line in checks.lines:
        Logger().say_once(line, resources.said)
    if passed := planner.passed_over:
        print(
            f"{len(passed)} folder(s), such as {passed[0]}, hold work with these settings but "
            "on other data or code. They are kept, and this work gets new ones.",
            file=sys.stderr,
        )
    return [planned[i] for i in range(len(experiments))]


@contextmanager
def announced(jobs: Sequence[Job], is_queued: bool) -> Iterator[None]:
    """Surround the launch. Unless the jobs are queued elsewhere, they start only within it."""
    with launcher_lock(jobs[0].experiment.output) as lock:
        for episode in (episode for job in jobs for episode in job.episodes):
            if not episode.is_finished():
                episode.announce(None if is_queued else lock)
        yield


def _missing_data(
    experiments: Sequence[Experiment], resources: Resources, complaints: Complaints
) -> set[Callable[..., DataSet]]:
    """Ask each data set for all of the sweep's domains at once, and before any model loads."""
    readers = defaultdict(list)
    distinct = {(e.data, id(e.scenario), *e.domains, e.probe): e for e in experiments}
    for each in distinct.values():
        readers[each.data, each.scenario.outliers, bool(each.probe)].append(each)
    missing = set()
    for alike in readers.values():
        domains = dict.fromkeys(domain for each in alike for domain in domains_met(each))
        if not complaints.passes(resources.check, alike[0], list(domains)):
            missing.add(alike[0].data)
    return missing


def _require_room(folder: Path) -> None:
    another = "another folder as output=DIR"
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    require(nearest.is_dir(), f"{nearest} is a file, not a folder. Give {another}.")
    require(
        os.access(nearest, os.W_OK | os.X_OK),
        f"You may not write to {nearest}. Change its permissions, or give {another}.",
    )
    require(
        shutil.disk_usage(nearest).free >= _LEAST_FREE_BYTES,
        f"The disk of {folder} is full. Free some space, or give {another}.",
    )
