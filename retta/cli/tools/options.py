"""What the subcommands' options have in common."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

from retta.errors import require_choice

Arguments = argparse.Namespace
Run = Callable[[Arguments], int | None]
RUNS = Path("results/runs")


def path(text: str) -> Path:
    return Path(text).expanduser()


def choices(what: str, words: Sequence[str], known: Sequence[str]) -> list[str]:
    """Separated by spaces or commas."""
    chosen = list(dict.fromkeys(",".join(words).split(",")))
    for choice in chosen:
        require_choice(what, choice, known)
    return chosen


def severities(words: Sequence[str]) -> list[int]:
    return [int(level) for level in choices("severity", words, list("12345"))]
