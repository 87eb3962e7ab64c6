"""The record of a finished cell."""

import hashlib
import platform
import warnings
from collections import Counter
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import retta
from retta import records
from retta.models.classifier import Classifier
from retta.runs import devices
from retta.runs.collapse import unadapted_predictions
from retta.runs.experiment import Experiment
from retta.runs.leg_scorer import CellScorer, LegScorer
from retta.system.files import size_of, write_json

_ALWAYS_COUNTED = ("steps", "updates", "forward", "backward", "skipped_empty", "skipped_non_finite")


def write_result(
    experiment: Experiment, classifier: Classifier, leg: LegScorer, own: CellScorer
) -> None:
    """The record goes last: a cell that has one is complete."""
    for_figures = own.scores.logits.result() | own.scores.calibration.bins()
    write_json(own.cell.folder / records.LOGITS, for_figures, indent=None)
    record = _record(experiment, classifier, leg, own)
    write_json(own.cell.folder / records.RESULT, record)
    if doubt := _doubt(record):
        warnings.warn(f"{record['method']} on {own.cell.visit.title} {doubt}", stacklevel=2)


def _doubt(record: records.Record) -> str:
    if record["collapsed"]:
        advice = " Try a lower lr." * bool(record["adapted"])
        return f"collapsed: adaptation narrowed its predictions to a few classes.{advice}"
    if record["constant"]:
        return (
            "predicts one class for nearly every input, and the unadapted model is little more "
            "varied. Unless the domain is that hard, check the weights, the input size and "
            "the normalisation."
        )
    if not records.is_stalled(record):
        return ""
    updated = f"updated in {records.percent_updated([record])} of its steps"
    if bad := record["counts"]["skipped_non_finite"]:
        return f"{updated}, and {bad} were not finite. Check the inputs, the lr and the precision."
    if (method := record["settings"]["method"]).get("capacity") and "period" in method:
        return f"{updated}, as it waits for method.period={method['period']} inputs. Raise samples."
    return f"{updated}. Check that its filters keep some inputs: see kept_share in trace.csv."


def _record(
    experiment: Experiment, classifier: Classifier, leg: LegScorer, own: CellScorer
) -> records.Record:
    cell, settings, learner = own.cell, own.cell.settings, leg.learner
    counts = learner.counts - Counter(leg.progress.counts_at_start)
    unadapted = partial(
        unadapted_predictions, learner, leg.stream, leg.cells.index(own), classifier.prepare
    )
    summary = own.scores.summary(unadapted)
    return {
        "format": records.FORMAT,
        "method": settings["method"]["name"],
        "domain": cell.visit.domain.name,
        "visit": cell.visit.number,
        **{key: settings[key] for key in ("corruption", "after", "severity", "seed")},
        **summary,
        "metrics": summary["metrics"] | own.probed,
        "stream_length": own.scores.length,
        "generated": cell.generated,
        "on_the_fly": own.samples.is_corrupted_as_read,
        "partial": cell.partial,
        "damaged": own.progress.damaged,
        "damaged_named": own.progress.damaged_named,
        "counts": dict.fromkeys(_ALWAYS_COUNTED, 0) | counts,
        "seconds": leg.progress.seconds,
        "share": own.scores.length / len(leg.stream.places),
        "peak_memory_bytes": leg.progress.peak_memory,
        "hardware": devices.describe(learner.device),
        "fused": leg.progress.fused,
        "deterministic": leg.progress.deterministic,
        "adapted": list(learner.parameters),
        "assumptions": [*classifier.assumptions, *own.samples.assumptions],
        "label_of": dict(own.samples.label_of),
        "chance_check": experiment.chance_check,
        "held_out": list(experiment.held_out),
        "default_lr": experiment.default_lr,
        "settings": settings,
        "overrides": list(experiment.overrides),
        "origin": dict(experiment.origin),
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
