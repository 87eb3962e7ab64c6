"""A few real steps of an experiment, in a folder that is thrown away, to see what they cost."""

import itertools
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from retta import records
from retta.data.samples import spread
from retta.runs import devices
from retta.runs.async_scorer import AsyncScorer
from retta.runs.cells import LegCells
from retta.runs.experiment import Experiment
from retta.runs.leg_scorer import LegScorer, Progress
from retta.runs.loggers import Logger
from retta.runs.loop import Loop
from retta.runs.method_inputs import source_count
from retta.runs.metrics import PLANE_POINTS
from retta.runs.repeatable import repeatable_kernels
from retta.runs.resources import Resources
from retta.runs.results import write_result
from retta.system.files import size_of
from retta.system.signals import Signals

_MOST_LEGS = 5  # a filter keeps more inputs in some domains than in others
_SECONDS_A_LEG, _ENOUGH_SECONDS = 0.2, 10
_BYTES_A_POINT = 17  # in logits.json


@dataclass
class Costs:
    once: float = 0  # seconds to prepare the method, which the jobs of a sweep share
    warm_up: float = 0  # seconds by which a process's first step is slower
    per_input: float = 0  # seconds, without reading it
    per_leg: float = 0
    memory: int = 0
    cell_bytes: float = 0
    step_bytes: float = 0
    input_bytes: float = 0
    checkpoint_bytes: int = 0

    def disk(self, inputs: int, steps: int) -> float:
        """Of one cell."""
        points = _BYTES_A_POINT * min(inputs, PLANE_POINTS)
        return self.cell_bytes + points + steps * self.step_bytes + inputs * self.input_bytes


class _Silent(Logger):
    def say(self, message: str) -> None:
        pass


def costs_of(experiment: Experiment, legs: Sequence[LegCells], resources: Resources) -> Costs:
    recipe, source = experiment.method, resources.source(experiment)
    clean = source_count(recipe, source) if source else 0
    few = min(clean, 2 * experiment.batch_size)
    with (
        TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore"),
        repeatable_kernels(experiment.deterministic),
    ):
        own = replace(experiment, method=replace(recipe, source_samples=few), output=Path(folder))
        loop = Loop(own, resources, Signals(), _Silent())
        costs = _Trial(loop).run([legs[i] for i in spread(len(legs), _MOST_LEGS)])
    costs.once = loop.preparing_seconds * (clean / few if few else 1)
    return costs


class _Trial:
    def __init__(self, loop: Loop) -> None:
        self.loop, self.costs = loop, Costs()
        self.steps: list[tuple[float, int]] = []  # the seconds and the inputs of each
        self.overheads: list[float] = []
        # A method that gathers inputs is cheap until its update is due.
        method = getattr(loop.method, "base", loop.method)
        period = getattr(method, "period", 1) if hasattr(method, "capacity") else 1
        self.cycle = max(period, getattr(method, "window", 1) * (loop.experiment.batch_size == 1))

    def run(self, legs: Sequence[LegCells]) -> Costs:
        for number, leg in enumerate(legs):
            if sum(seconds for seconds, _ in self.steps[1:]) < _ENOUGH_SECONDS:
                self._run_leg(leg, self.loop.experiment.output / str(number))
        (first, size), *later = self.steps
        seconds, inputs = map(sum, zip(*later or self.steps, strict=True))
        costs, state = self.costs, self.loop.learner.live_state()
        costs.per_input, costs.per_leg = seconds / inputs, min(self.overheads)
        costs.warm_up = max(0, first - size * costs.per_input)
        costs.checkpoint_bytes = 2 * sum(tensor.nbytes for tensor in state.values())
        return costs

    def _run_leg(self, leg: LegCells, folder: Path) -> None:
        loop, start = self.loop, time.perf_counter()
        cells = [replace(cell, folder=folder / str(i)) for i, cell in enumerate(leg.cells)]
        tally = loop.tally(leg._replace(cells=cells), Progress())
        tally.flush()
        heads = {name: size_of(cells[0].folder / name) for name in cells[0].needed}
        overhead = time.perf_counter() - start
        self._adapt(tally)
        start = time.perf_counter()
        tally.flush()
        own = max(tally.cells, key=lambda each: float(each.scores.accuracy.seen))
        if seen := int(own.scores.accuracy.seen):
            write_result(loop.experiment, loop.classifier, tally, own)
            self.overheads.append(overhead + time.perf_counter() - start)
            self._note_sizes(own.cell.folder, heads, seen, tally.progress.step)
        self.costs.memory = max(self.costs.memory, tally.progress.peak_memory)

    def _adapt(self, tally: LegScorer) -> None:
        device, warm_up = self.loop.learner.device, int(not self.steps)
        spent, seen = 0.0, 0
        for number in itertools.islice(range(len(tally.stream)), 10 * self.cycle + 100):
            batch = next(tally.stream.batches(number, device, 0))
            start = time.perf_counter()
            with AsyncScorer(tally.add, device) as scoring:  # type: ignore[arg-type]
                self.loop.step(tally, batch, scoring, number)
            devices.synchronize(device)
            self.steps.append((time.perf_counter() - start, max(len(batch.indices), 1)))
            if number >= warm_up:
                spent, seen = spent + self.steps[-1][0], seen + self.steps[-1][1]
                if spent >= _SECONDS_A_LEG and seen % self.cycle < self.steps[-1][1] <= seen:
                    return

    def _note_sizes(self, folder: Path, heads: dict[str, int], inputs: int, steps: int) -> None:
        costs, grown = (
            self.costs,
            {name: size_of(folder / name) - size for name, size in heads.items()},
        )
        costs.step_bytes = grown[records.TRACE] / steps
        costs.input_bytes = grown.get(records.PREDICTIONS, 0) / inputs
        costs.cell_bytes = 0
        growing = costs.disk(inputs, steps)
        costs.cell_bytes = sum(map(size_of, folder.iterdir())) - growing
        if records.WEIGHTS in heads:
            weights = self.loop.classifier.trained.state_dict().values()
            costs.cell_bytes += sum(tensor.nbytes for tensor in weights)
