"""A few real steps of an experiment, in a folder that is thrown away, to see what they cost."""

import json
import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from torch import Tensor

from retta.records.record import Record
from retta.runs import devices
from retta.runs.cells import Episode, LegCells
from retta.runs.experiment import Experiment
from retta.runs.lane import Lane, trial_lane
from retta.runs.leg_scorer import LegScorer, Step
from retta.runs.loggers import Logger
from retta.runs.loop import Loop
from retta.runs.metrics import PLANE_POINTS
from retta.runs.observers import Observer
from retta.runs.pace import Clock, Pace
from retta.runs.plan import Planner
from retta.runs.repeatable import repeatable_kernels
from retta.runs.resources import Resources
from retta.streams.batches import Batch, Stream
from retta.system import hardware
from retta.system.files import size_of
from retta.system.signals import Signals

_FEWEST_CLEAN = 16


class DiskUse(NamedTuple):
    """The bytes that a cell leaves."""

    fixed: float
    per_input: float
    per_point: float  # of those that are kept for the figures

    def of(self, inputs: int) -> float:
        return self.fixed + inputs * self.per_input + min(inputs, PLANE_POINTS) * self.per_point


@dataclass(frozen=True)
class Sample:
    lane: Lane  # as the steps left it
    records: Sequence[Record]  # of the leg's cells
    inputs: int
    pace: Pace
    step_seconds: Sequence[float]  # in the method alone, the first step included
    seconds: float  # in all, with reading, scoring and writing, but not building the lane
    build_seconds: float  # on up to `clean_inputs(experiment)` clean inputs
    peak_memory: int | None  # the lane's own
    process_memory: int
    disk: DiskUse


def sample_steps(
    experiment: Experiment,
    steps: int,
    resources: Resources | None = None,
    leg: int = 0,
    clock: Clock = time.monotonic,
) -> Sample:
    """Run the loop on the first steps of a leg, from a fresh lane. Raise whatever they raise.

    `leg` counts through all the experiment's episodes.
    """
    resources = resources or Resources()
    with (
        TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore"),
        repeatable_kernels(experiment.deterministic),
    ):
        brief = replace(
            experiment, output=Path(folder), ledger=None, probe=False, checkpoint_seconds=math.inf
        )
        episodes = Planner(resources).plan(brief)
        alone = [replace(episode, legs=[each]) for episode in episodes for each in episode.legs]
        return _Sampling(brief, resources, steps, clock).sample(alone[leg])


def clean_inputs(experiment: Experiment) -> int:
    """Return how many clean inputs a sample's method is given at most."""
    return max(2 * experiment.batch_size, _FEWEST_CLEAN)


class _Silent(Logger):
    def say(self, message: str) -> None:
        pass

    def say_once(self, message: str, said: set[str]) -> None:
        pass


class _Sampling(Loop, Observer):
    """The loop on a stream that is cut short, with itself as one more observer."""

    def __init__(
        self, experiment: Experiment, resources: Resources, steps: int, clock: Clock
    ) -> None:
        super().__init__(experiment, resources, Signals(), _Silent(), clock)
        self._steps = steps
        self._step_seconds: list[float] = []
        self._build_seconds = 0.0
        self._process_memory = 0
        self._first_size = 0  # of the growing files, after the first step

    def sample(self, episode: Episode) -> Sample:
        start = self.clock()
        self.run_legs(episode, [*self.observers(episode), self])
        seconds = self.clock() - start - self._build_seconds
        leg = self._leg
        return Sample(
            lane=leg.lane,
            records=[record for cell in episode.cells if (record := cell.record())],
            inputs=len(leg.stream.places),
            pace=self.timings.pace(),
            step_seconds=self._step_seconds,
            seconds=seconds,
            build_seconds=self._build_seconds,
            peak_memory=leg.progress.peak_memory or None,
            process_memory=self._process_memory,
            disk=self._disk_use(leg),
        )

    def build(self) -> Lane:
        start, clean = self.clock(), clean_inputs(self.experiment)
        lane = trial_lane(self.experiment, self.resources, self.device, clean)
        self._build_seconds = self.clock() - start
        return lane

    def stream(self, lane: Lane, planned: LegCells) -> Stream:
        whole = super().stream(lane, planned)
        return replace(whole, places=whole.places[: self._steps * whole.batch_size])

    def predict(self, lane: Lane, batch: Batch) -> Tensor | None:
        start = self.clock()
        logits = super().predict(lane, batch)
        devices.synchronize(self.device)
        self._step_seconds.append(self.clock() - start)
        self._process_memory = max(self._process_memory, hardware.peak_memory(self.device))
        return logits

    def after_step(self, leg: LegScorer, step: Step) -> None:
        if step.number == 0:
            self._leg, self._first_size = leg, _growing_size(leg)

    def _disk_use(self, leg: LegScorer) -> DiskUse:
        later_inputs = max(len(leg.stream.places) - leg.stream.batch_size, 1)
        per_input = (_growing_size(leg) - self._first_size) / later_inputs
        fullest = max(leg.cells, key=lambda scorer: scorer.scores.length)
        figures = fullest.scores.logits.result()
        points = [*figures["energy"], *figures["entropy"]]
        growing = DiskUse(0, per_input, 2 * len(json.dumps(points)) / max(len(points), 1))
        written = sum(map(size_of, fullest.cell.folder.iterdir()))
        return growing._replace(fixed=written - growing.of(fullest.scores.length))


def _growing_size(leg: LegScorer) -> int:
    for cell in leg.cells:
        cell.flush()
    return sum(size for cell in leg.cells for size in cell.progress.journal_sizes.values())
