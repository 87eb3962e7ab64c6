"""The one text decoder: files as people, Windows and spreadsheets save them."""

import gzip
import io
import math
import zlib
from collections.abc import Iterator
from pathlib import Path

from charset_normalizer import from_bytes

from retta.errors import InputError, first_line, require

MAX_LINE = 100_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_lines(path: Path, longest: int = MAX_LINE, head: int = 2**24) -> Iterator[str]:
    """Stream a file, gzipped or not. Its first `head` bytes decide the encoding."""
    try:
        with path.open("rb") as file:
            raw = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            encoding = _encoding(path, _whole_characters(raw.read(head), head))
            raw.seek(0)
            with io.TextIOWrapper(raw, encoding, errors="replace") as text:
                for number, line in enumerate(iter(lambda: text.readline(longest + 1), ""), 1):
                    if len(line) > longest or (number == 1 and "\0" in line):
                        raise InputError(
                            f"Line {number} of {path} is not text, or is longer than {longest:,} "
                            "characters. Save the file in UTF-8, with one entry per line."
                        )
                    yield line.removeprefix("\ufeff")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"Cannot read {path}: {first_line(error)}. Check the path, or fetch the file again."
        ) from error


def _encoding(path: Path, start: bytes) -> str:
    require(
        not start.startswith(_WORKBOOKS),
        f"{path} is a workbook or an archive. Save it as plain CSV or text.",
    )
    # Paths are no prose, and scoring them as such prefers mojibake. With one character to
    # score, the first encoding that fits every byte wins.
    match = from_bytes(
        start,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it in UTF-8.")
    return match.encoding


def _whole_characters(start: bytes, head: int) -> bytes:
    """A cut inside a character would rule out its encoding. None follows two ASCII bytes."""
    if len(start) < head:
        return start
    return start[: next((end for end in range(head, 0, -2) if start[end - 2 : end].isascii()), 0)]
