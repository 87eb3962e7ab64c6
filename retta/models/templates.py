"""The sentences that a zero-shot classifier puts its class names into."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from retta.errors import require
from retta.system.files import is_file
from retta.system.hashing import digest
from retta.system.lines import read_lines
from retta.system.optional import import_optional

PLACE = "{}"
SINGLE = "a photo of a {}."


def import_open_clip() -> Any:
    return import_optional("open_clip", "CLIP", "'retta[clip]'")


def templates_from(given: str | Sequence[str]) -> list[str]:
    """List the templates of a usual set's name, a sentence, several, or a file of them."""
    if isinstance(given, str) and PLACE not in given:
        return list(_usual().get(given) or _read(given))
    templates = [given] if isinstance(given, str) else given
    require(
        isinstance(templates, Sequence)
        and templates
        and all(isinstance(each, str) and PLACE in each for each in templates),
        f"Each of model.templates needs {PLACE} in the place of the class name, as in "
        f"'{SINGLE}'. Got {given!r:.100}.",
    )
    return list(templates)


def templates_label(templates: Sequence[str]) -> str:
    """Make a short label that is the same only for the same templates."""
    usual = (name for name, known in _usual().items() if known == list(templates))
    label = templates[0] if len(templates) == 1 else f"{len(templates)}:{digest(templates)[:12]}"
    return next(usual, label)


@cache
def _usual() -> dict[str, list[str]]:
    open_clip = import_open_clip()
    return {
        "single": [SINGLE],
        "ensemble7": [fill(PLACE) for fill in open_clip.SIMPLE_IMAGENET_TEMPLATES],
        "ensemble80": [fill(PLACE) for fill in open_clip.OPENAI_IMAGENET_TEMPLATES],
    }


def _read(name: str) -> list[str]:
    require(
        is_file(path := Path(name).expanduser()),
        f"model.templates is '{name:.100}', which is no file and has no {PLACE} for the class "
        f"name. Give {', '.join(_usual())}, a sentence such as '{SINGLE}', or a file of those.",
    )
    lines = [line.strip() for line in read_lines(path)]
    for number, line in enumerate(lines, 1):
        require(
            PLACE in line or not line,
            f"Line {number} of {path} has no {PLACE} for the class name. Write each as '{SINGLE}'.",
        )
    require(any(lines), f"{path} is empty. Write a template such as '{SINGLE}' on each line.")
    return list(filter(None, lines))
