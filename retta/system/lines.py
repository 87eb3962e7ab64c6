"""The one text decoder: files as people, Windows and spreadsheets save them."""

import gzip
import io
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from charset_normalizer import from_bytes

from retta.errors import InputError, first_line, require

MAX_LINE = 100_000
MAX_BYTES = 2**30


def read_lines(path: Path, longest: int = MAX_LINE) -> Iterator[str]:
    """Yield the lines of a text file, gzipped or not."""
    with opened(path) as file:
        content = b"".join(file.read(2**24) for _ in range(MAX_BYTES // 2**24))
        require(not file.read(1), f"{path} is larger than {MAX_BYTES:,} bytes. Split it.")
    return lines_of(
        io.TextIOWrapper(io.BytesIO(content), encoding_of(content, path)), path, longest
    )


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Open a file, gzipped or not, to read its bytes."""
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"Cannot read {path}: {first_line(error)}. Check the path, or fetch the file again."
        ) from error


def encoding_of(content: bytes, path: Path) -> str:
    """Return the first of UTF-8, UTF-16 and Windows-1252 that fits every byte."""
    # Paths are no prose, and scoring them as prose would prefer mojibake.
    match = from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it in UTF-8.")
    return match.encoding


def lines_of(text: TextIO, path: Path, longest: int) -> Iterator[str]:
    """Yield the lines of a stream, and refuse one that is too long before it fills the memory."""
    for number, line in enumerate(iter(lambda: text.readline(longest + 1), ""), 1):
        if len(line) > longest or "\0" in line:
            raise InputError(
                f"Line {number} of {path} is not text, or is longer than {longest:,} characters. "
                "Save the file as plain text in UTF-8, with one entry per line."
            )
        yield line.removeprefix("\ufeff")
