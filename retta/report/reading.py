"""Finding the records under folders."""

import gc
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from retta.errors import InputError, require
from retta.records import RESULT, Record, read_record
from retta.records.ledger import Ledger
from retta.system.files import held_by


@contextmanager
def collector_paused() -> Iterator[None]:
    """Records hold no cycles, yet the garbage collector would search them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def find_records(*folders: str | Path) -> list[Record]:
    """Each record gains its absolute `folder`, and comes once however the folders overlap."""
    require(folders, "Give a run's output folder.")
    found: dict[str, Record] = {}
    for given in folders:
        folder = Path(given).expanduser()
        if not folder.exists():
            raise InputError(
                f"There is no folder {folder}. Give a run's output folder. {held_by(folder.parent)}"
            )
        real = folder.resolve()
        records = _records_under(real) if folder.is_dir() else Ledger(real).records
        own = {str(record["folder"]): record for record in records}
        if not own:
            raise InputError(
                f"There are no records under {folder}. {held_by(folder)} "
                "`retta status` shows unfinished runs."
            )
        found |= own
    return list(found.values())


def _records_under(folder: Path) -> Iterator[Record]:
    """A cell holds no others, so its folder is never listed, which halves the disk's work."""
    try:
        if record := read_record(folder / RESULT):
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
            yield from _records_under(folder / entry.name)
