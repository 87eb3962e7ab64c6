"""What a leg of an episode, and each of its cells, has seen so far."""

import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from retta import records
from retta.data.samples import UNLABELLED, Samples
from retta.data.scenario import Stage
from retta.files import spreadsheet_text
from retta.learner import Learner
from retta.runs import hardware
from retta.runs.behind import Notes
from retta.runs.cells import Cell
from retta.runs.job import Job
from retta.runs.journal import Journal
from retta.runs.scores import Scores
from retta.runs.stream import Batch, Stream

TRACE_COLUMNS = (
    *("step", "samples", "accuracy", "entropy", "energy", "kept_share"),
    *("lambda1", "entropy_gradient_norm", "ssm_gradient_norm"),
)
PREDICTION_COLUMNS = ("path", "label", "prediction", "class", "confidence")
_MOST_NAMED = 100  # damaged images that a record names; it counts all

TraceRow = dict[str, Any]


@dataclass
class CellProgress:
    damaged: int = 0
    damaged_named: list[str] = field(default_factory=list)
    journal_sizes: dict[str, int] = field(default_factory=dict)


@dataclass
class Progress:
    """The part of a checkpoint that is not tensors."""

    leg: int = 0
    step: int = 0
    seconds: float = 0.0
    peak_memory: int = 0
    fused: bool = False  # whether any step's score matching was
    counts_at_start: dict[str, int] = field(default_factory=dict)
    cells: list[CellProgress] = field(default_factory=list)

    def as_facts(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_facts(facts: dict[str, Any]) -> "Progress":
        return replace(Progress(**facts), cells=[CellProgress(**own) for own in facts["cells"]])


def journals_of(job: Job) -> dict[str, tuple[str, ...]]:
    if job.save_predictions:
        return {records.TRACE: TRACE_COLUMNS, records.PREDICTIONS: PREDICTION_COLUMNS}
    return {records.TRACE: TRACE_COLUMNS}


class CellTally:
    """One cell's scores and journals."""

    def __init__(
        self, job: Job, cell: Cell, samples: Samples, scores: Scores, progress: CellProgress
    ) -> None:
        self.cell, self.samples, self.scores, self.progress = cell, samples, scores, progress
        self._journals = {
            name: Journal(cell.folder / name, columns, progress.journal_sizes.get(name, 0))
            for name, columns in journals_of(job).items()
        }

    def skip(self, message: str) -> None:
        self.progress.damaged += 1
        self.progress.damaged_named = [*self.progress.damaged_named, message][:_MOST_NAMED]
        warnings.warn(f"Skipped: {message}", stacklevel=2)

    def add(self, indices: list[int], logits: Tensor, of_step: Mapping[str, float]) -> TraceRow:
        labels = torch.from_numpy(self.samples.labels[indices])
        predicted, confidence, row = self.scores.add(logits, labels)
        row |= of_step
        self._journals[records.TRACE].add([map(row.get, TRACE_COLUMNS)])
        if records.PREDICTIONS in self._journals:
            names = dict(enumerate(self.samples.class_names))
            columns = indices, labels.tolist(), predicted.tolist(), confidence.tolist()
            self._journals[records.PREDICTIONS].add(
                (
                    spreadsheet_text(self.samples.names[index]),
                    None if label == UNLABELLED else label,
                    guess,
                    spreadsheet_text(names.get(guess, "")),
                    sureness,
                )
                for index, label, guess, sureness in zip(*columns, strict=True)
            )
        return row

    def flush(self) -> None:
        self.progress.journal_sizes = {name: log.flush() for name, log in self._journals.items()}


class LegTally:
    """Deals each step's predictions out to the cells whose inputs they are."""

    def __init__(
        self,
        job: Job,
        cells: Sequence[Cell],
        stream: Stream,
        learner: Learner,
        classes: int,
        progress: Progress,
    ) -> None:
        self.stream, self.learner, self.progress = stream, learner, progress
        progress.cells = progress.cells or [CellProgress() for _ in cells]
        self.cells = [
            CellTally(job, cell, stream.sources[i], Scores(classes, stream.count(i)), own)
            for i, (cell, own) in enumerate(zip(cells, progress.cells, strict=True))
        ]
        hardware.reset_peak_memory(learner.device)
        self._clock = time.perf_counter()

    def add(
        self, batch: Batch, logits: Tensor | None, notes: Notes
    ) -> list[tuple[Stage, TraceRow]]:
        """Take in one step, and return its row in the trace of each cell that it touched."""
        self.progress.step += 1
        for source, message in batch.damaged:
            self.cells[source].skip(message)
        if logits is None:
            return []
        of_step = {name: float(value) for name, value in notes.items()}
        self.progress.fused |= bool(of_step.pop("fused", False))
        kept = of_step.pop("kept", len(logits) if self.learner.parameters else 0)
        of_step |= {"step": self.progress.step, "kept_share": kept / len(logits)}
        rows = []
        for source in batch.sources.unique().tolist():
            cell, own = self.cells[source], batch.sources == source
            row = cell.add(batch.indices[own].tolist(), logits[own], of_step)
            rows.append((cell.cell.stage, row))
        return rows

    def accuracy(self) -> float | None:
        right, labelled = (
            sum(float(own.scores.sums[name]) for own in self.cells) for name in ("top1", "labelled")
        )
        return 100 * right / labelled if labelled else None

    def flush(self) -> None:
        """Bring the journals and `progress` up to date."""
        progress, now = self.progress, time.perf_counter()
        progress.seconds, self._clock = progress.seconds + now - self._clock, now
        progress.peak_memory = max(progress.peak_memory, hardware.peak_memory(self.learner.device))
        for own in self.cells:
            own.flush()
