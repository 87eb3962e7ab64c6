"""A CSV file that grows with the stream and can be cut back to a checkpoint."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path


class Journal:
    """Rows wait in memory until `flush`, and the caller flushes at least every checkpoint."""

    _MOST_WAITING = 2**16  # characters

    def __init__(self, path: Path, columns: Sequence[str], keep: int = 0) -> None:
        self.path, self._waiting = path, io.StringIO()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.truncate(path, keep)
        if keep == 0:
            self.add([columns])

    def add(self, rows: Iterable[Iterable[object]]) -> None:
        cells = ([f"{x:.6g}" if isinstance(x, float) else x for x in row] for row in rows)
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
