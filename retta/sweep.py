"""A sweep from its overrides to its records. The command line and `retta.evaluate` both run it."""

import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import zip_longest

from retta.config.builder import Builder
from retta.config.command import Command
from retta.config.experiments import Experiments
from retta.config.objects import NO_OBJECTS, UserObjects
from retta.config.overrides import Grid
from retta.config.unused_settings import Unused
from retta.errors import Complaints
from retta.launch.forecast import forecast, in_brief, request
from retta.launch.launcher import Launcher
from retta.launch.start import alike_together, check_launcher, launch, split
from retta.records.record import Record
from retta.report.published import is_covered, outlook
from retta.runs.cells import Episode
from retta.runs.job import Failures, Job, update_finished, without_repeats
from retta.runs.preflight.estimate import estimates
from retta.runs.preflight.preflight import preflight
from retta.runs.resources import Resources
from retta.system.hashing import digest


@dataclass(frozen=True)
class Sweep:
    name: str
    jobs: list[Job]
    launcher: Launcher
    resources: Resources
    dry_run: bool
    estimate: bool  # whether a dry run measures
    episodes_by_row: list[list[Episode]]  # with those that repeat another row's

    @property
    def episodes(self) -> list[Episode]:
        return [episode for job in self.jobs for episode in job.episodes]

    def run(self, keep_going: bool = True) -> Failures | None:
        """Run what is left. Return the causes of what failed, or None if it only submitted."""
        finished = {each.folder: len(each.cells) for each in self.episodes if each.is_finished()}
        if done := sum(finished.values()):
            print(f"{done} cell(s) are finished already, and are not run again.", file=sys.stderr)
        for job in self.jobs:
            update_finished(job, self.resources)
        left = [job for job in self.jobs if any(e.folder not in finished for e in job.episodes)]
        if not left:
            return {}
        # The group is the same for every start of the same sweep.
        folders = digest([str(episode.folder) for episode in self.episodes])
        name = "retta" if self.name == "config" else self.name
        group = f"{name}-{folders[:8]}"
        return launch(self.launcher, left, self.resources, group, keep_going)

    def records(self) -> list[Record]:
        """Return the records of the finished cells."""
        return [record for episode in self.episodes for record in episode.records()]

    def outlook(self) -> list[str]:
        """Say which published rows will stand beside the results, or why none will."""
        foreseen = []
        for experiment, episodes in self.jobs:
            for cell in (cell for episode in episodes for cell in episode.cells):
                if is_covered(record := cell.foreseen):
                    length = self.resources.stream_length(experiment, cell.visit.domain)
                    foreseen.append(replace(record, stream_length=length))
        return outlook(foreseen)

    def listing(self) -> str:
        """Return what a dry run prints."""
        are_apart = self.launcher.kind != "serial"
        found = estimates(self.jobs, self.resources, are_apart) if self.estimate else []
        lines = [
            f"{number:4}  {self._summary(job)}{in_brief(estimate)}"
            for number, (job, estimate) in enumerate(zip_longest(self.jobs, found), 1)
        ]
        last = f"{len(lines)} job(s). Data, weights and settings are in order; nothing was run."
        lines += forecast(found, self.launcher, self.jobs[0].experiment.output)
        return "\n".join([*lines, *_request(self.launcher), *self.outlook(), last])

    def failure_report(self, failures: Failures) -> str:
        """Return what failed and why, or "" if every episode is finished."""
        by_cause: dict[str, list[str]] = {}
        for episode in (each for each in self.episodes if not each.is_finished()):
            cause = failures.get(episode.folder, "It did not finish.")
            by_cause.setdefault(cause, []).append(episode.title)
        count = sum(map(len, by_cause.values()))
        first = f"{count} of {len(self.episodes)} failed; the same command retries them."
        each = [f"failed: {', '.join(titles)}\n  {cause}" for cause, titles in by_cause.items()]
        return "\n".join([first, *each]) if each else ""

    def _summary(self, job: Job) -> str:
        experiment, episodes = job
        cells = [cell for episode in episodes for cell in episode.cells]
        parts = [f"{sum(bool(cell.record()) for cell in cells)}/{len(cells)} cells done"]
        if experiment.traits.uses_lr:
            parts.append(f"lr={experiment.settings['lr']:g}")
        parts.append(" ".join(dict.fromkeys([*experiment.overrides, *experiment.swept])))
        if self.launcher.splits:
            parts.append(f"({episodes[0].cells[0].visit.title})")
        return "  ".join(parts)


@contextmanager
def planned(
    command: Command,
    objects: UserObjects = NO_OBJECTS,
    unused: Unused | None = None,
    *,
    builder: Builder | None = None,
    checked: Grid | None = None,
    named: Collection[str] = (),
    is_search: bool = False,
) -> Iterator[Sweep]:
    """Yield the sweep with every job checked, while the user's modules can be imported.

    Args:
        unused: the settings that the caller has no use for.
        builder: of an earlier sweep, whose models and data serve again.
        checked: the overrides that should have an effect, if they are not the command's.
        named: keys that progress lines give even if they have a single value.
        is_search: whether it is a round of `retta tune`.
    """
    builder = builder or Builder(Resources())
    resources = builder.resources
    with command.composer.importing(), resources.code.noting_logs():
        wanted = Experiments(command, objects, builder)
        launcher, config = wanted.launcher, wanted.jobs[0].config
        with Complaints() as complaints:
            experiments = wanted.build(complaints, named, is_search)
            complaints.passes(check_launcher, launcher, experiments, config["dry_run"])
            every_job = preflight(experiments, resources, complaints)
            if config["dry_run"] and complaints:  # there will be no listing to show it
                sys.stderr.writelines(f"{line}\n" for line in _request(launcher))
        jobs = without_repeats(every_job)
        jobs = split(jobs) if launcher.splits else jobs
        jobs = alike_together(jobs) if launcher.pack_size > 1 else jobs
        wanted.warn_of_unused(checked or command.axes, experiments, unused or {})
        by_row = _episodes_by_row(wanted.rows, every_job, jobs)
        name = command.composer.name
        yield Sweep(name, jobs, launcher, resources, config["dry_run"], config["estimate"], by_row)


def _request(launcher: Launcher) -> list[str]:
    """Return the request to Slurm. A dry run needs no sbatch, as it may be made on any node."""
    if launcher.kind != "slurm" or shutil.which("sbatch"):
        return request(launcher)
    return [*request(launcher), "sbatch is not on PATH here. Launch from the cluster's login node."]


def _episodes_by_row(rows: list[int], every_job: list[Job], run: list[Job]) -> list[list[Episode]]:
    """Return the episodes that do each row's work, among those of the jobs that are `run`."""
    doing = {(job.experiment.output, each.identity): each for job in run for each in job.episodes}
    by_row: list[list[Episode]] = [[] for _ in range(max(rows) + 1)]
    for row, (experiment, episodes) in zip(rows, every_job, strict=True):
        by_row[row] += [doing[experiment.output, episode.identity] for episode in episodes]
    return by_row
