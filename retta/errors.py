"""Errors that the user can mend. The command line prints them without a traceback."""

from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from typing import Any, Self

_MOST_COMPLAINTS = 12


class InputError(ValueError):
    """A setting, file or model is unusable. The message names the cause and the remedy."""


class _Several(InputError):
    parts: Sequence[InputError] = ()


class Complaints:
    """Gathers the errors of independent checks, and raises them as one when its block ends.

    Equal messages count once, and a single error is raised as it is.
    """

    def __init__(self) -> None:
        self._errors: dict[str, InputError] = {}

    def __bool__(self) -> bool:
        return bool(self._errors)

    def passes(self, check: Callable[..., object], *arguments: Any) -> bool:
        try:
            check(*arguments)
        except InputError as error:
            self.add(error)
            return False
        return True

    def add(self, error: InputError) -> None:
        for part in error.parts if isinstance(error, _Several) else [error]:
            self._errors.setdefault(str(part), part)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Any other failure may follow from the complaints, so they take its place."""
        if not self or not isinstance(error, Exception | None):
            return
        if isinstance(error, InputError):
            self.add(error)
        errors = list(self._errors.values())
        if len(errors) == 1:
            raise errors[0]
        lines = [f"  {n}. {own}" for n, own in enumerate(errors[:_MOST_COMPLAINTS], 1)]
        if len(errors) > len(lines):
            lines.append(f"  And {len(errors) - len(lines)} more.")
        several = _Several("\n".join([f"{len(errors)} things need mending:", *lines]))
        several.parts = errors
        raise several


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def unknown(what: str, given: object, known: Iterable[object]) -> InputError:
    """The error for a mistyped name: it offers the nearest right one, or else a list."""
    names = [str(name) for name in known]
    by_spelling = {name.lower(): name for name in names}
    nearest = get_close_matches(str(given).lower(), by_spelling, n=1, cutoff=0.7)
    if nearest and len(str(given)) > 1:
        advice = f"Did you mean '{by_spelling[nearest[0]]}'?"
    else:
        advice = f"Choose from: {some_of(names, 30)}."
    return InputError(f"Unknown {what} '{given}'. {advice}")


def some_of(names: Sequence[str], most: int = 8) -> str:
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most} more" if len(names) > most else listed


def require_choice(what: str, given: object, known: Iterable[object]) -> None:
    known = list(known)
    if given not in known:
        raise unknown(what, given, known)


def require_range(name: str, value: object, low: float, high: float = float("inf")) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    bounds = f"of at least {low:g}" if high == float("inf") else f"from {low:g} to {high:g}"
    require(
        is_number and low <= value <= high,  # type: ignore[operator]
        f"{name} must be a number {bounds}, not {value!r}.",
    )


def require_count(name: str, value: object, low: int = 1) -> None:
    require(
        type(value) is int and value >= low,
        f"{name} must be a whole number of at least {low}, not {value!r}.",
    )


def first_line(error: BaseException) -> str:
    """Another library's complaint, cut to fit inside one of our sentences."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(". ") if lines else type(error).__name__
