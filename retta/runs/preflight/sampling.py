"""A few real steps of an experiment, in a folder that is thrown away, to see what they cost."""

import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from torch import Tensor

from retta.methods.state import Unsaveable
from retta.records.folders import WEIGHTS
from retta.records.record import Record
from retta.runs import devices
from retta.runs.cells import Episode, LegCells
from retta.runs.experiment import Experiment
from retta.runs.lane import Lane, trial_lane
from retta.runs.loggers import Logger
from retta.runs.loop import Loop
from retta.runs.method_inputs import source_count
from retta.runs.pace import Clock, Pace
from retta.runs.plan import Planner
from retta.runs.repeatable import repeatable_kernels
from retta.runs.resources import Resources
from retta.streams.batches import Batch, Stream
from retta.system import hardware
from retta.system.files import size_of
from retta.system.signals import Signals

_FEWEST_CLEAN = 16


@dataclass(frozen=True)
class Sample:
    records: Sequence[Record]  # of the leg's cells
    pace: Pace
    step_seconds: Sequence[float]  # in the method alone, the first step included
    seconds: float  # in all, with reading, scoring and writing, but not building the lane
    build_seconds: float  # as if the method had been given all its clean inputs
    update_period: int
    process_memory: int  # at its peak
    state_bytes: int  # in a checkpoint
    cell_bytes: float  # that a cell leaves on the disk, however short it is
    input_bytes: float  # that each input adds to those


def sample_steps(
    experiment: Experiment,
    steps: int,
    resources: Resources | None = None,
    leg: int = 0,
    clock: Clock = time.monotonic,
    whole_batches: bool = True,
) -> Sample:
    """Run the loop on the first steps of a leg, from a fresh lane. Raise whatever they raise.

    `leg` counts through all the experiment's episodes. Without `whole_batches`, a method that
    takes one input at a time gets one a step: on a CPU, its batch can take an hour.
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
        return _Sampling(brief, resources, steps, clock, whole_batches).sample(alone[leg])


class _Silent(Logger):
    def say(self, message: str) -> None:
        pass

    def say_once(self, message: str, said: set[str]) -> None:
        pass


class _Sampling(Loop):
    """The loop on a stream that is cut short, with few clean inputs, and with each step timed."""

    def __init__(
        self,
        experiment: Experiment,
        resources: Resources,
        steps: int,
        clock: Clock,
        whole_batches: bool,
    ) -> None:
        super().__init__(experiment, resources, Signals(), _Silent(), clock)
        self._steps = steps
        self._whole_batches = whole_batches
        self._clean = max(2 * experiment.batch_size, _FEWEST_CLEAN)
        self._step_seconds: list[float] = []
        self._build_seconds = 0.0
        self._memory = 0

    def sample(self, episode: Episode) -> Sample:
        experiment, start = self.experiment, self.clock()
        lane = self.run_legs(episode, self.observers(episode))
        seconds = self.clock() - start - self._build_seconds
        source = self.resources.source(experiment)
        all_clean = source_count(experiment.method, source) if source else 0
        records = episode.records()
        written = sum(size_of(path) for cell in episode.cells for path in cell.folder.iterdir())
        sizes = (item for record in records for item in record.file_sizes.items())
        growing = sum(size for name, size in sizes if name != WEIGHTS)
        try:
            state = lane.state.live()
        except Unsaveable:
            state = {}
        return Sample(
            records=records,
            pace=self.timings.pace(),
            step_seconds=self._step_seconds,
            seconds=seconds,
            build_seconds=self._build_seconds * max(1, all_clean / self._clean),
            update_period=lane.method.update_period(experiment.batch_size),
            process_memory=self._memory,
            state_bytes=sum(tensor.nbytes for tensor in state.values()),
            cell_bytes=(written - growing) / len(records),
            input_bytes=growing / sum(record.stream_length for record in records),
        )

    def build(self) -> Lane:
        start = self.clock()
        lane = trial_lane(self.experiment, self.resources, self.device, self._clean)
        self._build_seconds = self.clock() - start
        return lane

    def stream(self, lane: Lane, planned: LegCells) -> Stream:
        whole = super().stream(lane, planned)
        size = whole.batch_size
        if not self._whole_batches and lane.method.update_period(size) == 1:
            size = 1
        return replace(whole, places=whole.places[: self._steps * size], batch_size=size)

    def predict(self, lane: Lane, batch: Batch) -> Tensor | None:
        start = self.clock()
        logits = super().predict(lane, batch)
        devices.synchronize(self.device)
        self._step_seconds.append(self.clock() - start)
        self._memory = max(self._memory, hardware.peak_memory(self.device))
        return logits
