"""The record of a finished cell."""

import hashlib
import platform
import warnings
from collections import Counter
from functools import cache
from importlib.metadata import version
from pathlib import Path

import retta
from retta import records
from retta.catalogue import CLEAN
from retta.files import size_of, write_json
from retta.runs import devices
from retta.runs.experiment import Experiment
from retta.runs.tally import CellTally, LegTally

_ALWAYS_COUNTED = ("steps", "updates", "forward", "backward", "skipped_empty", "skipped_non_finite")


def write_result(experiment: Experiment, leg: LegTally, own: CellTally) -> None:
    """The record goes last: a cell that has one is complete."""
    write_json(own.cell.folder / records.LOGITS, own.scores.logits.result(), indent=None)
    record = _record(experiment, leg, own)
    write_json(own.cell.folder / records.RESULT, record)
    chance = 100 / own.scores.classes
    is_easy = own.cell.visit.domain.name == CLEAN and not own.cell.settings["data"].get("subset")
    at_chance = record["accuracy"] is not None and record["accuracy"] < 1.1 * chance
    if is_easy and at_chance and record["samples"] >= 100:
        warnings.warn(
            "Accuracy on clean data is at chance. "
            "Check the weights, the normalisation and the order of the classes.",
            stacklevel=2,
        )


def _record(experiment: Experiment, leg: LegTally, own: CellTally) -> records.Record:
    cell, settings, learner = own.cell, own.cell.settings, leg.learner
    counts = learner.counts - Counter(leg.progress.counts_at_start)
    return {
        "format": records.FORMAT,
        "method": settings["method"]["name"],
        "domain": cell.visit.domain.name,
        "visit": cell.visit.number,
        **{key: settings[key] for key in ("corruption", "after", "severity", "seed")},
        **own.scores.summary(),
        "stream_length": own.scores.length,
        "generated": cell.generated,
        "partial": cell.partial,
        "damaged": own.progress.damaged,
        "damaged_named": own.progress.damaged_named,
        "counts": dict.fromkeys(_ALWAYS_COUNTED, 0) | counts,
        "seconds": leg.progress.seconds,
        "share": own.scores.length / len(leg.stream.places),
        "peak_memory_bytes": leg.progress.peak_memory,
        "hardware": devices.describe(learner.device),
        "fused": leg.progress.fused,
        "adapted": list(learner.parameters),
        "settings": settings,
        "overrides": list(experiment.overrides),
        "hashes": {
            "weights": settings["model"]["weights"],
            **cell.hashes,
            "inputs": own.samples.fingerprint,
            **own.scores.hash.result(),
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
    own = {"retta": retta.__version__, "revision": _revision(), "python": platform.python_version()}
    return own | {p: version(p) for p in ("torch", "torchvision", "timm", "numpy", "pillow")}


def _revision() -> str:
    """A digest of retta's own source, so it is the same in a checkout and in a wheel."""
    content, package = hashlib.sha256(), Path(retta.__file__).parent
    for path in sorted(package.rglob("*.py")):
        content.update(path.relative_to(package).as_posix().encode() + path.read_bytes())
    return content.hexdigest()[:12]
