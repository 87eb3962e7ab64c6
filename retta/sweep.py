"""A sweep from its words to its records. The command line and `retta.evaluate` both run this."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from retta.config.builder import Builder
from retta.config.command import Command
from retta.config.composer import Composer
from retta.config.launching import launcher_of
from retta.config.live import Live
from retta.hashing import digest
from retta.launch.launcher import Launcher
from retta.launch.start import check_launcher, launch
from retta.records import Record
from retta.runs.cells import Episode
from retta.runs.job import Failures, Job
from retta.runs.preflight import preflight, prepare_output
from retta.runs.resources import Resources


@dataclass(frozen=True)
class Sweep:
    name: str
    jobs: list[Job]
    launcher: Launcher
    resources: Resources
    dry_run: bool

    @property
    def episodes(self) -> list[Episode]:
        return [episode for job in self.jobs for episode in job.episodes]

    def run(self, keep_going: bool = True) -> Failures | None:
        """What is left to do. Returns the causes of what failed, or None if it only submitted."""
        finished = {each.folder: len(each.cells) for each in self.episodes if each.is_finished()}
        if done := sum(finished.values()):
            print(f"{done} cell(s) are finished already, and are not run again.", file=sys.stderr)
        left = [job for job in self.jobs if any(e.folder not in finished for e in job.episodes)]
        if not left:
            return {}
        prepare_output(left)
        # The group is the same for every start of the same sweep.
        folders = digest([str(episode.folder) for episode in self.episodes])
        group = f"{self.name.replace('config', 'retta')}-{folders[:8]}"
        return launch(self.launcher, left, self.resources, group, keep_going)

    def records(self) -> list[Record]:
        """Of the finished cells, each with its `folder`."""
        cells = (cell for episode in self.episodes for cell in episode.cells)
        found = ((cell, cell.record()) for cell in cells)
        return [cell.retitled(record) | {"folder": cell.folder} for cell, record in found if record]

    def listing(self) -> str:
        lines = []
        for number, (experiment, episodes) in enumerate(self.jobs, 1):
            cells = [cell for episode in episodes for cell in episode.cells]
            done, rate = sum(bool(cell.record()) for cell in cells), experiment.settings["lr"]
            words = " ".join(w for w in experiment.overrides if not w.startswith("dry_run="))
            lines.append(f"{number:4}  {done}/{len(cells)} cells done  lr={rate:g}  {words}")
        last = f"{len(lines)} job(s). Data, weights and settings are in order; nothing was run."
        return "\n".join([*lines, last])

    def failure_report(self, failures: Failures) -> str:
        """Empty if every episode is finished."""
        by_cause: dict[str, list[str]] = {}
        for episode in (each for each in self.episodes if not each.is_finished()):
            cause = failures.get(episode.folder, "It did not finish.")
            by_cause.setdefault(cause, []).append(episode.title)
        count = sum(map(len, by_cause.values()))
        first = f"{count} of {len(self.episodes)} failed; the same command retries them."
        each = [f"failed: {', '.join(titles)}\n  {cause}" for cause, titles in by_cause.items()]
        return "\n".join([first, *each]) if each else ""


@contextmanager
def planned(command: Command, live: Live | None = None) -> Iterator[Sweep]:
    """The sweep, with every job checked. Within the block, the user's modules can be imported."""
    composer, resources = command.composer, Resources()
    builder = Builder(resources)
    with importing_from(composer):
        composed = (live or Live()).sweep(composer, builder, command.axes)
        launcher, composed = launcher_of(composer, composed)
        experiments = list(map(builder.experiment, composed))
        dry_run = composed[0].config["dry_run"]
        check_launcher(launcher, experiments, dry_run)
        yield Sweep(composer.name, preflight(experiments, resources), launcher, resources, dry_run)


@contextmanager
def importing_from(composer: Composer) -> Iterator[None]:
    sys.path += (added := list(map(str, composer.import_paths)))
    try:
        yield
    finally:
        for folder in added:  # the last of each, in case the caller had it too
            del sys.path[-1 - sys.path[::-1].index(folder)]
