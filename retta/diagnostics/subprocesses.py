"""Running each examination in a process of its own, so that not even a crash hides another."""

import multiprocessing
import pkgutil
import signal
import time
import traceback
import warnings
from collections.abc import Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from retta.errors import InputError, first_line
from retta.system.optional import MissingPackage

Outcome = dict[str, Any]  # name, status, seconds, detail, and the figures if there are any


class Failed(Exception):
    """A check ran to its end, and the answer is no."""


class Task(NamedTuple):
    name: str
    function: str  # as "module:name", so that a library that cannot load is a finding too
    arguments: tuple[Any, ...] = ()


def run_apart(tasks: Iterable[Task], seconds_each: float, width: int = 1) -> Iterator[Outcome]:
    """Each task's outcome as it ends, with `width` of them running at a time."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["retta.diagnostics.doctor.checks"])  # torch, once for all
    waiting, running = list(tasks), dict[Any, tuple[Task, Any, float]]()
    try:
        while waiting or running:
            while waiting and len(running) < width:
                task, (ours, theirs) = waiting.pop(0), context.Pipe(duplex=False)
                process = context.Process(target=_perform, args=(task, theirs, width))
                process.start()
                theirs.close()
                running[ours] = task, process, time.monotonic()
            answered = wait(list(running), timeout=0.2)
            for pipe, (task, process, start) in list(running.items()):
                seconds = time.monotonic() - start
                if pipe in answered or seconds > seconds_each:
                    late = {"status": "timed out", "detail": f"No answer in {seconds:.0f} s."}
                    outcome = _answer(pipe, process) if pipe in answered else late
                    _end(running.pop(pipe)[1], grace=5 if pipe in answered else 0)
                    yield {"name": task.name, "seconds": round(seconds, 1)} | outcome
    finally:
        for _, process, _ in running.values():
            _end(process, grace=0)


def _answer(pipe: Connection, process: Any) -> Outcome:
    try:
        return pipe.recv()
    except EOFError:
        process.join()
        code = process.exitcode
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return {"status": "failed", "detail": f"Its process died: {cause}."}


def _end(process: Any, grace: float) -> None:
    process.join(grace)
    process.kill()
    process.join()


def _perform(task: Task, pipe: Connection, width: int) -> None:
    """The function returns a line of text and its figures."""
    multiprocessing.set_start_method(None, force=True)  # decoding workers start as in a real run
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    warnings.simplefilter("ignore")
    try:
        if width > 1:
            pkgutil.resolve_name("torch:set_num_threads")(1)
        detail, figures = pkgutil.resolve_name(task.function)(*task.arguments)
        pipe.send({"status": "ok", "detail": detail, "figures": figures})
    except MissingPackage as error:
        pipe.send({"status": "skipped", "detail": str(error)})
    except (Failed, InputError) as error:
        pipe.send({"status": "failed", "detail": str(error)})
    except Exception as error:
        detail = f"{type(error).__name__}: {first_line(error)}."
        pipe.send({"status": "failed", "detail": detail, "traceback": traceback.format_exc()})
