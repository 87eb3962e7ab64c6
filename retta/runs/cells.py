"""The units of work, and what their folders say about them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retta import records
from retta.data.scenario import Stage
from retta.errors import require
from retta.files import size_of
from retta.hashing import digest, without_nulls
from retta.runs import checkpoints
from retta.runs.claims import claim, lock_of, note_status


@dataclass(frozen=True)
class Cell:
    """One stage of an episode, which leaves one record."""

    folder: Path
    stage: Stage
    settings: dict[str, Any]
    files_hash: str
    needed: Sequence[str]  # the files that it must leave
    generated: bool  # whether any corruption in its episode is
    partial: bool

    def record(self) -> records.Record | None:
        """The record, if the cell is finished."""
        record = records.read_record(self.folder / records.RESULT)
        return record if record and self._whole_files(record) >= set(self.needed) else None

    def drop_unless_whole(self, name: str) -> None:
        """Remove a file that an earlier try left half written."""
        record = records.read_record(self.folder / records.RESULT)
        if not (record and name in self._whole_files(record)):
            (self.folder / name).unlink(missing_ok=True)

    def _whole_files(self, record: records.Record) -> set[str]:
        """The files that are as they were when the record was written."""
        sizes = record["file_sizes"].items()
        return {name for name, size in sizes if size_of(self.folder / name) == size}


@dataclass(frozen=True)
class Episode:
    """The cells between two resets. It is the unit that is claimed and checkpointed."""

    folder: Path
    title: str
    legs: Sequence[Sequence[Cell]]

    @property
    def cells(self) -> list[Cell]:
        return [cell for leg in self.legs for cell in leg]

    @property
    def identity(self) -> str:
        return digest([(without_nulls(cell.settings), cell.files_hash) for cell in self.cells])

    def is_finished(self) -> bool:
        return all(cell.record() for cell in self.cells)

    def announce(self) -> None:
        """Make the folder, so that `retta status` can show it as waiting."""
        self.folder.mkdir(parents=True, exist_ok=True)
        results = [str((c.folder / records.RESULT).relative_to(self.folder)) for c in self.cells]
        with claim(lock_of(self.folder)) as is_ours:
            if is_ours:
                note_status(
                    self.folder, title=self.title, results=results, state="waiting", detail=""
                )

    def require_same_data(self) -> None:
        """The folder's name covers the settings and the weights; this covers the data."""
        found = [(records.read_record(c.folder / records.RESULT), c) for c in self.cells]
        changed = any(record and record["hashes"]["files"] != c.files_hash for record, c in found)
        require(
            not changed and checkpoints.identity_in(self.folder) in (None, self.identity),
            f"{self.folder} holds work on other data or settings than this command's. "
            "Delete that folder, choose another output=DIR, or tell the data apart with "
            "data.name=NAME.",
        )
