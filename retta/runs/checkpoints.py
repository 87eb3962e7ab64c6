"""An episode's state on disk: tensors and JSON in a safetensors file, with a checksum."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from retta.files import write_atomically
from retta.records import FORMAT, require_known_format

_LATEST, _PREVIOUS = "checkpoint.safetensors", "checkpoint.previous.safetensors"


def save(
    folder: Path, stamp: Mapping[str, str], facts: Mapping[str, Any], state: Mapping[str, Tensor]
) -> None:
    tensors = {key: value.cpu().contiguous() for key, value in state.items()}
    text = json.dumps(facts)
    header = {"format": str(FORMAT), **stamp, "facts": text}
    header["checksum"] = _checksum(text, tensors)
    with suppress(FileNotFoundError):
        (folder / _LATEST).replace(folder / _PREVIOUS)
    write_atomically(folder / _LATEST, safetensors.torch.save(tensors, header))


def intact(folder: Path) -> Iterator[tuple[dict[str, Any], dict[str, Tensor]]]:
    """The facts and state of each undamaged checkpoint, the latest first."""
    for path, header in _headers(folder):
        tensors = safetensors.torch.load(path.read_bytes())
        if header["checksum"] == _checksum(header["facts"], tensors):
            yield json.loads(header["facts"]), tensors


def stamp_in(folder: Path) -> dict[str, str]:
    """Whose the checkpoint is. Empty if there is none."""
    return next((header for _, header in _headers(folder)), {})


def section(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}


def discard(folder: Path) -> None:
    for path in (folder / _PREVIOUS, folder / _LATEST, *folder.rglob(".*.tmp")):
        path.unlink(missing_ok=True)


def _headers(folder: Path) -> Iterator[tuple[Path, dict[str, str]]]:
    for path in (folder / _LATEST, folder / _PREVIOUS):
        try:
            with safe_open(path, "np") as file:
                header = file.metadata() or {}
        except (OSError, SafetensorError):
            continue
        if header.get("format", "").isdecimal():
            require_known_format(int(header["format"]), path)
        if header.keys() >= {"format", "identity", "facts", "checksum"}:
            yield path, header


def _checksum(facts: str, tensors: Mapping[str, Tensor]) -> str:
    content = hashlib.sha256(facts.encode())
    for key, value in sorted(tensors.items()):
        content.update(f"{key}{value.dtype}{list(value.shape)}".encode())
        if value.numel():
            content.update(value.flatten().view(torch.uint8).numpy().data)
    return content.hexdigest()
