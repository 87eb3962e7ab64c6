"""The searches of one command, run side by side: each round is an ordinary sweep."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from statistics import fmean

from retta.config.builder import Builder
from retta.config.command import Command
from retta.config.launching import launcher_of
from retta.config.overrides import Choices, Grid
from retta.runs.job import Failures
from retta.runs.plan import Planner
from retta.sweep import Sweep, planned
from retta.tuning.search import Search
from retta.tuning.studies import Study


class Rounds:
    def __init__(
        self, command: Command, builder: Builder, studies: Sequence[Study], budget: int
    ) -> None:
        self.command, self.builder = command, builder
        self.searches = [(study, Search(study.space, budget)) for study in studies]

    def check(self) -> None:
        """Meet now the complaints about any value that a later round might try."""
        rows = [study.row(own) for study, _ in self.searches for own in study.examples()]
        with self._planned(rows, self.command.axes):
            pass

    def run(self) -> tuple[Sweep, Failures | None] | None:
        """None once all rounds are done, or else the one that was not, with what came of it."""
        while asked := [(study, s, own) for study, s in self.searches if (own := s.ask())]:
            with self._planned([study.row(c) for study, _, own in asked for c in own]) as sweep:
                if sweep.dry_run and not all(each.is_finished() for each in sweep.episodes):
                    return sweep, None
                failures = {} if sweep.dry_run else sweep.run()
            if failures is None or sweep.failure_report(failures):
                return sweep, failures
            for study, search, candidates in asked:
                search.tell(candidates, [self._score(study, own) for own in candidates])
            print(self.progress(), file=sys.stderr)
        return None

    def progress(self) -> str:
        done = sum(len(search.scores) for _, search in self.searches)
        return (
            f"{done} of {sum(search.budget for _, search in self.searches)} candidates are scored."
        )

    def _planned(
        self, rows: list[Grid], typed: Grid | None = None
    ) -> AbstractContextManager[Sweep]:
        """The rows hold all the words. Those `typed` are only checked for having an effect."""
        command = self.command._replace(composer=self.command.composer.with_rows(rows), axes={})
        searched = {key for study, _ in self.searches for key in study.space}
        return planned(command, builder=self.builder, checked=typed, named=searched)

    def _score(self, study: Study, candidate: Choices) -> float:
        """Rounded, so that a ledger's figures give the same search as the records do."""
        composed = self.command.composer.with_rows([study.row(candidate)]).sweep({})
        _, composed = launcher_of(self.command.composer, composed)  # its device sets the precision
        plans = map(Planner(self.builder.resources).plan, map(self.builder.experiment, composed))
        cells = (cell for plan in plans for episode in plan for cell in episode.cells)
        records = (cell.record() for cell in cells if not cell.visit.after)
        return round(fmean(record["accuracy"] or 0 for record in records if record), 5)
