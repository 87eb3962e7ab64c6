"""Whether the rules' arithmetic runs as it is written, or compiled into a few kernels.

A rule hands each of its small pure functions to a *runner*. The functions are the same either way.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

import torch

from retta.errors import InputError, first_line, require
from retta.score.compiler import FusionError, run_compiled

Fuse = bool | Literal["auto"]
Runner = Callable[..., Any]  # of a function and its arguments

# The input values in a run, from which compiling pays on a CPU: 660 images of 224 pixels.
CPU_BREAK_EVEN = 100_000_000

failures: dict[torch.device, str] = {}  # why the rules cannot be fused there
# The bench puts a runner here that counts the compiled kernels in place of running them.
stand_in: ContextVar[Runner | None] = ContextVar("stand_in", default=None)


def eagerly(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


@dataclass(frozen=True)
class Fused:
    """Runs functions compiled. Where it cannot, it fails if `required`, or goes on eagerly."""

    device: torch.device
    required: bool

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self.device not in failures:
            try:
                return (stand_in.get() or run_compiled)(function, *arguments)
            except FusionError as error:
                failures[self.device] = _explained(error, self.device)
                if not self.required:
                    warnings.warn(f"{failures[self.device]} Going on eagerly.", stacklevel=2)
        if self.required:
            raise InputError(f"{failures[self.device]} Mend that, or set fuse=false.")
        return function(*arguments)


def check_fuse(fuse: object) -> None:
    require(
        isinstance(fuse, bool) or fuse == "auto", f"fuse must be auto, true or false, not {fuse!r}."
    )


def choose_runner(fuse: Fuse, device: torch.device, values: int = 0) -> Runner:
    """Choose the runner for a run that will see about that many input values."""
    check_fuse(fuse)
    pays = device.type == "cuda" or (device.type == "cpu" and values >= CPU_BREAK_EVEN)
    return Fused(device, required=fuse is True) if fuse is True or (fuse and pays) else eagerly


def is_fused(runner: Runner) -> bool:
    return isinstance(runner, Fused) and runner.device not in failures


_runner: ContextVar[Runner] = ContextVar("runner", default=eagerly)
current_runner = _runner.get


@contextmanager
def running(runner: Runner) -> Iterator[None]:
    """Use this runner for the block's forward passes, and later for their backward passes."""
    token = _runner.set(runner)
    try:
        yield
    finally:
        _runner.reset(token)


def _explained(error: FusionError, device: torch.device) -> str:
    cause = f"Score matching's rules cannot be fused on {device}: {error}"
    if error.__cause__ is None:
        return f"{cause}."
    needs = "Triton and a C compiler" if device.type == "cuda" else "a C++ compiler (set CXX)"
    inner = getattr(error.__cause__, "inner_exception", error.__cause__)
    return f"{cause} ({first_line(inner)}). They need {needs} and Python's headers."
