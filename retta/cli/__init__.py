"""The command line: arguments in, text out."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any, NoReturn

from retta.cli.tools import TOOLS, run_tool
from retta.errors import InputError, first_line, unknown
from retta.system.signals import Interrupted


def main() -> NoReturn:
    warnings.showwarning = _show_warning
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that is not UTF-8 still gets a table
        sys.stdout.reconfigure(errors="replace")
    sys.exit(run(sys.argv[1:]))


def run(words: Sequence[str]) -> int:
    """Return 0 if all is done, 1 if work failed, 2 for bad input, or 128 plus a signal."""
    try:
        return _dispatch(words)
    except InputError as error:
        return _stop(2, f"error: {error}")
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        return _stop(1, f"error: {first_line(error)}. Check the path, its permissions and space.")
    except (RuntimeError, MemoryError) as error:
        from retta.runs.devices import GpuLost
        from retta.system.hardware import OUT_OF_MEMORY_ADVICE, is_out_of_memory

        if isinstance(error, GpuLost):
            return _stop(1, f"error: {error}")
        if is_out_of_memory(error):  # outside a job, as in the checks before one
            return _stop(1, f"error: {OUT_OF_MEMORY_ADVICE}")
        raise
    except (KeyboardInterrupt, Interrupted) as stop:
        number = stop.number if isinstance(stop, Interrupted) else signal.SIGINT
        return _stop(128 + number, "Stopped. The same command continues from here.")


def _dispatch(words: Sequence[str]) -> int:
    if words and words[0] in TOOLS:
        return run_tool(words)
    if words and words[0] == "tune":
        from retta.cli.tune import tune

        return tune(words[1:])
    if words and words[0].isalpha():
        raise unknown("command", words[0], ["tune", *TOOLS])
    from retta.cli.experiments import run_experiments

    return run_experiments(words)


def _stop(status: int, message: str) -> int:
    print(message, file=sys.stderr)
    return status


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    if not issubclass(category, FutureWarning):  # those are between our libraries
        _print_once(f"warning: {message}")


@cache
def _print_once(line: str) -> None:
    print(line, file=sys.stderr)
