"""What a leg of an episode, and each of its cells, has seen so far."""

import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from retta import records
from retta.data.samples import OUTLIER, UNLABELLED, Samples
from retta.errors import require
from retta.learner.learner import Learner
from retta.learner.losses import energy, entropy
from retta.runs.async_scorer import Notes
from retta.runs.cells import Cell
from retta.runs.checkpoints import section
from retta.runs.experiment import Experiment
from retta.runs.metrics import top1
from retta.runs.resumable_csv import ResumableCsv, Trace
from retta.runs.scores import Scores, as_number
from retta.streams.batches import Batch, Stream
from retta.streams.scenario import Visit
from retta.system import hardware
from retta.system.files import spreadsheet_text

_MEASURED = ("step", "samples", "accuracy", "entropy", "energy", "kept_share")
TRACE_COLUMNS = (*_MEASURED, "lambda1", "entropy_gradient_norm", "ssm_gradient_norm")
PREDICTION_COLUMNS = ("path", "label", "prediction", "class", "confidence")
_MOST_NAMED = 100  # damaged images that a record names; it counts all

TraceRow = dict[str, Any]


@dataclass
class CellProgress:
    damaged: int = 0
    damaged_named: list[str] = field(default_factory=list)
    journal_sizes: dict[str, int] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)  # the state of the user's own


@dataclass
class Progress:
    """The part of a checkpoint that is not tensors."""

    leg: int = 0
    step: int = 0
    seconds: float = 0.0
    peak_memory: int = 0
    fused: bool = False  # whether any step's score matching was
    deterministic: bool = False  # whether every step of the episode so far was
    counts_at_start: dict[str, int] = field(default_factory=dict)
    cells: list[CellProgress] = field(default_factory=list)

    def as_facts(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_facts(facts: dict[str, Any]) -> "Progress":
        return replace(Progress(**facts), cells=[CellProgress(**own) for own in facts["cells"]])


class CellScorer:
    """One cell's scores and journals."""

    def __init__(
        self, cell: Cell, samples: Samples, scores: Scores, progress: CellProgress, step: int
    ) -> None:
        self.cell, self.samples, self.scores, self.progress = cell, samples, scores, progress
        self.probed: dict[str, float | None] = {}  # metrics that the loop measures afterwards
        self._trace = Trace(cell.folder / records.TRACE, TRACE_COLUMNS, step)
        self._journals: dict[str, ResumableCsv] = {records.TRACE: self._trace}
        if (name := records.PREDICTIONS) in cell.needed:
            kept = progress.journal_sizes.get(name, 0)
            self._journals[name] = ResumableCsv(cell.folder / name, PREDICTION_COLUMNS, kept)
        else:
            cell.drop_unless_whole(name)

    def skip(self, message: str) -> None:
        self.progress.damaged += 1
        self.progress.damaged_named = [*self.progress.damaged_named, message][:_MOST_NAMED]
        warnings.warn(f"Skipped: {message}", stacklevel=2)

    def add(self, indices: list[int], logits: Tensor, of_step: Mapping[str, float]) -> TraceRow:
        labels = torch.from_numpy(self.samples.labels[indices])
        self.scores.update(logits, labels)
        (predicted, confidence), labelled = top1(logits), labels >= 0
        correct, finite = labelled & (predicted == labels), logits[predicted >= 0]
        row = {
            "samples": len(labels),
            "accuracy": 100 * float(correct[labelled].double().mean()) if labelled.any() else None,
            "entropy": float(entropy(finite).mean()),
            "energy": float(energy(finite).mean()),
            **of_step,
        }
        self._trace.add_step(row)
        if records.PREDICTIONS in self._journals:
            names = dict(enumerate(self.samples.class_names))
            columns = indices, labels.tolist(), predicted.tolist(), confidence.tolist()
            self._journals[records.PREDICTIONS].add(
                (
                    spreadsheet_text(self.samples.names[index]),
                    {UNLABELLED: None, OUTLIER: "outlier"}.get(label, label),
                    guess,
                    spreadsheet_text(names.get(guess, "")),
                    sureness,
                )
                for index, label, guess, sureness in zip(*columns, strict=True)
            )
        return row

    def flush(self) -> None:
        self.progress.journal_sizes = {name: log.flush() for name, log in self._journals.items()}


class LegScorer:
    """Deals each step's predictions out to the cells whose inputs they are."""

    def __init__(
        self,
        experiment: Experiment,
        cells: Sequence[Cell],
        stream: Stream,
        learner: Learner,
        classes: int,
        progress: Progress,
    ) -> None:
        self.stream, self.learner, self.progress, self.classes = stream, learner, progress, classes
        progress.cells = progress.cells or [CellProgress() for _ in cells]
        scores = [Scores(classes, stream.count(i), experiment.metrics) for i in range(len(cells))]
        parts = zip(cells, stream.sources, scores, progress.cells, strict=True)
        self.cells = [CellScorer(*own, progress.step) for own in parts]
        hardware.reset_peak_memory(learner.device)
        self._clock = time.perf_counter()

    def add(
        self, batch: Batch, logits: Tensor | None, notes: Notes
    ) -> list[tuple[Visit, TraceRow]]:
        """Take in one step, and return its row in the trace of each cell that it touched."""
        self.progress.step += 1
        for source, message in batch.damaged:
            self.cells[source].skip(message)
        if logits is None:
            return []
        require(
            logits.shape == (len(batch.indices), self.classes),
            f"The method returned shape {list(logits.shape)} for {len(batch.indices)} inputs and "
            f"{self.classes} classes. Its step must return the logits of the whole batch.",
        )
        of_step = {
            f"noted_{name}" if name in _MEASURED else name: as_number(value, f"The note '{name}'")
            for name, value in notes.items()
        }
        self.progress.fused |= bool(of_step.pop("fused", False))
        kept = of_step.pop("kept", len(logits) if self.learner.parameters else 0)
        of_step |= {"step": self.progress.step, "kept_share": kept / len(logits)}
        rows = []
        for source in batch.sources.unique().tolist():
            cell, own = self.cells[source], batch.sources == source
            row = cell.add(batch.indices[own].tolist(), logits[own].double(), of_step)
            rows.append((cell.cell.visit, row))
        return rows

    def accuracy(self) -> float | None:
        counts = [own.scores.accuracy for own in self.cells]
        labelled = sum(float(each.labelled) for each in counts)
        return 100 * sum(float(each.top1) for each in counts) / labelled if labelled else None

    def flush(self) -> None:
        """Bring the journals and `progress` up to date."""
        progress, now = self.progress, time.perf_counter()
        progress.seconds, self._clock = progress.seconds + now - self._clock, now
        progress.peak_memory = max(progress.peak_memory, hardware.peak_memory(self.learner.device))
        for own in self.cells:
            own.flush()

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """For work that is no part of the method's cost."""
        self.flush()
        seconds = self.progress.seconds
        yield
        self.progress.seconds, self._clock = seconds, time.perf_counter()

    def state(self) -> dict[str, Tensor]:
        """The scores' tensors. The rest of their state goes into `progress`."""
        state: dict[str, Tensor] = {}
        for number, own in enumerate(self.cells):
            own.progress.metrics, tensors = own.scores.state()
            state |= {f"{number}/{key}": value for key, value in tensors.items()}
        return state

    def load(self, state: Mapping[str, Tensor]) -> None:
        for number, own in enumerate(self.cells):
            own.scores.load(own.progress.metrics, section(state, f"{number}/"))
