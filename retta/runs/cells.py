"""The units of work, and what their folders say about them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from retta.errors import require
from retta.records.folders import RESULT, TRACE, read_record, save_record
from retta.records.key import CellKey, Settings
from retta.records.predictions import Inputs
from retta.records.record import Record
from retta.records.upgrade import is_older_stamp_of, may_mix_streams
from retta.runs import checkpoints
from retta.runs.checkpoints import Checkpoint
from retta.runs.code.digest import Code
from retta.runs.status import note_unless_held
from retta.streams.scenario import Visit
from retta.streams.schedules import Leg
from retta.system.files import size_of
from retta.system.hashing import digest, without_nulls


@dataclass(frozen=True)
class Request:
    """What a command asks of each cell of one job, beyond being that cell."""

    files: Sequence[str]  # that a cell must leave
    measures: Mapping[str, str]  # the digest of each metric, the probe and the cosines, by name
    measuring: Settings  # the settings that ask for those
    probed: str | None  # a digest of the probe's clean inputs
    code: Mapping[str, Code]  # of the job's parts
    made_at: float
    rerun: bool

    def allows(self, record: Record) -> bool:
        """Return whether a record of the right cell may stand for a run."""
        return record.finished_at >= self.made_at or (record.reusable and not self.rerun)

    def covers(self, other: "Request") -> bool:
        return self.measures.items() >= other.measures.items() and {*self.files} >= {*other.files}

    def unmeasured(self, record: Record) -> list[str]:
        measured = {name: measure.digest for name, measure in record.measures.items()}
        return [name for name, wanted in self.measures.items() if measured.get(name) != wanted]


@dataclass(frozen=True)
class Cell:
    """One scored visit to a domain, which leaves one record."""

    folder: Path
    visit: Visit
    key: CellKey
    foreseen: Record  # all that is known of its record before it runs
    inputs: Inputs
    request: Request
    in_ledger: Record | None = None

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.foreseen.settings

    @property
    def needed(self) -> Sequence[str]:
        return self.request.files

    def record(self) -> Record | None:
        """Return its record if it is finished, with all the files and measures that are asked."""
        request, found = self.request, self.in_folder()
        if found and not request.unmeasured(found) and self.whole_files(found) >= {*request.files}:
            return found
        entered = self.in_ledger
        if entered and not request.unmeasured(entered) and {*request.files} <= {TRACE}:
            return entered
        return None

    def in_folder(self) -> Record | None:
        """Return the record in its folder, if that is of this cell and may stand for a run."""
        found = read_record(self.folder)
        return (
            found if found and self.key.admits(found.key) and self.request.allows(found) else None
        )

    def whole_files(self, record: Record) -> set[str]:
        """Return the names of the files that are as they were when the record was written."""
        sizes = record.file_sizes.items()
        return {name for name, size in sizes if size_of(self.folder / name) == size}

    def updated(self, record: Record) -> Record:
        """Return a record with today's title and held-out domains, and save those for reports."""
        foreseen = self.foreseen
        today = replace(
            record,
            settings={**record.settings, "method": foreseen.settings["method"]},
            hashes={**record.hashes, **self.key.hashes},
            traits=foreseen.traits,
            held_out=sorted({*record.held_out, *foreseen.held_out}),
            folder=self.folder,
        )
        methods = (digest(without_nulls(each.settings["method"])) for each in (record, today))
        is_changed = len(set(methods)) > 1 or set(today.held_out) != set(record.held_out)
        if is_changed and record is not self.in_ledger:
            with suppress(OSError):
                save_record(self.folder, today)
        return today


class LegCells(NamedTuple):
    leg: Leg
    cells: Sequence[Cell]


@dataclass(frozen=True)
class Episode:
    """The cells between two resets. It is the unit that is claimed and checkpointed."""

    folder: Path
    title: str
    legs: Sequence[LegCells]

    @cached_property
    def cells(self) -> list[Cell]:
        return [cell for _, cells in self.legs for cell in cells]

    @property
    def request(self) -> Request:
        return self.cells[0].request

    @cached_property
    def identity(self) -> str:
        """A digest of its cells' keys, which is equal for equal work."""
        return digest([(cell.key.settings, cell.key.hashes) for cell in self.cells])

    @property
    def stamp(self) -> dict[str, str]:
        """What its checkpoints are marked with."""
        return {
            "identity": self.identity,
            "first_cell": self.cells[0].key.settings,
            "measures": digest(self.request.measures),
            "made_at": repr(self.request.made_at),
        }

    def is_finished(self) -> bool:
        return all(cell.record() for cell in self.cells)

    def finished_records(self) -> list[Record]:
        """Return the records of its finished cells, with whatever they have measured."""
        return [cell.updated(record) for cell in self.cells if (record := cell.record())]

    def records(self) -> list[Record]:
        """Return the records of its finished cells, as a run in an empty folder would."""
        return [record.measuring(self.request.measures) for record in self.finished_records()]

    def checkpoints(self) -> Iterator[Checkpoint]:
        """Yield the checkpoints that it may resume from, the latest first."""
        request = self.request

        def accepts(stamp: Mapping[str, str]) -> bool:
            is_allowed = not request.rerun or float(stamp.get("made_at", 0)) >= request.made_at
            measures = self.stamp["measures"]  # an older stamp's identity covered them
            return is_allowed and self._is_on(stamp) and stamp.get("measures", measures) == measures

        return checkpoints.intact(self.folder, accepts)

    def moved_to(self, folder: Path) -> "Episode":
        def moved(cell: Cell) -> Cell:
            return replace(cell, folder=folder / cell.folder.relative_to(self.folder))

        legs = [LegCells(leg, list(map(moved, cells))) for leg, cells in self.legs]
        return Episode(folder, self.title, legs)

    def owns_folder(self) -> bool | None:
        """Return whether the work in its folder is this episode's, or None if there is none."""
        if not self.folder.is_dir():
            return None
        found = [(cell, record) for cell in self.cells if (record := read_record(cell.folder))]
        verdicts = [cell.key.admits(record.key) for cell, record in found]
        if stamp := checkpoints.stamp_in(self.folder):
            verdicts.append(self._is_on(stamp))
        neighbours = (read_record(path.parent) for path in self.folder.glob(f"*/{RESULT}"))
        if may_mix_streams([record for _, record in found], filter(None, neighbours)):
            return False
        return all(verdicts) if verdicts else None

    def require_folder(self) -> None:
        require(
            self.owns_folder() is not False,
            f"{self.folder} has been taken by a run on other data, code or settings. "
            "Run the command again, and it will choose another folder.",
        )

    def announce(self, launcher_lock: Path | None) -> None:
        """Make the folder, so that `retta status` can show it as waiting, and for what."""
        results = [str((cell.folder / RESULT).relative_to(self.folder)) for cell in self.cells]
        command = launcher_lock and os.path.relpath(launcher_lock, self.folder)
        waiting = {"state": "waiting", "detail": "", "command": command}
        note_unless_held(self.folder, title=self.title, results=results, **waiting)

    def _is_on(self, stamp: Mapping[str, str]) -> bool:
        """Return whether a checkpoint's stamp is this episode's."""
        if not checkpoints.is_older(stamp):
            return stamp["identity"] == self.identity
        records = [cell.foreseen for cell in self.cells]
        return is_older_stamp_of(stamp, records, self.request.measuring, self.request.probed)
