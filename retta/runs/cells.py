"""The units of work, and what their folders say about them."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from retta import records
from retta.errors import require
from retta.records.ledger import Ledger
from retta.runs import checkpoints
from retta.runs.experiment import Settings, untitled
from retta.runs.status import note_unless_held
from retta.streams.scenario import Visit
from retta.streams.schedules import Leg
from retta.system.files import read_json, size_of, write_json
from retta.system.hashing import digest, without_nulls


def settings_digest(settings: Mapping[str, Any]) -> str:
    rate = settings.get("lr") if records.uses_rate(settings["method"]) else None
    return digest(without_nulls(untitled(settings) | {"lr": rate}))


@dataclass(frozen=True)
class Cell:
    """One scored visit to a domain, which leaves one record."""

    folder: Path
    visit: Visit
    settings: Settings
    hashes: Mapping[str, Any]  # of the data and the user's code, which settings cannot show
    needed: Sequence[str]  # the files that it must leave
    generated: bool  # whether any corruption in its episode is
    partial: bool
    ledger: Ledger | None = None
    held_out: Sequence[str] = ()

    @cached_property
    def key(self) -> str:
        """Its name in a ledger."""
        return digest([settings_digest(self.settings), self.hashes])[:12]

    def record(self) -> records.Record | None:
        """The record, if the cell is finished."""
        record = self.found()
        is_ours = record and self.is_described_by(record)
        if record and is_ours and self._whole(record) >= set(self.needed):
            return record
        needs_files = set(self.needed) - {records.TRACE}
        return self.ledger.record(self.key) if self.ledger and not needs_files else None

    def foreseen(self) -> records.Record:
        """What is known of its record before it runs."""
        own = {key: self.settings[key] for key in ("corruption", "after", "severity")}
        flags = {"generated": self.generated, "partial": self.partial}
        known = {"domain": self.visit.domain.name, "settings": self.settings, "hashes": self.hashes}
        return own | flags | known

    def found(self) -> records.Record | None:
        return records.read_record(self.folder / records.RESULT)

    def is_described_by(self, record: records.Record) -> bool:
        """A hash that an older record lacks is taken to agree."""
        agree = all(record["hashes"].get(key, own) == own for key, own in self.hashes.items())
        return agree and settings_digest(record["settings"]) == settings_digest(self.settings)

    def updated(self, record: records.Record) -> records.Record:
        """The record with today's title and held-out domains, which are saved for later reports."""
        method, change = self.settings["method"], records.Record()
        if digest(without_nulls(method)) != digest(without_nulls(record["settings"]["method"])):
            change["settings"] = record["settings"] | {"method": method}
        if not set(self.held_out) <= set(record["held_out"]):
            change["held_out"] = sorted({*self.held_out, *record["held_out"]})
        if not change:
            return record
        with suppress(OSError):
            if saved := read_json(path := self.folder / records.RESULT):
                write_json(path, saved | change)
        return record | change

    def drop_unless_whole(self, name: str) -> None:
        """Remove a file that an earlier try left half written."""
        record = self.found()
        if not (record and name in self._whole(record)):
            (self.folder / name).unlink(missing_ok=True)

    def _whole(self, record: records.Record) -> set[str]:
        """The files that are as they were when the record was written."""
        sizes = record["file_sizes"].items()
        return {name for name, size in sizes if size_of(self.folder / name) == size}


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

    @cached_property
    def identity(self) -> str:
        """Equal for equal work, wherever it is kept and whatever its title."""
        return digest([(settings_digest(cell.settings), cell.hashes) for cell in self.cells])

    @property
    def stamp(self) -> dict[str, str]:
        """What its checkpoints are marked with. The first release wrote only "identity"."""
        titled = [(without_nulls(cell.settings), cell.hashes["files"]) for cell in self.cells]
        first = settings_digest(self.cells[0].settings)
        return {"identity": digest(titled), "work": self.identity, "first_cell": first}

    def is_finished(self) -> bool:
        return all(cell.record() for cell in self.cells)

    def owns_folder(self) -> bool | None:
        """Whether the work in its folder is this episode's; None if there is none."""
        if not self.folder.is_dir():
            return None
        verdicts = [cell.is_described_by(found) for cell in self.cells if (found := cell.found())]
        if stamp := checkpoints.stamp_in(self.folder):
            key = "work" if "work" in stamp else "identity"
            verdicts.append(stamp[key] == self.stamp[key])
        return all(verdicts) if verdicts else None

    def require_folder(self) -> None:
        require(
            self.owns_folder() is not False,
            f"{self.folder} has been taken by a run on other data, code or settings. "
            "Run the command again, and it will choose another folder.",
        )

    def announce(self, launcher_lock: Path | None) -> None:
        """Make the folder, so that `retta status` can show it as waiting, and for what."""
        results = [str((c.folder / records.RESULT).relative_to(self.folder)) for c in self.cells]
        command = launcher_lock and os.path.relpath(launcher_lock, self.folder)
        waiting = {"state": "waiting", "detail": "", "command": command}
        note_unless_held(self.folder, title=self.title, results=results, **waiting)
