"""Everything that is checked or prepared once, before any job starts."""

import sys
from collections.abc import Sequence
from pathlib import Path

from retta.cli.builder import build_job, build_logger
from retta.cli.composer import Composed, Composer
from retta.cli.launchers import Planned, check_launcher
from retta.data.listing import FileLists
from retta.errors import require
from retta.hashing import digest
from retta.runs.plan import announce, plan, rehearse, require_room


def preflight(composer: Composer, jobs: Sequence[Composed], files: FileLists) -> list[Planned]:
    """The jobs with their episodes, less those that repeat another's."""
    built = [build_job(composed, files) for composed in jobs]  # all the data, before any model
    check_launcher(jobs, built)
    planned, identities, rehearsed = list[Planned](), dict[Path, str](), set[str]()
    for composed, job in zip(jobs, built, strict=True):
        build_logger(composed.config, composer.name)
        if (key := digest(job.settings)) not in rehearsed:
            rehearsed.add(key)
            print(f"{job.settings['method']['name']} {rehearse(job)}", file=sys.stderr)
        episodes = plan(job)
        fresh = [episode for episode in episodes if episode.folder not in identities]
        for episode in episodes:
            require(
                identities.setdefault(episode.folder, episode.identity) == episode.identity,
                "Two jobs differ only in the data they read. Run them apart, each with its own "
                "data.name=NAME.",
            )
        if fresh:
            planned.append(Planned(composed, job, fresh))
    return planned


def prepare_output(unfinished: Sequence[Planned], files: FileLists) -> None:
    for _, job, episodes in unfinished:
        require_room(job.output)
        for episode in episodes:
            if not episode.is_finished():
                announce(episode)
    for cache in {job.cache for _, job, _ in unfinished}:
        files.save(cache)
