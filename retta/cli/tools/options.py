"""What the subcommands' options have in common."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

from retta.errors import require, require_choice
from retta.system.files import read_json, require_writable

Arguments = argparse.Namespace
Run = Callable[[Arguments], int | None]
RUNS = Path("results/runs")


def path(text: str) -> Path:
    return Path(text).expanduser()


def require_replaceable(file: Path | None, key: str) -> None:
    """Refuse a --json file that holds anything but this command's figures, which have that key."""
    if file is None:
        return
    require(not file.is_dir(), f"{file} is a folder. Name a file as --json FILE.")
    require_writable(file, "give another file as --json FILE")
    if file.is_file() and file.stat().st_size:
        earlier = read_json(file)
        require(
            isinstance(earlier, dict) and key in earlier,
            f"{file} holds something else, which is kept. Give another file as --json FILE.",
        )


def choices(what: str, given: Sequence[str], known: Sequence[str]) -> list[str]:
    """Return the names given, which spaces or commas separate, if each is known."""
    chosen = list(dict.fromkeys(",".join(given).split(",")))
    for choice in chosen:
        require_choice(what, choice, known)
    return chosen


def severities(given: Sequence[str]) -> list[int]:
    return [int(level) for level in choices("severity", given, list("12345"))]
