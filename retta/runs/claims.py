"""Who may write a folder, and how its work stands."""

import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from retta.files import read_json, write_json
from retta.locks import NoLocks, claim, is_held
from retta.records import read_record

STATUS = "status.json"
STATES = ("done", "running", "failed", "waiting")


def lock_of(folder: Path) -> Path:
    return folder / ".lock"


def note_status(folder: Path, **changes: Any) -> None:
    """For the holder of the claim. The status is a courtesy, so a full disk is no error here."""
    with suppress(OSError):
        write_json(folder / STATUS, (_noted(folder) or {}) | changes)


def note_unless_held(folder: Path, **changes: Any) -> None:
    """On behalf of a job that has not started, or that could not say so itself."""
    with claim(lock_of(folder)) as is_ours:
        if is_ours:
            note_status(folder, **changes)


def note_running(folder: Path) -> None:
    unknown = {"progress": "", "accuracy": None, "ends_at": None}
    note_status(folder, state="running", detail=f"on {socket.gethostname()}", **unknown)


def note_failure(folder: Path, cause: str) -> None:
    with suppress(OSError, NoLocks):
        note_unless_held(folder, state="failed", detail=cause)


@contextmanager
def sign_of_life(output: Path) -> Iterator[Path]:
    """A lock that is held for as long as this command means to start its waiting episodes."""
    with claim(lock := output / ".jobs" / f"{uuid.uuid4().hex[:12]}.lock"):
        try:
            yield lock
        finally:
            lock.unlink(missing_ok=True)


def has_sign_of_life(output: Path) -> bool:
    return any(map(is_held, output.glob(".jobs/*.lock")))


class Status(NamedTuple):
    state: str  # one of STATES
    title: str
    detail: str
    saved: str = ""  # the place of its latest checkpoint
    cells: int = 1
    cells_done: int = 0
    is_alive: bool = False  # whether it is running, or some command is going to start it
    accuracy: float | None = None  # so far
    ends_at: float | None = None  # when its job is likely to, in seconds since 1970


def read_status(folder: Path) -> Status | None:
    """None if the folder's status file is torn or someone else's."""
    if (noted := _noted(folder)) is None:
        return None
    title, state = noted.get("title", folder.name), noted["state"]
    detail, saved = noted["detail"], noted.get("saved", "")
    results = noted.get("results") or ()
    counts = max(len(results), 1), sum(bool(read_record(folder / name)) for name in results)
    if state == "running" and is_held(lock_of(folder)):
        detail = ", ".join(filter(None, [detail, noted.get("progress")]))
        return Status(
            state, title, detail, saved, *counts, True, *map(noted.get, ("accuracy", "ends_at"))
        )
    if counts[0] == counts[1]:
        return Status("done", title, "", "", *counts)
    if state == "running":
        if _noted(folder) != noted:  # it ended just now
            return read_status(folder)
        return Status("failed", title, f"Its process {detail} was killed.", saved, *counts)
    is_left = (command := noted.get("command")) and not is_held(folder / command)
    if state == "done" or (state == "waiting" and is_left):  # if done, a record has gone
        return Status("waiting", title, "Its command has ended. Run it again.", saved, *counts)
    return Status(state, title, detail, saved, *counts, state == "waiting")


def _noted(folder: Path) -> dict[str, Any] | None:
    noted = None if (folder / STATUS).is_dir() else read_json(folder / STATUS)
    if not (isinstance(noted, dict) and noted.get("state") in STATES and "detail" in noted):
        return None
    return noted if lock_of(folder).exists() or "results" in noted else None
