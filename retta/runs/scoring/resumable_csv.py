"""CSV files that grow with the stream and can be cut back to a checkpoint."""

import csv
import io
import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from retta.system.files import spreadsheet_text


class ResumableCsv:
    """Appends rows to the first `keep` bytes of a file. They wait in memory until `flush`."""

    _MOST_WAITING = 2**16  # characters

    def __init__(self, path: Path, columns: Sequence[str], keep: int = 0) -> None:
        self.path, self._waiting = path, io.StringIO()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.truncate(path, keep)
        if keep == 0:
            self.add([columns])

    def add(self, rows: Iterable[Iterable[object]]) -> None:
        cells = (map(_written, row) for row in rows)
        csv.writer(self._waiting, lineterminator="\n").writerows(cells)
        if self._waiting.tell() > self._MOST_WAITING:
            self.flush()

    def flush(self) -> int:
        """Put every row on the disk, and return the file's size."""
        with self.path.open("ab") as file:
            file.write(self._waiting.getvalue().encode(errors="surrogateescape"))
            file.flush()
            os.fsync(file.fileno())
            self._waiting = io.StringIO()
            return file.tell()


class Trace(ResumableCsv):
    """A row per step, which begins with its number. It gains a column for each new name.

    Gaining one moves every row, so the file is cut back by step and not by size.
    """

    def __init__(self, path: Path, columns: Sequence[str], step: int = 0) -> None:
        self.path, self.columns = path, list(columns)
        self._sums: dict[str, float] = {}
        self._counts = Counter[str]()
        if step:
            self._rewrite(step)
            with path.open(encoding="utf-8", errors="replace") as file:
                for row in csv.DictReader(file):
                    self._count(row)
        super().__init__(path, columns, keep=path.stat().st_size if step else 0)

    def add_step(self, row: Mapping[str, object]) -> None:
        row = {spreadsheet_text(" ".join(name.split())): value for name, value in row.items()}
        if new := [name for name in row if name not in self.columns]:
            self.flush()
            self._rewrite(float("inf"), new)
        self.add([map(row.get, self.columns)])
        self._count({name: _written(value) for name, value in row.items()})

    def means(self, names: Iterable[str]) -> dict[str, float | None]:
        """Return the mean of each of these columns that has a finite value."""
        counted = (name for name in names if self._counts[name])
        return {name: float(_written(self._sums[name] / self._counts[name])) for name in counted}

    def _count(self, row: Mapping[str, str]) -> None:
        """Add up the values as they are written, so that a resumed trace has the same sums."""
        for name, text in row.items():
            if text and math.isfinite(value := float(text)):
                self._sums[name] = self._sums.get(name, 0.0) + value
                self._counts[name] += 1

    def _rewrite(self, last_step: float, new: Sequence[str] = ()) -> None:
        def is_kept(line: str) -> bool:
            step = line.partition(",")[0]
            return line.endswith("\n") and step.isdecimal() and int(step) <= last_step

        temporary = self.path.with_name(".trace.tmp")
        with self.path.open(encoding="utf-8", errors="replace") as old:
            self.columns = [*next(csv.reader([old.readline()])), *new]
            with temporary.open("w", encoding="utf-8") as file:
                csv.writer(file, lineterminator="\n").writerow(self.columns)
                file.writelines(f"{row[:-1]}{',' * len(new)}\n" for row in takewhile(is_kept, old))
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(self.path)


def _written(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.6g}" if isinstance(value, float) else str(value)
