"""The record of a finished cell."""

import platform
import warnings
from collections import Counter
from functools import cache
from importlib.metadata import version

import retta
from retta import records
from retta.catalogue import CLEAN
from retta.files import size_of, write_json
from retta.runs import devices
from retta.runs.job import Job
from retta.runs.tally import CellTally, LegTally

_ALWAYS_COUNTED = ("steps", "updates", "forward", "backward", "skipped_empty", "skipped_non_finite")


def write_result(job: Job, leg: LegTally, own: CellTally) -> None:
    """The record goes last: a cell that has one is complete."""
    write_json(own.cell.folder / records.LOGITS, own.scores.logits_summary(), indent=None)
    record = _record(job, leg, own)
    write_json(own.cell.folder / records.RESULT, record)
    chance = 100 / len(own.scores.sums["sorted_logits"])
    is_easy = own.cell.stage.corruption == CLEAN and not job.data.outputs
    at_chance = record["accuracy"] is not None and record["accuracy"] < 1.1 * chance
    if is_easy and at_chance and record["samples"] >= 100:
        warnings.warn(
            "Accuracy on clean data is at chance. "
            "Check the weights, the normalisation and the order of the classes.",
            stacklevel=2,
        )


def _record(job: Job, leg: LegTally, own: CellTally) -> records.Record:
    cell, settings, learner = own.cell, own.cell.settings, leg.learner
    counts = learner.counts - Counter(leg.progress.counts_at_start)
    return {
        "format": records.FORMAT,
        "method": settings["method"]["name"],
        **{key: settings[key] for key in ("corruption", "after", "severity", "seed")},
        **own.scores.summary(),
        "stream_length": own.scores.length,
        "generated": cell.generated,
        "partial": cell.partial,
        "damaged": own.progress.damaged,
        "damaged_named": own.progress.damaged_named,
        "counts": dict.fromkeys(_ALWAYS_COUNTED, 0) | counts,
        "seconds": leg.progress.seconds,
        "share": own.scores.length / len(leg.stream.order),
        "peak_memory_bytes": leg.progress.peak_memory,
        "hardware": devices.describe(learner.device),
        "fused": leg.progress.fused,
        "adapted": list(learner.parameters),
        "settings": settings,
        "overrides": list(job.overrides),
        "hashes": {
            "weights": settings["model"]["weights"],
            "files": cell.files_hash,
            "inputs": own.samples.fingerprint,
            "predictions": own.scores.predictions_hash(),
        },
        "file_sizes": {
            name: size
            for name in (records.TRACE, records.PREDICTIONS, records.WEIGHTS)
            if (size := size_of(cell.folder / name)) >= 0
        },
        "versions": _versions(),
    }


@cache
def _versions() -> dict[str, str]:
    own = {"retta": retta.__version__, "python": platform.python_version()}
    return own | {p: version(p) for p in ("torch", "torchvision", "timm", "numpy", "pillow")}
