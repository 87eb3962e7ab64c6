"""Showing how a job goes: a bar in the terminal, the logger's rows and the status file."""

import time
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from retta.runs.cells import Episode
from retta.runs.experiment import Experiment
from retta.runs.loggers import Logger
from retta.runs.observers import Observer
from retta.runs.pace import Clock, Timings
from retta.runs.scoring.leg_scorer import LegScorer, Step
from retta.runs.status import note_status

_STATUS_SECONDS = 2  # between two notes of progress


class Display(Observer):
    """Reports each step, and the time that the job has left.

    Args:
        inputs: of each leg of the episode, and then of each leg that the job has yet to run.
    """

    def __init__(
        self,
        experiment: Experiment,
        episode: Episode,
        inputs: Sequence[int],
        logger: Logger,
        timings: Timings,
        clock: Clock,
    ) -> None:
        self._experiment = experiment
        self._episode = episode
        self._inputs = inputs
        self._logger = logger
        self._timings = timings
        self._clock = clock
        self._note_at = clock()
        self._bar: tqdm[Any] | None = None

    def before_step(self, leg: LegScorer, step: Step) -> None:
        if self._bar is None:
            names = {scorer.cell.visit.domain.name for scorer in leg.cells}
            domain = "mixed" if len(names) > 1 else min(names)
            method = self._experiment.settings["method"]["name"]
            title = " ".join([str(method), domain, *self._experiment.swept])
            total = len(leg.stream)
            self._bar = tqdm(
                desc=title, total=total, initial=step.number, leave=False, disable=None
            )

    def after_step(self, leg: LegScorer, step: Step) -> None:
        assert self._bar is not None
        for visit, row in step.rows:
            self._logger.step(visit, row)
        if (accuracy := leg.accuracy()) is not None:
            self._bar.set_postfix_str(f"accuracy {accuracy:.1f}%", refresh=False)
        self._bar.update()
        if self._clock() >= self._note_at:
            place = leg.place(len(self._episode.legs))
            ends_at = self._ends_at(leg)
            note_status(self._episode.folder, progress=place, accuracy=accuracy, ends_at=ends_at)
            if ends_at is not None:
                self._note_at = self._clock() + _STATUS_SECONDS

    def end_of_leg(self, leg: LegScorer) -> None:
        self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _ends_at(self, leg: LegScorer) -> float | None:
        """Return when the job is likely to end, in seconds since 1970."""
        if not self._timings.is_warm:
            return None
        here, *later = self._inputs[leg.progress.leg :]
        left = (1 - leg.progress.step / len(leg.stream)) * here + sum(later)
        return time.time() + self._timings.pace().seconds_for(left)
