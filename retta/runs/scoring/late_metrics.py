"""Metrics that are asked of a finished cell, computed from the logits that it kept."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from retta.records.folders import TRACE
from retta.records.predictions import ANSWERS, LOGITS
from retta.records.record import Record
from retta.runs.cells import Cell, Episode
from retta.runs.experiment import Experiment
from retta.runs.results import add_measures
from retta.runs.scoring.scores import measure


def add_late_metrics(experiment: Experiment, episode: Episode) -> bool:
    """Finish an episode without running it, if it lacks only metrics. Return whether it did."""
    metrics = {f"metrics.{name}" for name in experiment.metrics}
    lacking: list[tuple[Cell, Record]] = []
    for cell in (cell for cell in episode.cells if not cell.record()):
        record = cell.in_folder()
        if (
            record is None
            or not cell.whole_files(record) >= {*cell.needed, ANSWERS, LOGITS}
            or not metrics >= {*cell.request.unmeasured(record)}
        ):
            return False
        lacking.append((cell, record))
    for cell, record in lacking:
        classes = np.load(cell.folder / LOGITS, mmap_mode="r").shape[1]
        measured = measure(experiment.metrics, classes, record.stream_length, _batches(cell.folder))
        add_measures(cell, record, measured)
    return True


def _batches(folder: Path) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the logits and the labels, in the batches in which the run scored them."""
    logits, answers = (np.load(folder / name, mmap_mode="r") for name in (LOGITS, ANSWERS))
    start = 0
    with (folder / TRACE).open(encoding="utf-8", errors="replace") as trace:
        for step in csv.DictReader(trace):
            batch = slice(start, start + int(float(step["samples"])))
            yield torch.tensor(logits[batch]), torch.tensor(answers["label"][batch].astype(int))
            start = batch.stop
