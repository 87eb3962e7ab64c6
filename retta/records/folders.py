"""A cell's folder: the names of its files, and finding the records under any folder."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from retta.errors import InputError, require
from retta.records.ledger import Ledger
from retta.records.record import Record
from retta.records.upgrade import upgrade
from retta.system.files import held_by, read_json, write_json

RESULT = "result.json"
TRACE = "trace.csv"
LOGITS = "logits.json"
PREDICTIONS = "predictions.csv"
WEIGHTS = "weights.safetensors"


def read_record(folder: str | Path) -> Record | None:
    """Return a cell's record, or None if its file is missing, torn or someone else's.

    Other tools write `format` too, so a record of any format is known by `versions.retta`.
    """
    path = f"{folder}/{RESULT}"
    try:
        stored = read_json(path)
        if not stored["versions"]["retta"]:
            return None
        return Record.from_json(upgrade(stored, path), Path(folder))
    except (TypeError, KeyError, AttributeError, RecursionError, IsADirectoryError):
        return None


def save_record(folder: Path, record: Record) -> None:
    write_json(folder / RESULT, record.to_json())


def find_records(*places: str | Path) -> Iterator[Record]:
    """Yield the records in folders and ledgers, each once however the places overlap."""
    require(places, "Give a run's output folder.")
    seen = set[str]()
    for given in places:
        place, is_empty = Path(given).expanduser(), True
        if not place.exists():
            raise InputError(
                f"There is no folder {place}. Give a run's output folder. {held_by(place.parent)}"
            )
        for record in records_under(place.resolve()) if place.is_dir() else Ledger(place).records:
            is_empty = False
            if (folder := str(record.folder)) not in seen:
                seen.add(folder)
                yield record
        if is_empty:
            raise InputError(
                f"There are no records under {place}. {held_by(place)} "
                "`retta status` shows unfinished runs."
            )


def records_under(folder: str | Path) -> Iterator[Record]:
    """Yield the records at any depth. A cell holds no others, so its folder is never listed."""
    try:
        if record := read_record(folder):
            yield record
            return
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except PermissionError as error:
        warnings.warn(f"{error.filename} may not be read, so it is left out.", stacklevel=2)
        return
    for entry in entries:
        if entry.name == RESULT:
            why = "is not a whole record of retta's, so it is left out"
            warnings.warn(f"{entry.path} {why}.", stacklevel=2)
        if entry.is_dir(follow_symlinks=False):
            yield from records_under(entry.path)
