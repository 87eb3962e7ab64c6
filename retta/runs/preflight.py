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
from retta.runs.plan import Planner
from retta.runs.rehearsal import Rehearsal, domains_met
from retta.runs.resources import Resources
from retta.runs.status import launcher_lock

_LEAST_FREE_BYTES = 2**20


def preflight(
    experiments: Sequence[Experiment], resources: Resources, complaints: Complaints
) -> list[Job]:
    """A job for each experiment, without the episodes that repeat an earlier one's.

    Each check adds to `complaints`, unless what it needs has failed. With any, there are no jobs.
    """
    missing = _missing_data(experiments, resources, complaints)
    # Only a few models stay loaded, so each is dealt with in one go.
    models = list(dict.fromkeys(experiment.model for experiment in experiments))
    by_model = sorted(range(len(experiments)), key=lambda i: models.index(experiments[i].model))
    rehearsal, planner, planned = Rehearsal(resources), Planner(resources), {}
    for i in by_model:
        own, episodes = experiments[i], list[Episode]()
        if rehearsal.passes(own, complaints, has_data=own.data not in missing):
            try:
                episodes = planner.plan(own)
            except InputError as error:
                complaints.add(error)
        if not episodes or not all(episode.is_finished() for episode in episodes):
            complaints.passes(_require_room, own.output, "folder as output=DIR")
            if own.ledger:
                complaints.passes(_require_room, own.ledger.parent, "file as ledger=FILE")
            if not complaints:
                own = replace(own, chance_check=rehearsal.chance_check(own))
        planned[i] = Job(own, episodes)
    if complaints:
        return []
    jobs = _without_repeats([planned[i] for i in range(len(experiments))])
    print(*rehearsal.lines, sep="\n", file=sys.stderr)
    if passed := planner.passed_over:
        print(
            f"{len(passed)} folder(s), such as {passed[0]}, hold work with these settings but "
            "on other data or code. They are kept, and this work gets new ones.",
            file=sys.stderr,
        )
    return jobs


@contextmanager
def announced(jobs: Sequence[Job], is_queued: bool) -> Iterator[None]:
    """Surrounds the launch. Unless the jobs are queued elsewhere, they start only within it."""
    with launcher_lock(jobs[0].experiment.output) as lock:
        for episode in (episode for job in jobs for episode in job.episodes):
            if not episode.is_finished():
                episode.announce(None if is_queued else lock)
        yield


def _missing_data(
    experiments: Sequence[Experiment], resources: Resources, complaints: Complaints
) -> set[Callable[..., DataSet]]:
    """A data set is asked for all of the sweep's domains at once, and before any model loads."""
    readers = defaultdict(list)
    for own in {(e.data, id(e.scenario), *e.domains, e.probe): e for e in experiments}.values():
        readers[own.data, own.scenario.outliers, bool(own.probe)].append(own)
    missing = set()
    for alike in readers.values():
        domains = dict.fromkeys(domain for own in alike for domain in domains_met(own))
        if not complaints.passes(resources.check, alike[0], list(domains)):
            missing.add(alike[0].data)
    return missing


def _without_repeats(jobs: Sequence[Job]) -> list[Job]:
    identities, folders, distinct = set[str](), set[Path](), []
    for experiment, episodes in jobs:
        fresh = []
        for episode in episodes:
            if (key := f"{experiment.output} {episode.identity}") not in identities:
                require(
                    episode.folder not in folders,
                    "Two jobs differ only in the data they read, or in their code. Run them "
                    "apart, each with its own data.name=NAME, scenario.name=NAME or "
                    "method.name=NAME.",
                )
                identities.add(key)
                folders.add(episode.folder)
                fresh.append(episode)
        distinct += [Job(experiment, fresh)] * bool(fresh)
    return distinct


def _require_room(folder: Path, another: str) -> None:
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    require(nearest.is_dir(), f"{nearest} is a file, not a folder. Give another {another}.")
    require(
        os.access(nearest, os.W_OK | os.X_OK),
        f"You may not write to {nearest}. Change its permissions, or give another {another}.",
    )
    require(
        shutil.disk_usage(nearest).free >= _LEAST_FREE_BYTES,
        f"The disk of {folder} is full. Free some space, or give another {another}.",
    )
