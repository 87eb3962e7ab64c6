"""What a cell has seen so far, and the files it leaves."""

import platform
import time
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

import retta
from retta import records
from retta.catalogue import CLEAN
from retta.data.samples import UNLABELLED
from retta.files import spreadsheet_text, write_json
from retta.learner import Learner
from retta.runs import hardware
from retta.runs.job import Job
from retta.runs.journal import Journal
from retta.runs.plan import Cell
from retta.runs.scores import Scores
from retta.runs.stream import Batch, Stream

TRACE_COLUMNS = (
    *("step", "samples", "accuracy", "entropy", "energy", "kept_share"),
    *("lambda1", "entropy_gradient_norm", "ssm_gradient_norm"),
)
PREDICTION_COLUMNS = ("path", "label", "prediction", "class", "confidence")
_MOST_NAMED = 100  # damaged images that a record names; it counts all


@dataclass
class Progress:
    """The part of a checkpoint that is not tensors."""

    cell: int = 0
    step: int = 0
    seconds: float = 0.0
    peak_memory: int = 0
    damaged: int = 0
    damaged_named: list[str] = field(default_factory=list)
    counts_at_start: dict[str, int] = field(default_factory=dict)
    journal_sizes: dict[str, int] = field(default_factory=dict)


def journals_of(job: Job) -> dict[str, tuple[str, ...]]:
    if job.save_predictions:
        return {records.TRACE: TRACE_COLUMNS, records.PREDICTIONS: PREDICTION_COLUMNS}
    return {records.TRACE: TRACE_COLUMNS}


class Tally:
    def __init__(
        self,
        job: Job,
        cell: Cell,
        stream: Stream,
        learner: Learner,
        classes: int,
        progress: Progress,
    ) -> None:
        self.job, self.cell, self.stream = job, cell, stream
        self.learner, self.progress = learner, progress
        self.scores = Scores(classes, len(stream.order))
        self._journals = {
            name: Journal(cell.folder / name, columns, progress.journal_sizes.get(name, 0))
            for name, columns in journals_of(job).items()
        }
        hardware.reset_peak_memory(learner.device)
        self._clock = time.perf_counter()

    def add(self, batch: Batch, logits: Tensor | None) -> Mapping[str, Any] | None:
        """Take in one step, and return its row of the trace."""
        progress, samples = self.progress, self.stream.samples
        progress.step += 1
        progress.damaged += len(batch.damaged)
        progress.damaged_named = (progress.damaged_named + batch.damaged)[:_MOST_NAMED]
        for message in batch.damaged:
            warnings.warn(f"Skipped: {message}", stacklevel=2)
        if logits is None:
            return None
        labels = torch.from_numpy(samples.labels[batch.indices])
        predicted, confidence, row = self.scores.add(logits.cpu(), labels)
        notes = {name: float(value) for name, value in self.learner.notes.items()}
        kept = notes.pop("kept", len(labels) if self.learner.parameters else 0)
        row |= notes | {"step": progress.step, "kept_share": kept / len(labels)}
        self._journals[records.TRACE].add([map(row.get, TRACE_COLUMNS)])
        if self.job.save_predictions:
            names = dict(enumerate(samples.class_names))
            columns = batch.indices, labels.tolist(), predicted.tolist(), confidence.tolist()
            self._journals[records.PREDICTIONS].add(
                (
                    spreadsheet_text(samples.names[index]),
                    None if label == UNLABELLED else label,
                    guess,
                    spreadsheet_text(names.get(guess, "")),
                    sureness,
                )
                for index, label, guess, sureness in zip(*columns, strict=True)
            )
        return row

    def flush(self) -> None:
        """Bring the journals and `progress` up to date."""
        progress, now = self.progress, time.perf_counter()
        progress.seconds, self._clock = progress.seconds + now - self._clock, now
        progress.peak_memory = max(progress.peak_memory, hardware.peak_memory(self.learner.device))
        progress.journal_sizes = {name: log.flush() for name, log in self._journals.items()}

    def finish(self) -> None:
        """The record goes last: a cell that has one is complete."""
        self.flush()
        write_json(self.cell.folder / records.LOGITS, self.scores.logits_summary(), indent=None)
        record = self._record()
        write_json(self.cell.folder / records.RESULT, record)
        chance = 100 / len(self.scores.sums["sorted_logits"])
        is_easy = self.cell.stage.corruption == CLEAN and not self.job.data.outputs
        at_chance = record["accuracy"] is not None and record["accuracy"] < 1.1 * chance
        if is_easy and at_chance and record["samples"] >= 100:
            warnings.warn(
                "Accuracy on clean data is at chance. "
                "Check the weights, the normalisation and the order of the classes.",
                stacklevel=2,
            )

    def _record(self) -> records.Record:
        settings, progress, samples = self.cell.settings, self.progress, self.stream.samples
        counts = self.learner.counts - Counter(progress.counts_at_start)
        usual = ("steps", "updates", "forward", "backward", "skipped_empty", "skipped_non_finite")
        packages = ("torch", "torchvision", "timm", "numpy", "pillow")
        return {
            "format": records.FORMAT,
            "method": settings["method"]["name"],
            **{key: settings[key] for key in ("corruption", "after", "severity", "seed")},
            **self.scores.summary(),
            "stream_length": len(self.stream.order),
            "generated": self.cell.generated,
            "partial": self.cell.partial,
            "damaged": progress.damaged,
            "damaged_named": progress.damaged_named,
            "counts": dict.fromkeys(usual, 0) | counts,
            "seconds": progress.seconds,
            "peak_memory_bytes": progress.peak_memory,
            "hardware": hardware.describe(self.learner.device),
            "adapted": list(self.learner.parameters),
            "settings": settings,
            "overrides": list(self.job.overrides),
            "hashes": {
                "weights": settings["model"]["weights"],
                "files": self.cell.files_hash,
                "inputs": samples.fingerprint,
                "predictions": self.scores.predictions_hash(),
            },
            "versions": {"retta": retta.__version__, "python": platform.python_version()}
            | {package: version(package) for package in packages},
        }
