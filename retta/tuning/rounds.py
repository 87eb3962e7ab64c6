"""The searches of one command, run side by side: each round is an ordinary sweep."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from statistics import fmean
from typing import NamedTuple

from retta.config.builder import Builder
from retta.config.command import Command
from retta.config.overrides import Grid
from retta.data.samples import UNLABELLED
from retta.errors import require
from retta.runs.cells import Episode
from retta.runs.job import Failures
from retta.sweep import Sweep, planned
from retta.tuning.search import Search
from retta.tuning.studies import Study


class Unfinished(NamedTuple):
    sweep: Sweep
    failures: Failures | None  # None if it was a dry run, or was only submitted


class Rounds:
    def __init__(
        self, command: Command, builder: Builder, studies: Sequence[Study], budget: int
    ) -> None:
        self.command = command
        self.builder = builder
        self.searches = [(study, Search(study.space, budget)) for study in studies]

    def check(self) -> None:
        """Raise now the complaints about any value that a later round might try."""
        rows = [study.row(example) for study, _ in self.searches for example in study.examples()]
        with self._planned(rows, self.command.axes) as sweep:
            for experiment in {job.experiment.data: job.experiment for job in sweep.jobs}.values():
                samples = sweep.resources.opener(experiment)(experiment.domains[0])
                require(
                    UNLABELLED not in samples.labels,
                    "Settings are chosen by accuracy, and this data has no labels. "
                    "Tune on data that has some.",
                )

    def run(self) -> Unfinished | None:
        """Run the rounds. Return None if all finished, or else the one that did not."""
        while True:
            asked = [(study, search, search.ask()) for study, search in self.searches]
            rows = [study.row(each) for study, _, candidates in asked for each in candidates]
            if not rows:
                return None
            with self._planned(rows) as sweep:
                if not sweep.dry_run:
                    failures = sweep.run()
                    if failures is None or sweep.failure_report(failures):
                        return Unfinished(sweep, failures)
                elif not all(episode.is_finished() for episode in sweep.episodes):
                    return Unfinished(sweep, None)
            scores = map(_score, sweep.episodes_by_row)
            for _, search, candidates in asked:
                search.tell(candidates, [next(scores) for _ in candidates])
            print(self.progress(), file=sys.stderr)

    def progress(self) -> str:
        done = sum(len(search.scores) for _, search in self.searches)
        total = sum(search.budget for _, search in self.searches)
        return f"{done} of {total} candidates are scored."

    def _planned(
        self, rows: list[Grid], typed: Grid | None = None
    ) -> AbstractContextManager[Sweep]:
        """Plan the rows, which hold all the overrides. Warn of `typed` ones without effect."""
        command = self.command._replace(composer=self.command.composer.with_rows(rows), axes={})
        searched = {key for study, _ in self.searches for key in study.space}
        return planned(command, builder=self.builder, checked=typed, named=searched, is_search=True)


def _score(episodes: Sequence[Episode]) -> float:
    """Return the mean accuracy, rounded so that a ledger gives the same search as the records."""
    records = (record for episode in episodes for record in episode.records())
    return round(fmean(record.accuracy or 0 for record in records if not record.after), 5)
