"""What a cell leaves when its leg ends. The record goes last: a cell that has one is complete."""

from collections import Counter
from dataclasses import replace

from retta.records import predictions
from retta.records.folders import LOGITS
from retta.runs import devices
from retta.runs.experiment import Experiment
from retta.runs.results import write_record
from retta.runs.scoring.leg_scorer import CellScorer, LegScorer
from retta.system.files import write_json


def write_cell(experiment: Experiment, leg: LegScorer, scorer: CellScorer) -> str:
    """Write a cell's last files and its record. Return what to tell the user of them, if any."""
    cell, samples, scores = scorer.cell, scorer.samples, scorer.scores
    seen = int(scores.accuracy.seen)
    for_figures = scores.logits.result() | scores.calibration.bins()
    write_json(cell.folder / LOGITS, for_figures, indent=None)
    remark = _write_answers(experiment, scorer, seen) if scorer.keeps_answers else ""

    classifier, learner, progress = leg.lane.classifier, leg.lane.learner, leg.progress
    counts = learner.counts - Counter(progress.counts_at_start)
    period = leg.lane.method.update_period(experiment.batch_size)
    record = replace(
        cell.foreseen,
        **scores.summary(),
        **scorer.collapse,
        summary=predictions.summarise(cell.folder, seen) if scorer.keeps_answers else {},
        stream_length=scores.length,
        on_the_fly=samples.is_corrupted_as_read,
        damaged=scorer.progress.damaged,
        damaged_named=scorer.progress.damaged_named,
        assumptions=[*classifier.assumptions, *samples.assumptions],
        label_of=dict(samples.label_of),
        chance_check=experiment.chance_check,
        counts=counts,
        updates_due=_updates_due(leg, counts["steps"], period),
        online=bool(learner.parameters) and leg.lane.method.is_online,
        adapted=list(learner.parameters),
        seconds=progress.seconds,
        share=scores.length / len(leg.stream.places),
        peak_memory_bytes=progress.peak_memory or None,
        hardware=devices.describe(learner.device),
        fused=progress.fused,
        deterministic=progress.deterministic,
    )
    measured = scores.added_results() | scorer.observed
    write_record(cell, record, measured, scores.hash.result()["predictions"], period)
    return remark


def _write_answers(experiment: Experiment, scorer: CellScorer, seen: int) -> str:
    folder, samples = scorer.cell.folder, scorer.samples
    inputs = predictions.Inputs(samples.names, samples.class_names, samples.columns)
    predictions.write_inputs(folder, experiment.output, inputs)
    if not scorer.is_unlabelled:
        return ""
    changed = predictions.write_changed(folder, seen, inputs)
    remark = f"{changed:,} of {seen:,} answers differ from the unadapted model's."
    return f"{remark} They are listed in {folder / predictions.CHANGED}" if changed else remark


def _updates_due(leg: LegScorer, steps: int, period: int) -> int:
    """Return how many updates the method could have made in the leg."""
    if not leg.lane.learner.parameters:
        return 0
    inputs = sum(int(cell.scores.accuracy.seen) for cell in leg.cells)
    return max(1, steps if period == leg.stream.batch_size else inputs // period)
