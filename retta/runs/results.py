"""Writing the record of a finished cell."""

import hashlib
import math
import platform
import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import retta
from retta.records import predictions
from retta.records.folders import PREDICTIONS, TRACE, WEIGHTS, save_record
from retta.records.record import COUNTS, Measure, Record
from retta.runs.cells import Cell
from retta.system.files import size_of

# The results of each measure, by the names in `Request.measures`.
Measured = Mapping[str, Mapping[str, float | None]]

_ALWAYS_KEPT = (TRACE, predictions.ANSWERS)
_ON_REQUEST = (PREDICTIONS, WEIGHTS, predictions.LOGITS, predictions.FEATURES)


def write_record(
    cell: Cell, record: Record, measured: Measured, predictions_hash: str, update_period: int = 0
) -> Record:
    """Complete a cell's record and save it. It goes last, since a cell that has one is finished.

    Args:
        record: the cell's `foreseen` one, with what the run found.
        update_period: the inputs that the method gathers for an update, to explain a stall.
    """
    record = replace(
        record,
        hashes={**record.hashes, "predictions": predictions_hash},
        counts={**dict.fromkeys(COUNTS, 0), **record.counts},
        adapted_tensors=len(record.adapted),
        file_sizes=_keep_files(cell, predictions_hash),
        versions=_versions(),
    )
    if earlier := cell.in_folder() or cell.in_ledger:  # it ran again for a file or a measure
        record = replace(
            record,
            metrics=earlier.metrics,
            measures=earlier.measures,
            held_out=sorted({*record.held_out, *earlier.held_out}),
        )
    record = add_measures(cell, record, measured)
    if doubt := _doubt(record, update_period):
        warnings.warn(f"{record.method} on {cell.visit.title} {doubt}", stacklevel=2)
    return record


def add_measures(cell: Cell, record: Record, measured: Measured) -> Record:
    """Save a record with these results, in place of any that their measures gave before."""
    request = cell.request
    given = {name for results in measured.values() for name in results}
    others = record.measuring(
        name
        for name, measure in record.measures.items()
        if name not in measured and given.isdisjoint(measure.results)
    )
    metrics, measures = dict(others.metrics), dict(others.measures)
    for name, results in measured.items():
        metrics |= results
        measures[name] = Measure(request.measures[name], list(results), request.measuring.get(name))
    changed = [path for code in request.code.values() for path in code.changed_files()]
    if changed:
        warnings.warn(
            f"{changed[0]} changed while the command ran, so the cells that read it will not be "
            "reused. A file that a setting names counts as an input.",
            stacklevel=2,
        )
    record = replace(
        record,
        metrics=metrics,
        measures=measures,
        reusable=record.reusable and not changed,
        # This machine's clock may be behind that of the one which made the request.
        finished_at=math.ceil(100 * max(time.time(), request.made_at + 0.001)) / 100,
    )
    save_record(cell.folder, record)
    return record


def _keep_files(cell: Cell, predictions_hash: str) -> dict[str, int]:
    """Remove the files of other runs unless they agree with this one, and return the sizes."""
    kept = {*_ALWAYS_KEPT, *cell.needed}
    earlier = cell.in_folder()
    if earlier and earlier.hashes.get("predictions") == predictions_hash:
        kept |= cell.whole_files(earlier)
    for name in set(_ON_REQUEST) - kept:
        (cell.folder / name).unlink(missing_ok=True)
    sizes = {name: size_of(cell.folder / name) for name in sorted(kept)}
    return {name: size for name, size in sizes.items() if size >= 0}


def _doubt(record: Record, update_period: int) -> str:
    """Return what a user should check about a result, to follow its cell's name."""
    if record.collapsed:
        advice = " Try a lower lr." if record.adapted else ""
        return f"collapsed: adaptation narrowed its predictions to a few classes.{advice}"
    if record.constant:
        return (
            "predicts one class for nearly every input, and the unadapted model is little more "
            "varied. Unless the domain is that hard, check the weights, the input size and "
            "the normalisation."
        )
    if not record.is_stalled:
        return ""
    share = record.counts["updates"] / max(record.updates_due, record.counts["updates"], 1)
    updated = f"updated in {math.floor(1000 * share) / 10:g}% of its steps"
    if bad := record.counts["skipped_non_finite"]:
        return f"{updated}, and {bad} were not finite. Check the inputs, the lr and the precision."
    if update_period > max(record.samples / record.share, record.settings["batch_size"]):
        return f"{updated}, as it waits for {update_period} inputs. Raise samples."
    return f"{updated}. Check that its filters keep some inputs: see kept_share in trace.csv."


@cache
def _versions() -> dict[str, str]:
    ours = {
        "retta": retta.__version__,
        "revision": _revision(),
        "python": platform.python_version(),
    }
    return ours | {p: version(p) for p in ("torch", "torchvision", "timm", "numpy", "pillow")}


def _revision() -> str:
    """Return a digest of retta's own source, which is the same in a checkout and in a wheel.

    Its letter keeps a spreadsheet from taking it for a number.
    """
    content, package = hashlib.sha256(), Path(retta.__file__).parent
    for path in sorted(package.rglob("*.py")):
        content.update(path.relative_to(package).as_posix().encode() + path.read_bytes())
    return f"r{content.hexdigest()[:11]}"
