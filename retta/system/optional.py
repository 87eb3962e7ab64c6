"""Packages that only some commands need."""

from importlib import import_module
from typing import Any

from retta.errors import InputError, first_line


class MissingPackage(InputError):
    pass


def import_optional(name: str, needed_by: str, install: str | None = None) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise MissingPackage(
            f"{needed_by} needs the {name} package, which cannot be imported: "
            f"{first_line(error)}. Install it: pip install {install or name}"
        ) from error
