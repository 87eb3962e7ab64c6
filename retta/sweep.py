"""A sweep from its words to its records. The command line and `retta.evaluate` both run this."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import zip_longest

from retta.config import unread
from retta.config.builder import Builder
from retta.config.command import Command
from retta.config.composer import Composed
from retta.config.idle import Unread, warn_of_idle
from retta.config.launching import launcher_of
from retta.config.objects import UserObjects
from retta.config.overrides import Grid, to_overrides
from retta.data.absent import Absent
from retta.errors import Complaints, InputError
from retta.launch.forecast import forecast, in_brief, request
from retta.launch.launcher import Launcher
from retta.launch.start import alike_together, check_launcher, launch, split
from retta.records import Record, uses_rate
from retta.report.naming import differing
from retta.report.published_rows import outlook, publisher_of
from retta.runs.cells import Episode
from retta.runs.estimate import estimates
from retta.runs.experiment import Experiment
from retta.runs.job import Failures, Job, update_finished, without_repeats
from retta.runs.preflight import preflight
from retta.runs.resources import Resources
from retta.system.hashing import digest

_IN_EVERY_TITLE = ("method", "seed", "corruption", "domain", "severity")
_OF_DRY_RUN = ("dry_run=", "estimate=")


@dataclass(frozen=True)
class Sweep:
    name: str
    jobs: list[Job]
    launcher: Launcher
    resources: Resources
    dry_run: bool
    estimate: bool  # whether a dry run measures

    @property
    def episodes(self) -> list[Episode]:
        return [episode for job in self.jobs for episode in job.episodes]

    def run(self, keep_going: bool = True) -> Failures | None:
        """What is left to do. Returns the causes of what failed, or None if it only submitted."""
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
        group = f"{self.name.replace('config', 'retta')}-{folders[:8]}"
        return launch(self.launcher, left, self.resources, group, keep_going)

    def records(self) -> list[Record]:
        """Of the finished cells, each with its `folder`."""
        return [record for episode in self.episodes for record in episode.records()]

    def outlook(self) -> list[str]:
        """Which published rows will stand beside the results, or why none will."""
        foreseen = []
        for experiment, episodes in self.jobs:
            for cell in (cell for episode in episodes for cell in episode.cells):
                if publisher_of(record := cell.foreseen()):
                    length = self.resources.stream_length(experiment, cell.visit.domain)
                    foreseen.append(record | {"stream_length": length})
        return outlook(foreseen)

    def listing(self) -> str:
        are_apart = self.launcher.kind != "serial"
        lines, found = [], estimates(self.jobs, self.resources, are_apart) if self.estimate else []
        for number, ((experiment, episodes), own) in enumerate(zip_longest(self.jobs, found), 1):
            cells = [cell for episode in episodes for cell in episode.cells]
            done, settings = sum(bool(cell.record()) for cell in cells), experiment.settings
            rate = f"lr={settings['lr']:g}  " * uses_rate(settings["method"])
            words = " ".join(w for w in experiment.overrides if not w.startswith(_OF_DRY_RUN))
            if self.launcher.splits:
                words += f"  ({episodes[0].title.split()[1]})"
            lines.append(
                f"{number:4}  {done}/{len(cells)} cells done  {rate}{words}{in_brief(own)}"
            )
        last = f"{len(lines)} job(s). Data, weights and settings are in order; nothing was run."
        lines += forecast(found, self.launcher, self.jobs[0].experiment.output)
        return "\n".join([*lines, *_request(self.launcher), *self.outlook(), last])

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
def planned(
    command: Command,
    live: UserObjects | None = None,
    moot: Unread = (),
    *,
    builder: Builder | None = None,
    checked: Grid | None = None,
    named: Collection[str] = (),
) -> Iterator[Sweep]:
    """The sweep, with every job checked. Within the block, the user's modules can be imported.

    Args:
        moot: the settings that the caller has no use for.
        builder: of an earlier sweep, whose models and data serve again.
        checked: the words that should have an effect, if they are not the command's.
        named: keys that progress lines give even if they have a single value.
    """
    composer, live, builder = (
        command.composer,
        live or UserObjects(),
        builder or Builder(Resources()),
    )
    resources = builder.resources
    with composer.importing():
        composed = live.sweep(composer, builder, command.axes)
        launcher, composed = launcher_of(composer, composed)
        origin = {
            "sweep": None if composer.name == "config" else composer.name,
            "words": []
            if composer.is_built_in
            else to_overrides(composer.file_words(composed[0].choices)),
            "config_dir": command.options.config_dir,
            "has_objects": any(own is not None for own in vars(live).values()),
        }
        dry_run = composed[0].config["dry_run"]
        with Complaints() as complaints:
            built = [
                (each, replace(own, swept=words, origin=origin))
                for each, words in zip(composed, _swept(composed, named), strict=True)
                if (own := _checkable(builder, each, complaints))
            ]
            experiments = [own for _, own in built]
            complaints.passes(check_launcher, launcher, experiments, dry_run)
            jobs = without_repeats(preflight(_at_one_rate(built, resources), resources, complaints))
            if dry_run and complaints:  # there will be no listing to show it
                for line in _request(launcher):
                    print(line, file=sys.stderr)
        jobs = split(jobs) if launcher.splits else jobs
        jobs = alike_together(jobs) if launcher.pack_size > 1 else jobs

        def unread_by(i: int) -> Unread:
            own = composed[i].config, experiments[i], resources, launcher.kind
            return [*moot, *live.unread(composer, composed[i]), *unread.by_job(*own)]

        warn_of_idle(composer, checked or command.axes, composed, unread_by)
        yield Sweep(
            composer.name, jobs, launcher, resources, dry_run, composed[0].config["estimate"]
        )


def _checkable(builder: Builder, composed: Composed, complaints: Complaints) -> Experiment | None:
    """Its experiment. If that fails for its data alone, one that lets the rest be checked."""
    try:
        return builder.experiment(composed)
    except InputError as error:
        complaints.add(error)
        data = {"name": composed.config["data"].get("name"), "_target_": Absent}
        config = composed.config | {"data": data | {"complaint": str(error)}}
    try:
        return builder.experiment(composed._replace(config=config))
    except InputError as error:
        complaints.add(error)
        return None


def _request(launcher: Launcher) -> list[str]:
    """A dry run needs no sbatch, as it may be made on any node."""
    if launcher.kind != "slurm" or shutil.which("sbatch"):
        return request(launcher)
    return [*request(launcher), "sbatch is not on PATH here. Launch from the cluster's login node."]


def _swept(composed: Sequence[Composed], named: Collection[str]) -> Iterator[list[str]]:
    """For each job, the words that tell it from the others of its method."""
    by_method = defaultdict(list)
    for choices, _ in composed:
        by_method[choices.get("method")].append(choices)
    keys = {name: {*differing(own), *named} - {*_IN_EVERY_TITLE} for name, own in by_method.items()}
    for choices, _ in composed:
        yield to_overrides({k: v for k, v in choices.items() if k in keys[choices.get("method")]})


def _at_one_rate(
    built: Sequence[tuple[Composed, Experiment]], resources: Resources
) -> list[Experiment]:
    """A method that never uses the rate runs only at the first of those that are swept."""
    seen, kept, uses = set[str](), [], dict[object, bool]()
    for (_, config), own in built:
        parts = map(id, (own.model, own.data, own.scenario))
        places = *parts, own.output, config["method"].get("_target_")
        key = repr([{**own.settings, "lr": None}, own.seed, own.domains, places])
        if key in seen and (method := (own.model, id(own.method))) not in uses:
            uses[method] = unread.Adapting.of(config, own, resources).uses_rate()
        if key not in seen or uses[own.model, id(own.method)]:
            kept.append(own)
        seen.add(key)
    return kept
