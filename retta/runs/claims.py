"""Who may write a folder, and how its work stands."""

import socket
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from retta.files import read_json, write_json
from retta.locks import NoLocks, claim
from retta.records import read_record

STATUS = "status.json"


def lock_of(folder: Path) -> Path:
    return folder / ".lock"


def note_status(folder: Path, **changes: Any) -> None:
    """For the holder of the claim. The status is a courtesy, so a full disk is no error here."""
    with suppress(OSError):
        write_json(folder / STATUS, (read_json(folder / STATUS) or {}) | changes)


def note_running(folder: Path) -> None:
    note_status(folder, state="running", detail=f"on {socket.gethostname()}")


def note_failure(folder: Path, cause: str) -> None:
    """On behalf of a job that could not say so itself."""
    with suppress(OSError, NoLocks), claim(lock_of(folder)) as is_ours:
        if is_ours:
            note_status(folder, state="failed", detail=cause)


class Status(NamedTuple):
    state: str  # "done", "running", "failed" or "waiting"
    title: str
    detail: str
    saved: str = ""  # the place of its latest checkpoint


def read_status(folder: Path) -> Status:
    noted = read_json(folder / STATUS) or {}
    title, state = noted.get("title", folder.name), noted.get("state", "waiting")
    detail, saved = noted.get("detail", ""), noted.get("saved", "")
    if noted.get("results") and all(read_record(folder / name) for name in noted["results"]):
        return Status("done", title, "")
    if state == "running":
        with suppress(PermissionError, NoLocks), claim(lock_of(folder)) as is_free:
            if is_free and read_json(folder / STATUS) == noted:
                return Status("failed", title, f"Its process {detail} was killed.", saved)
    if state == "done":  # but a record has gone
        return Status("waiting", title, "")
    return Status(state, title, detail, saved)
