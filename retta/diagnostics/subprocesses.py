"""Running functions in processes of their own, so that not even a crash in one hides another."""

import multiprocessing
import pkgutil
import signal
import time
import traceback
import warnings
from collections.abc import Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, Literal, NamedTuple

from retta.errors import InputError, first_line
from retta.system.optional import MissingPackage

# With torch and timm, once for all the processes. Making an optimizer imports the last.
_PRELOADED = ["retta.diagnostics.timing", "retta.diagnostics.doctor.checks", "torch._dynamo"]
_SECONDS_TO_EXIT = 5


class Failed(Exception):
    """A check ran to its end, and the answer is no."""


class Call(NamedTuple):
    name: str
    function: str  # as "module:name", so that a library that cannot load is a finding too
    arguments: tuple[Any, ...] = ()


class Outcome(NamedTuple):
    status: Literal["ok", "skipped", "failed", "timed out"]
    value: Any = None  # what the function returned
    cause: str = ""  # or why it did not
    traceback: str | None = None
    seconds: float = 0


class _Running(NamedTuple):
    call: Call
    process: Any
    start: float


def run_apart(
    calls: Iterable[Call], seconds_each: float = float("inf"), width: int = 1
) -> Iterator[tuple[Call, Outcome]]:
    """Yield each call's outcome as it ends, with `width` of them running at a time."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    waiting = list(calls)
    running: dict[Any, _Running] = {}
    try:
        while waiting or running:
            while waiting and len(running) < width:
                ours, theirs = context.Pipe(duplex=False)
                call = waiting.pop(0)
                process = context.Process(target=_perform, args=(call, theirs, width))
                process.start()
                theirs.close()
                running[ours] = _Running(call, process, time.monotonic())
            answered = wait(list(running), timeout=0.2)
            for pipe, (call, process, start) in list(running.items()):
                seconds = time.monotonic() - start
                if pipe in answered:
                    outcome = _answer(pipe, process)
                elif seconds > seconds_each:
                    outcome = Outcome("timed out", cause=f"No answer in {seconds:.0f} s.")
                else:
                    continue
                _end(running.pop(pipe).process)
                yield call, outcome._replace(seconds=seconds)
    finally:
        for left in running.values():
            _end(left.process)


def _answer(pipe: Connection, process: Any) -> Outcome:
    try:
        outcome = pipe.recv()
    except EOFError:
        process.join()
        code = process.exitcode
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        guess = ", probably for lack of memory" if code == -signal.SIGKILL else ""
        return Outcome("failed", cause=f"Its process died: {cause}{guess}.")
    process.join(_SECONDS_TO_EXIT)
    return outcome


def _end(process: Any) -> None:
    process.kill()
    process.join()


def _perform(call: Call, pipe: Connection, width: int) -> None:
    multiprocessing.set_start_method(None, force=True)  # decoding workers start as in a real run
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    warnings.simplefilter("ignore")
    try:
        if width > 1:
            pkgutil.resolve_name("torch:set_num_threads")(1)
        outcome = Outcome("ok", pkgutil.resolve_name(call.function)(*call.arguments))
    except MissingPackage as error:
        outcome = Outcome("skipped", cause=str(error))
    except (Failed, InputError) as error:
        outcome = Outcome("failed", cause=str(error))
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error)}."
        outcome = Outcome("failed", cause=cause, traceback=traceback.format_exc())
    pipe.send(outcome)
