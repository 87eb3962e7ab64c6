"""A ledger: a CSV file with a line for each finished cell, small enough to commit.

What its cells have in common stands in a JSON file beside it.
"""

import csv
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from retta.errors import InputError, first_line, require
from retta.records.key import CellKey
from retta.records.lines import (
    COLUMNS,
    NUMBERS,
    ImpossibleValue,
    Line,
    Shared,
    compact,
    from_line,
    to_line,
)
from retta.records.record import Record
from retta.records.upgrade import may_mix_streams
from retta.system.files import read_json, require_writable, write_atomically
from retta.system.lines import read_lines
from retta.system.locks import claim

_NUMBER = re.compile(r"[\d.]+(e[+-]?\d+)?", re.IGNORECASE)


@dataclass(eq=False)
class _Entry:
    line: Line
    record: Record

    @cached_property
    def key(self) -> CellKey:
        """It is worked out from the record, since a spreadsheet may have spoilt the `cell`."""
        return self.record.key


class Ledger:
    """It is read and checked whole when it is opened. A symbolic link is followed."""

    def __init__(self, path: Path) -> None:
        require(
            path.suffix.lower() == ".csv" and not path.is_dir(),
            f"A ledger is a CSV file, and {path} is not. Name one, such as results/cells.csv.",
        )
        self.path = path.resolve()
        beside = [each.with_suffix(".settings.json") for each in (self.path, path)]
        self.shared_path = next(filter(Path.exists, beside), beside[0])
        self._lock = self.path.with_name(f".{self.path.name}.lock")
        self._entries: list[_Entry] = []
        self._read()

    @property
    def files(self) -> list[Path]:
        return [self.path, self.shared_path]

    @property
    def records(self) -> list[Record]:
        return [entry.record for entry in self._entries]

    def find(self, keys: Sequence[CellKey]) -> list[Record]:
        """Return the records of an episode's cells, or none unless it holds them all."""
        entries = [self._entries_of(key) for key in keys]
        if not all(entries):
            return []
        found = [max((e.record for e in alike), key=lambda r: len(r.measures)) for alike in entries]
        return [] if len(found) > 1 and may_mix_streams(found, self.records) else found

    def require_writable(self) -> None:
        for path in (*self.files, self._lock):
            require_writable(path, "give another file as ledger=FILE")

    def add(self, records: Sequence[Record]) -> None:
        """Enter records, each in place of an older one of its cell. Writers take turns."""
        if not any(map(self._is_news, records)):
            return
        with claim(self._lock, wait=True):
            self._read()
            for record in filter(self._is_news, records):
                self._enter(record)
            self._write()

    def _entries_of(self, key: CellKey) -> list[_Entry]:
        return [entry for entry in self._by_settings[key.settings] if key.admits(entry.key)]

    @cached_property
    def _by_settings(self) -> defaultdict[str, list[_Entry]]:
        found = defaultdict(list)
        for entry in self._entries:
            found[entry.key.settings].append(entry)
        return found

    def _is_news(self, record: Record) -> bool:
        if not (entries := self._entries_of(record.key)):
            return True
        kept = max((entry.record for entry in entries), key=lambda each: len(each.measures))
        if kept.finished_at != record.finished_at:
            return kept.finished_at < record.finished_at
        return (
            kept.traits.title != record.traits.title
            or not set(kept.held_out) >= set(record.held_out)
            or not kept.measures.keys() >= record.measures.keys()
        )

    def _enter(self, record: Record) -> None:
        line, shared = to_line(record)
        self._shared |= json.loads(compact(shared))
        key = record.key
        older = self._entries_of(key)
        if older:  # a user's own columns stay
            line = older[-1].line | line
        entry = _Entry(line, from_line(line, self._shared, self.path))
        place = self._entries.index(older[0]) if older else len(self._entries)
        self._entries.insert(place, entry)
        self._by_settings[key.settings].append(entry)
        for replaced in older:
            self._entries.remove(replaced)
            self._by_settings[key.settings].remove(replaced)

    def _write(self) -> None:
        """The shared entries go first, so that no line ever names one that is missing."""
        entries = (f"{json.dumps(name)}:{compact(entry)}" for name, entry in self._shared.items())
        write_atomically(self.shared_path, ("{\n" + ",\n".join(entries) + "\n}\n").encode())
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(entry.line for entry in self._entries)
        write_atomically(self.path, text.getvalue().encode(errors="backslashreplace"))

    def _read(self) -> None:
        """The lines come first, since what they name is written before them."""
        self._columns, lines = _read_table(self.path)
        shared = read_json(self.shared_path)
        require(
            isinstance(shared, dict) or not (lines or self.shared_path.exists()),
            f"{self.path} needs {self.shared_path.name} beside it, whole. Restore that file.",
        )
        self._shared: Shared = shared or {}
        known = {frozenset(entry.line.items()): entry for entry in self._entries}
        cells: dict[str, tuple[int, _Entry]] = {}
        for number, line in lines.items():
            entry = known.get(frozenset(line.items())) if known else None
            entry = entry or self._decoded(line, number)
            earlier_number, earlier = cells.setdefault(entry.line["cell"], (number, entry))
            if earlier is not entry and not _agree(earlier, entry):
                raise InputError(
                    f"Lines {earlier_number} and {number} of {self.path} are of one cell, and "
                    "they disagree. Delete the wrong one, or both to run the cell again."
                )
        self._entries = [entry for _, entry in cells.values()]
        vars(self).pop("_by_settings", None)

    def _decoded(self, line: Line, number: int) -> _Entry:
        try:
            record = from_line(line, self._shared, self.path)
            if _NUMBER.fullmatch(line["cell"]):  # a spreadsheet may have rounded an older digest
                line["cell"] = record.key.name
                record = from_line(line, self._shared, self.path)
        except InputError:
            raise
        except ImpossibleValue as error:
            raise InputError(
                f"Line {number} of {self.path} is damaged: {error}. Restore it, or delete it to "
                "run its cell again."
            ) from None
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"Line {number} of {self.path} is damaged, or {self.shared_path.name} is not the "
                "file that was written with it. Restore both, or delete that line."
            ) from error
        return _Entry(line, record)


def _read_table(path: Path) -> tuple[list[str], dict[int, Line]]:
    """Return the columns, and each line by its number, however a spreadsheet has saved them."""
    text = list(read_lines(path)) if path.exists() else []
    if not any(map(str.strip, text)):
        return list(COLUMNS), {}
    try:
        reader = csv.reader(text, delimiter=max(",;\t", key=text[0].count))
        columns = [name.strip() for name in next(reader)]
        require(
            set(columns) >= set(COLUMNS),
            f"{path} is not a ledger as retta writes it, with the columns "
            f"{', '.join(COLUMNS[:3])} and so on. Restore it, or name another file.",
        )
        rows = [(reader.line_num, row) for row in reader if any(row)]
    except csv.Error as error:
        raise InputError(f"{path} is not CSV: {first_line(error)}. Restore it.") from error
    return columns, dict(_as_lines(rows, columns, path))


def _as_lines(
    rows: Sequence[tuple[int, list[str]]], columns: Sequence[str], path: Path
) -> Iterator[tuple[int, Line]]:
    for number, row in rows:
        if any(row[len(columns) :]):
            raise InputError(
                f"Line {number} of {path} has more values than there are columns. "
                "Remove them, or give them a column."
            )
        line = dict.fromkeys(columns, "") | dict(zip(columns, row, strict=False))
        for column in ("cell", *NUMBERS):
            line[column] = line[column].strip().replace(",", ".")
        if line["cell"]:
            yield number, line


def _agree(one: _Entry, other: _Entry) -> bool:
    """Return whether two lines give one cell the same results. Their costs may differ."""

    def results(record: Record) -> dict[str, float | None]:
        names = ("samples", "accuracy", "top5_accuracy", "calibration_error")
        return {**record.metrics, **{name: getattr(record, name) for name in names}}

    ours, theirs = results(one.record), results(other.record)
    pairs = [(ours[name], theirs[name]) for name in ours.keys() & theirs.keys()]
    return one.key == other.key and all(
        a == b if a is None or b is None else math.isclose(a, b, rel_tol=1e-6) for a, b in pairs
    )
