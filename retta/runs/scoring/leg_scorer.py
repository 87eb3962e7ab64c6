"""What a leg of an episode, and each of its cells, has seen so far."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from retta.data.samples import OUTLIER, UNLABELLED, Samples
from retta.errors import require
from retta.learner.losses import energy, entropy
from retta.records import predictions
from retta.records.folders import PREDICTIONS, TRACE
from retta.runs.cells import Cell
from retta.runs.checkpoints import section
from retta.runs.experiment import Experiment
from retta.runs.lane import Lane
from retta.runs.meter import Meter
from retta.runs.scoring.metrics import top1
from retta.runs.scoring.resumable_csv import ResumableCsv, Trace
from retta.runs.scoring.scores import Scores, as_number
from retta.streams.batches import Batch, Stream
from retta.streams.scenario import Visit
from retta.system.files import size_of, spreadsheet_text

_MEASURED = ("step", "samples", "accuracy", "entropy", "energy", "kept_share")
# The last three are a method's notes, which the format promises to every trace.
TRACE_COLUMNS = (*_MEASURED, "lambda1", "entropy_gradient_norm", "ssm_gradient_norm")
PREDICTION_COLUMNS = ("path", "label", "prediction", "class", "confidence")
_ON_REQUEST = (PREDICTIONS, predictions.LOGITS, predictions.FEATURES)
_MOST_NAMED = 100  # damaged images that a record names; it counts all

TraceRow = dict[str, Any]


@dataclass
class Step:
    """One batch, and what came of it."""

    number: int  # from 0 within the leg
    batch: Batch
    logits: Tensor | None = None  # None if every input was damaged
    notes: dict[str, Tensor | float] = field(default_factory=dict)  # numbers for the trace
    # A row for each input, to keep beside its prediction; `PredictionWriter.add` has the names.
    columns: dict[str, Tensor] = field(default_factory=dict)
    rows: list[tuple[Visit, TraceRow]] = field(default_factory=list)  # in the traces, once scored


@dataclass
class CellProgress:
    damaged: int = 0
    damaged_named: list[str] = field(default_factory=list)
    journal_sizes: dict[str, int] = field(default_factory=dict)  # of the files that grow
    metrics: dict[str, Any] = field(default_factory=dict)  # the state of the user's own

    def can_continue(self, cell: Cell) -> bool:
        """Return whether each file that is to grow on has all that it had at this point."""
        names = {TRACE, *(name for name in _ON_REQUEST if name in cell.needed)}
        names |= self.journal_sizes.keys() & {predictions.ANSWERS}
        sizes = self.journal_sizes
        return all(size_of(cell.folder / name) >= sizes.get(name, math.inf) for name in names)


@dataclass
class Progress:
    """The part of a checkpoint that is not tensors."""

    leg: int = 0
    step: int = 0
    seconds: float = 0.0
    peak_memory: int = 0  # 0 if it is not known
    fused: bool = False  # whether any step's score matching was
    deterministic: bool = False  # whether every step of the episode so far was
    unsaved: str = ""  # why the checkpoint lacks the method's state, if it does
    counts_at_start: dict[str, int] = field(default_factory=dict)
    cells: list[CellProgress] = field(default_factory=list)

    def of_next_leg(self, counts: Mapping[str, int]) -> "Progress":
        return Progress(self.leg + 1, deterministic=self.deterministic, counts_at_start={**counts})

    def as_facts(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_facts(facts: dict[str, Any]) -> "Progress":
        return replace(Progress(**facts), cells=[CellProgress(**cell) for cell in facts["cells"]])


class CellScorer:
    """One cell's scores, and the files that grow with its stream."""

    def __init__(
        self, cell: Cell, samples: Samples, scores: Scores, progress: CellProgress, step: int
    ) -> None:
        self.cell, self.samples, self.scores, self.progress = cell, samples, scores, progress
        self.is_unlabelled = not (samples.labels >= 0).any()
        # What observers find at the end of the leg.
        self.observed: dict[str, dict[str, float | None]] = {}  # metrics, by what gave them
        self.collapse: dict[str, Any] = {}

        sizes = progress.journal_sizes
        self.trace = Trace(cell.folder / TRACE, TRACE_COLUMNS, step)
        self._table: ResumableCsv | None = None
        if (name := PREDICTIONS) in cell.needed:
            self._table = ResumableCsv(cell.folder / name, PREDICTION_COLUMNS, sizes.get(name, 0))
        self._answers: predictions.PredictionWriter | None = None
        if not step or predictions.ANSWERS in sizes:  # they are kept from the start or not at all
            self._answers = predictions.PredictionWriter(
                cell.folder,
                scores.classes,
                unadapted=self.is_unlabelled,
                logits=predictions.LOGITS in cell.needed,
                features=predictions.FEATURES in cell.needed,
                sizes=sizes,
            )

    @property
    def keeps_answers(self) -> bool:
        return self._answers is not None

    def skip(self, index: int, message: str) -> None:
        self.progress.damaged += 1
        if len(self.progress.damaged_named) < _MOST_NAMED:
            self.progress.damaged_named.append(self.samples.names[index])
        warnings.warn(f"Skipped: {message}", stacklevel=2)

    def add(
        self,
        indices: list[int],
        logits: Tensor,
        notes: Mapping[str, float],
        columns: Mapping[str, Tensor],
    ) -> TraceRow:
        """Take in the cell's part of a step, and return its row in the trace."""
        labels = torch.from_numpy(self.samples.labels[indices])
        self.scores.update(logits, labels)
        predicted, confidence = top1(logits)
        correct = (predicted == labels)[labels >= 0]
        finite = logits[predicted >= 0]
        row = {
            "samples": len(labels),
            "accuracy": 100 * float(correct.double().mean()) if len(correct) else None,
            "entropy": float(entropy(finite).mean()),
            "energy": float(energy(finite).mean()),
            **notes,
        }
        self.trace.add_step(row)
        answers = [part.numpy() for part in (labels, predicted, confidence)]
        if self._answers:
            more = {name: column.numpy() for name, column in columns.items()}
            self._answers.add(indices, *answers, logits=logits.numpy(), **more)
        if self._table:
            self._table.add(map(self._table_row, indices, *(part.tolist() for part in answers)))
        return row

    def flush(self) -> None:
        sizes = {TRACE: self.trace.flush()}
        if self._table:
            sizes[PREDICTIONS] = self._table.flush()
        if self._answers:
            sizes |= self._answers.flush()
        self.progress.journal_sizes = sizes

    def _table_row(self, index: int, label: int, guess: int, confidence: float) -> list[object]:
        names = self.samples.class_names
        return [
            spreadsheet_text(self.samples.names[index]),
            {UNLABELLED: None, OUTLIER: "outlier"}.get(label, label),
            guess,
            spreadsheet_text(names[guess] if 0 <= guess < len(names) else ""),
            confidence,
        ]


class LegScorer:
    """A lane's way through one leg. It deals each step out to the cells whose inputs it holds."""

    def __init__(
        self,
        experiment: Experiment,
        cells: Sequence[Cell],
        stream: Stream,
        lane: Lane,
        meter: Meter,
        progress: Progress,
    ) -> None:
        self.stream, self.lane, self.meter, self.progress = stream, lane, meter, progress
        self._classes = lane.classifier.classes
        progress.cells = progress.cells or [CellProgress() for _ in cells]
        self.cells = [
            CellScorer(
                cell,
                stream.parts[part],
                Scores(self._classes, stream.count(part), experiment.metrics),
                progress.cells[part],
                progress.step,
            )
            for part, cell in enumerate(cells)
        ]

    def add(self, step: Step) -> None:
        """Score a step, and give it its row in the trace of each cell that it touched."""
        batch, logits = step.batch, step.logits
        self.progress.step += 1
        for part, index, message in batch.damaged:
            self.cells[part].skip(index, message)
        if logits is None:
            return
        require(
            logits.shape == (len(batch.indices), self._classes),
            f"The method returned shape {list(logits.shape)} for {len(batch.indices)} inputs and "
            f"{self._classes} classes. Its step must return the logits of the whole batch.",
        )
        notes = {
            f"noted_{name}" if name in _MEASURED else name: as_number(value, f"The note '{name}'")
            for name, value in step.notes.items()
        }
        self.progress.fused |= bool(notes.pop("fused", False))
        kept = notes.pop("kept", len(logits) if self.lane.learner.parameters else 0)
        notes |= {"step": self.progress.step, "kept_share": kept / len(logits)}
        for part in batch.parts.unique().tolist():
            cell, rows = self.cells[part], batch.parts == part
            columns = {name: column[rows] for name, column in step.columns.items()}
            row = cell.add(batch.indices[rows].tolist(), logits[rows].double(), notes, columns)
            step.rows.append((cell.cell.visit, row))

    def accuracy(self) -> float | None:
        counts = [cell.scores.accuracy for cell in self.cells]
        labelled = sum(float(each.labelled) for each in counts)
        return 100 * sum(float(each.top1) for each in counts) / labelled if labelled else None

    def place(self, legs: int) -> str:
        """Return in words how far it is, in an episode of so many legs."""
        place = f"step {self.progress.step}/{len(self.stream)}"
        return f"{place} of part {self.progress.leg + 1}/{legs}" if legs > 1 else place

    def flush(self) -> None:
        """Bring the files and `progress` up to date."""
        self.progress.seconds = self.meter.seconds
        self.progress.peak_memory = self.meter.peak
        for cell in self.cells:
            cell.flush()

    def state(self) -> dict[str, Tensor]:
        """Return the scores' tensors. The rest of their state goes into `progress`."""
        state: dict[str, Tensor] = {}
        for number, cell in enumerate(self.cells):
            cell.progress.metrics, tensors = cell.scores.state()
            state |= {f"{number}/{key}": value for key, value in tensors.items()}
        return state

    def load(self, state: Mapping[str, Tensor]) -> None:
        for number, cell in enumerate(self.cells):
            cell.scores.load(cell.progress.metrics, section(state, f"{number}/"))
