"""Fetching one large file over a connection that may break."""

import sys
import time
from http import HTTPStatus
from pathlib import Path

import requests
from tqdm import tqdm

from retta import __version__
from retta.errors import first_line
from retta.system.files import size_of

_PAUSES = (1, 2, 4, 8, 16, 30)  # seconds, before each further try that follows one without progress
_PASSING = {408, 429, 500, 502, 503, 504}  # answers that another try may not get
_HEADERS = {
    "User-Agent": f"retta/{__version__}",  # Zenodo refuses that of requests
    "Accept-Encoding": "identity",  # a range counts the bytes as they are sent
}


def complete(path: Path, url: str) -> None:
    """Add to the file what it lacks. It gives up once several tries in a row gain nothing."""
    pauses, most = iter(_PAUSES), size_of(path)
    while True:
        try:
            return _append(path, url)
        except requests.RequestException as error:
            if size_of(path) > max(most, 0):
                pauses, most = iter(_PAUSES), size_of(path)
            if not _may_pass(error) or (pause := next(pauses, None)) is None:
                raise
            print(f"{first_line(error)}. Trying again in {pause} s.", file=sys.stderr)
            time.sleep(pause)


def _append(path: Path, url: str) -> None:
    held = max(size_of(path), 0)
    headers = _HEADERS | ({"Range": f"bytes={held}-"} if held else {})
    with requests.get(url, headers=headers, stream=True, timeout=60) as answer:
        if held and answer.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing is left
        answer.raise_for_status()
        if answer.status_code != HTTPStatus.PARTIAL_CONTENT:
            held = 0  # the server sends all of it
        left = int(answer.headers.get("Content-Length", 0))
        total = held + left if left else None
        bar = tqdm(total=total, initial=held, unit="B", unit_scale=True, disable=None)
        with bar, path.open("ab" if held else "wb") as file:
            for chunk in answer.iter_content(2**16):
                bar.update(file.write(chunk))


def _may_pass(error: requests.RequestException) -> bool:
    if error.response is not None:
        return error.response.status_code in _PASSING
    return not isinstance(error, ValueError)  # a malformed address
