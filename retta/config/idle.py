"""Settings that were given, but act on no job of the command.

A setting acts if another value for it would change a key that its job reads. Interpolations are
followed by trying such a value, so only `unread` has to know what the code leaves aside.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from retta.config import trees
from retta.config.composer import Composed, Composer
from retta.config.overrides import Grid, value_of

# Keys that a job does not read, and why. For each key, the first entry that covers it holds.
Unread = Iterable[tuple[Sequence[str], str | None]]
READ = None  # in place of a reason, it excepts keys from a later entry


def warn_of_idle(
    composer: Composer, typed: Grid, sweep: Sequence[Composed], unread_by: Callable[[int], Unread]
) -> None:
    """`unread_by` takes a job's position in the sweep."""
    unread = cache(lambda i: list(unread_by(i)))

    def reason(given: str, values: Sequence[str], leaf: str) -> str | None:
        reasons, absent = [], "no job has such a setting. Check its spelling."
        for i, job in enumerate(sweep):
            if _is_lost_to_pocket(job, given, values):
                if given.lstrip("+") == "model.pocket":
                    return None
                absent = "pocket=true puts its own model and data in place of those given."
            elif key := next((k for k in (given, f"+{given}") if k in job.choices), None):
                reasons.append(_reason(composer.reach(job.choices, key, leaf), unread(i)))
                if reasons[-1] is None:
                    return None
        return reasons[0] if reasons else absent

    for key, values in _given(composer, typed).items():
        for leaf in dict.fromkeys(name for v in values for name in _leaves(key, v)):
            if why := reason(key, values, leaf):
                warnings.warn(f"{leaf} has no effect: {why}", stacklevel=2)


def _given(composer: Composer, typed: Grid) -> Grid:
    """The words, and those of the user's own sweep file."""
    rows = [] if composer.is_built_in else composer.rows()
    keys = dict.fromkeys(key for row in rows for key in row)
    return {key: [value for row in rows for value in row.get(key, ())] for key in keys} | typed


def _leaves(key: str, value: str) -> Iterable[str]:
    """A dict in braces is as many settings as it has values."""
    given = value_of(value) if value.startswith("{") else None
    return trees.leaves(given, key.lstrip("+"))


def _is_lost_to_pocket(job: Composed, key: str, values: Sequence[str]) -> bool:
    choices, config = job
    if config["pocket"] is not True or choices.get("data") != "pocket":
        return False
    if key == "data":
        return "pocket" not in values
    is_theirs = key.lstrip("+").startswith(("model.", "data."))
    return is_theirs and key not in choices and f"+{key}" not in choices


def _reason(reached: set[str] | None, unread: Unread) -> str | None:
    """None if the job reads one of the keys that a setting reaches."""
    if reached is None:
        return None
    if not reached:
        return "another setting gives the same key its value. Keep one of them."
    reasons, left = [], set(reached)
    for keys, why in unread:
        if found := {key for key in left if trees.is_under(key, keys)}:
            reasons.append(why)
            left -= found
    return None if left or READ in reasons else reasons[0]
