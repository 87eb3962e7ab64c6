"""`retta status`."""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from retta.cli.tools.options import RUNS, Arguments, Run, path
from retta.errors import InputError, require_range, some_of
from retta.launch.squeue import states_of
from retta.runs.status import STATES, STATUS, Status, has_sign_of_life, read_status, submission_of
from retta.system.files import held_by
from retta.system.units import duration

_MOST_FAILED = 5  # in the live view
_QUEUE_SECONDS = 20  # between two of the live view's questions to Slurm


def status(parser: argparse.ArgumentParser) -> Run:
    """Show which cells under a folder are done, running, failed and waiting."""
    parser.add_argument("folder", type=path, nargs="?", default=RUNS, help="a run's output")
    parser.add_argument("--all", action="store_true", help="list the finished cells too")
    parser.add_argument("--watch", action="store_true", help="a live view, until the work ends")
    parser.add_argument("--every", type=float, default=2, help="seconds between two live views")

    return _run


def _run(arguments: Arguments) -> None:
    require_range("--every", arguments.every, 0.01, 86_400)
    folder = arguments.folder
    read = _read(folder, {}, states_of)
    if foreign := [str(file) for file, status in read.items() if status is None]:
        print(f"Passed over {some_of(foreign)}, which retta did not write.", file=sys.stderr)
    found = sorted(filter(None, read.values()), key=lambda each: (each.state, each.title))
    if not found:
        there = held_by(folder if folder.is_dir() else folder.parent)
        raise InputError(f"There are no runs under {folder}. Give a sweep's output folder. {there}")
    if arguments.watch:
        _watch(folder, arguments.every)
        return
    for each in found:
        if arguments.all or each.state != "done":
            so_far = "" if each.accuracy is None else f", {each.accuracy:.1f}% so far"
            saved = f" (saved at {each.saved})" if each.saved else ""
            print(f"{each.state:8} {_named(each)}  {each.detail}{so_far}{saved}".rstrip())
    counts = Counter(each.state for each in found)
    print(", ".join(f"{counts[state]} {state}" for state in STATES))


def _read(
    folder: Path, known: Mapping[Path, Status], ask: Callable[[frozenset[str]], Mapping[str, str]]
) -> dict[Path, Status | None]:
    """Read each status. Slurm is asked only about work that has no process to speak for it."""
    read = {f: known.get(f) or read_status(f.parent) for f in sorted(folder.rglob(STATUS))}
    idle = (file for file, each in read.items() if each and each.state in ("waiting", "failed"))
    jobs = {file: submitted.job for file in idle if (submitted := submission_of(file.parent))}
    queue = ask(frozenset(jobs.values()))
    return read | {file: read_status(file.parent, queue) for file in jobs}


def _named(status: Status) -> str:
    return f"{status.title} [Slurm {status.job}]" if status.job else status.title


def _watch(folder: Path, seconds: float) -> None:
    """Redraw the view until the work ends or Ctrl-C. A file or a pipe gets each new view."""
    console = Console()
    shown = None
    read: dict[Path, Status | None] = {}
    remembered = lru_cache(1)(lambda jobs, period: states_of(jobs))
    with (
        suppress(KeyboardInterrupt),
        Live(console=console, auto_refresh=False, transient=True) as live,
    ):
        while True:
            is_alive = has_sign_of_life(folder)
            done = {file: each for file, each in read.items() if each and each.state == "done"}
            read = _read(folder, done, lambda jobs: remembered(jobs, time.time() // _QUEUE_SECONDS))
            found = list(filter(None, read.values()))
            if not (is_alive or any(each.is_alive for each in found)):
                break
            if console.is_terminal:
                live.update(_view(found), refresh=True)
            elif found != shown:
                console.print(_view(shown := found), "")
            time.sleep(seconds)
    console.print(_view(list(filter(None, read.values()))))


def _view(found: Sequence[Status]) -> Group:
    counts = Counter[str]()
    for each in found:
        counts.update({"done": each.cells_done})
        counts.update({each.state: each.cells - each.cells_done})
    totals = Text("Cells: " + ", ".join(f"{counts[state]} {state}" for state in STATES))
    parts: list[RenderableType] = [totals]
    if sys.stdout.isatty():
        parts += [ProgressBar(counts.total(), counts["done"], 60), Text()]
    if running := [each for each in found if each.state == "running"]:
        parts.append(_table_of(running))
    failed = [each for each in found if each.state == "failed"]
    parts += [Text(f"failed: {_named(each)}: {each.detail}") for each in failed[:_MOST_FAILED]]
    abandoned = [each for each in found if each.state == "waiting" and not each.is_alive]
    if left := sum(each.cells - each.cells_done for each in abandoned):
        parts.append(Text(f"No command is going to run {left} of the waiting. Run theirs again."))
    return Group(*parts)


def _table_of(running: Sequence[Status]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("Running", overflow="fold")
    for head in ("Accuracy", "Time left"):
        table.add_column(head, justify="right")
    table.add_column("Where", overflow="fold")
    for each in running:
        accuracy = "" if each.accuracy is None else f"{each.accuracy:.1f}%"
        to_go = duration(max(0, each.ends_at - time.time())) if each.ends_at else ""
        table.add_row(*map(Text, (_named(each), accuracy, to_go, each.detail)))
    return table
