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
    templates = given
    if isinstance(given, str):
        templates = [given] if PLACE in given else _usual().get(given) or _read(given)
    require(isinstance(templates, Sequence) and templates, f"{given!r:.100} holds no template.")
    for each in templates:
        require(
            isinstance(each, str) and PLACE in each,
            f"The template {each!r:.100} has no {PLACE} for the class name, as '{SINGLE}' has.",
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
    return [line.strip() for line in read_lines(path) if line.strip()]
