"""Writing files so that a kill or a full disk never leaves half of one."""

import json
import math
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from retta.errors import InputError, require, some_of


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once the block has written all of it.

    A symbolic link is followed, and the file keeps its permissions.
    """
    target = path.resolve() if path.is_symlink() else path
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):  # it is new, or its file system has no permissions
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def require_writable(path: Path, remedy: str) -> None:
    """Raise unless a file can be made or replaced there. It leaves nothing behind."""
    require(
        not path.exists() or os.access(path, os.W_OK),
        f"You may not write to {path}. Change its permissions, or {remedy}.",
    )
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"No file can be written in {folder}: {error.strerror}. Mend that, or {remedy}."
        ) from None


def refuse_overwriting(output: Path, inputs: Iterable[Path]) -> None:
    """Raise if a command's output is one of its inputs, under whatever name or link."""
    for path in inputs:
        require(
            not (output.exists() and path.exists() and output.samefile(path)),
            f"The command reads {path}, and would write over it. Name another output.",
        )


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_atomically(path, (json.dumps(_strict(value), indent=indent) + "\n").encode())


def read_json(path: str | Path) -> Any:
    """Return the file's content, or None if it is missing or torn."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (making a Path takes as long)
            return json.loads(file.read())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a name too long for the file system
        return False


def size_of(path: Path) -> int:
    """Return a file's size in bytes, or -1 if there is no such file."""
    return path.stat().st_size if path.exists() else -1


def held_by(folder: Path) -> str:
    """Return a sentence on what is there, for a message about what is not."""
    names = sorted(path.name for path in folder.glob("[!.]*")) if folder.is_dir() else []
    return f"{folder.absolute()} holds {some_of(names, 12) or 'nothing'}."


def spreadsheet_text(text: str) -> str:
    """Keep a spreadsheet from running a CSV cell as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _strict(value: Any) -> Any:
    """Return the value without NaN or infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
