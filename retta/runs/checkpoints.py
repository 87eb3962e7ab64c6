"""An episode's state on disk: tensors and JSON in a safetensors file, with a checksum."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, deserialize, safe_open
from torch import Tensor

from retta.records.record import FORMAT
from retta.records.upgrade import require_known_format, upgrade_checkpoint
from retta.system.files import replacing

_LATEST, _PREVIOUS = "checkpoint.safetensors", "checkpoint.previous.safetensors"

Checkpoint = tuple[dict[str, Any], dict[str, Tensor]]  # its facts and its state


def save(
    folder: Path, stamp: Mapping[str, str], facts: Mapping[str, Any], state: Mapping[str, Tensor]
) -> None:
    """Write a checkpoint, and keep the one before it.

    One tensor at a time is copied to the host, where safetensors' writer would hold them all.
    """
    text, places = json.dumps(facts), _places(state)

    def head(checksum: str) -> bytes:
        header = {"format": str(FORMAT), **stamp, "facts": text, "checksum": checksum}
        content = json.dumps({"__metadata__": header, **places}).encode()
        content += b" " * (-len(content) % 8)
        return len(content).to_bytes(8, "little") + content

    start = len(head(_checksum("", ())))  # every checksum is as long
    with suppress(FileNotFoundError):
        (folder / _LATEST).replace(folder / _PREVIOUS)
    with replacing(folder / _LATEST) as file:

        def written(key: str) -> tuple[str, Tensor]:
            file.seek(start + places[key]["data_offsets"][0])
            file.write(_bytes_of(value := state[key].cpu().contiguous()))
            return key, value

        checksum = _checksum(text, map(written, sorted(state)))
        file.seek(0)
        file.write(head(checksum))


def intact(
    folder: Path, accepts: Callable[[Mapping[str, str]], bool] = lambda stamp: True
) -> Iterator[Checkpoint]:
    """Yield the facts and state of each undamaged checkpoint, the latest first."""
    for path, header in _headers(folder):
        if not accepts(header):
            continue
        state = safetensors.torch.load_file(path)  # mapped, not copied
        if header["checksum"] == _checksum(header["facts"], sorted(state.items())):
            facts = json.loads(header["facts"])
            yield upgrade_checkpoint(facts, state) if is_older(header) else (facts, state)


def stamp_in(folder: Path) -> dict[str, str]:
    """Return what says whose the folder's checkpoint is. It is empty if there is none."""
    return next((header for _, header in _headers(folder)), {})


def is_older(stamp: Mapping[str, str]) -> bool:
    return stamp["format"] != str(FORMAT)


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


def _places(state: Mapping[str, Tensor]) -> dict[str, dict[str, Any]]:
    """Return each tensor's entry in the header. The widest types go first, so all are aligned."""
    places, end = {}, 0
    for key, value in sorted(state.items(), key=lambda item: (-item[1].itemsize, item[0])):
        offsets = [end, end + value.nbytes]
        end += value.nbytes
        places[key] = {
            "dtype": _name_of(value.dtype),
            "shape": value.shape,
            "data_offsets": offsets,
        }
    return places


@cache
def _name_of(dtype: torch.dtype) -> str:
    ((_, entry),) = deserialize(safetensors.torch.save({"any": torch.empty(1, dtype=dtype)}))
    return str(entry["dtype"])


def _checksum(facts: str, tensors: Iterable[tuple[str, Tensor]]) -> str:
    content = hashlib.sha256(facts.encode())
    for key, value in tensors:
        content.update(f"{key}{value.dtype}{list(value.shape)}".encode())
        content.update(_bytes_of(value))
    return content.hexdigest()


def _bytes_of(value: Tensor) -> memoryview:
    # A tensor of one element counts as contiguous whatever its stride.
    return value.as_strided([value.numel()], [1]).view(torch.uint8).numpy().data
