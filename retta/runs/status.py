"""Who may write a folder, and how its work stands."""

import socket
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from retta.records.folders import read_record
from retta.system.files import read_json, write_json
from retta.system.locks import NoLocks, claim, is_held

STATUS = "status.json"
STATES = ("done", "running", "failed", "waiting")
GONE = "gone"  # the state of a job that is no longer in Slurm's queue
_SUBMISSION = "slurm.json"


def lock_of(folder: Path) -> Path:
    return folder / ".lock"


def note_status(folder: Path, **changes: Any) -> None:
    """Update the status of a folder that the caller holds. A full disk is no error here."""
    with suppress(OSError):
        write_json(folder / STATUS, (_noted(folder) or {}) | changes)


def note_unless_held(folder: Path, **changes: Any) -> None:
    """Update the status of a job that has not started, or that could not do so itself."""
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
def launcher_lock(output: Path) -> Iterator[Path]:
    """Hold a lock for as long as this command means to start its waiting episodes."""
    with claim(lock := output / ".jobs" / f"{uuid.uuid4().hex[:12]}.lock"):
        try:
            yield lock
        finally:
            lock.unlink(missing_ok=True)


def has_sign_of_life(output: Path) -> bool:
    return any(map(is_held, output.glob(".jobs/*.lock")))


class Submission(NamedTuple):
    """The Slurm job that an episode was last given to."""

    job: str
    work: str  # the episode's identity
    logs: str


def note_submission(folder: Path, submission: Submission) -> None:
    """Write it in a file apart from the status, since the job may hold the claim by now."""
    with suppress(OSError):
        write_json(folder / _SUBMISSION, submission._asdict())


def submission_of(folder: Path) -> Submission | None:
    noted = read_json(folder / _SUBMISSION)
    is_whole = isinstance(noted, dict) and noted.keys() == set(Submission._fields)
    return Submission(**noted) if is_whole else None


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
    job: str = ""  # its id on Slurm


def read_status(folder: Path, queue: Mapping[str, str] | None = None) -> Status | None:
    """Return how a folder's work stands, or None if its status file is torn or someone else's.

    `queue` holds the states of the Slurm jobs that were asked about.
    """
    if (noted := _noted(folder)) is None:
        return None
    title, state = noted.get("title", folder.name), noted["state"]
    detail, saved = noted["detail"], noted.get("saved", "")
    results, command = noted.get("results") or (), noted.get("command")
    cells = max(len(results), 1)
    cells_done = sum(bool(read_record((folder / name).parent)) for name in results)
    job, _, logs = submission_of(folder) or ("", "", "")
    on_slurm = (queue or {}).get(job)
    # A command that runs its jobs itself has taken the episode over.
    found = Status(state, title, detail, saved, cells, cells_done, job="" if command else job)
    if state == "running" and is_held(lock_of(folder)):
        detail = ", ".join(filter(None, [detail, noted.get("progress")]))
        accuracy, ends_at = noted.get("accuracy"), noted.get("ends_at")
        return found._replace(detail=detail, is_alive=True, accuracy=accuracy, ends_at=ends_at)
    if cells == cells_done:
        return found._replace(state="done", detail="", saved="")
    if state == "running" and _noted(folder) != noted:  # it ended just now
        return read_status(folder, queue)
    # A preempted job is killed as it runs, and is back in the queue.
    if state in ("running", "waiting") and on_slurm not in (None, GONE):
        return found._replace(state="waiting", detail=f"job is {on_slurm}", is_alive=True, job=job)
    if state in ("running", "waiting") and on_slurm == GONE and not command:
        cause = f"Its job was cancelled or killed, or ran out of time and requeues. See {logs}"
        return found._replace(state="failed", detail=cause)
    if state == "running":
        return found._replace(state="failed", detail=f"Its process {detail} was killed.")
    is_left = command and not is_held(folder / command)
    if state == "done" or (state == "waiting" and is_left):  # if done, a record has gone
        return found._replace(state="waiting", detail="Its command has ended. Run it again.")
    return found._replace(is_alive=state == "waiting")


def _noted(folder: Path) -> dict[str, Any] | None:
    noted = None if (folder / STATUS).is_dir() else read_json(folder / STATUS)
    if not (isinstance(noted, dict) and noted.get("state") in STATES and "detail" in noted):
        return None
    return noted if lock_of(folder).exists() or "results" in noted else None
