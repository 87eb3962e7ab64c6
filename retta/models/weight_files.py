"""Reading weights in the forms people save them, strictly and without running pickled code."""

import argparse
import hashlib
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from retta.errors import InputError, require, some_of
from retta.models.checkpoint_keys import fitted, states_in

# Inert values that training scripts keep beside the weights.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    type(Path()),
    np.dtype,
    np.ndarray,
    *{type(np.dtype(code)) for code in "?bBhHiIlLqQefdUSO"},
    *(
        (function, f"numpy.{core}.multiarray.{function.__name__}")
        for function in (np.float64().__reduce__()[0], np.empty(0).__reduce__()[0])
        for core in ("core", "_core")
        if callable(function)
    ),
]


def load_checkpoint(model: nn.Module, path: Path, part: str | None = None) -> list[str]:
    """Fill every weight of `model` from the file or raise, and return what had to be assumed.

    `part` names one of several copies of the weights, such as "state_dict_ema".
    """
    content, foreign = _read(path)
    states = states_in(content)
    tensors = [tensor for state in states for tensor in state.values()]
    if foreign and not any(tensor.ndim > 1 for tensor in tensors):  # a whole model
        raise _unreadable(path, foreign)
    require(tensors, f"{path} holds no weights. Save model.state_dict() to it.")
    state, assumptions = fitted(model, states, path, part)
    model.load_state_dict(state, strict=False)
    return assumptions


def weights_file(model: nn.Module) -> bytes:
    state = model.state_dict()
    return safetensors.torch.save({k: v.cpu().contiguous().clone() for k, v in state.items()})


def weights_hash(model: nn.Module) -> str:
    """Digest the weights' names and numbers, whatever file they came from."""
    content = hashlib.sha256()
    for key, value in sorted(model.state_dict().items()):
        if isinstance(value, torch.Tensor) and "num_batches_tracked" not in key:
            content.update(key.encode())
            content.update(value.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return content.hexdigest()


def _read(path: Path) -> tuple[Any, list[str]]:
    """Return the file's content, and the names of the pickled code that was passed over."""
    require(path.is_file(), f"There is no file {path}. Check model.checkpoint.")
    foreign: list[str] = []
    try:
        with path.open("rb") as file, torch.serialization.safe_globals(_HARMLESS):
            if file.read(9)[8:] == b"{":
                return safetensors.torch.load_file(path), []
            if zipfile.is_zipfile(path):  # torch cannot list them for its older format
                foreign = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
            file.seek(0)
            with torch.serialization.safe_globals([(_stand_in(name), name) for name in foreign]):
                return torch.load(file, map_location="cpu", weights_only=True), foreign
    except Exception as error:  # torch's readers raise anything on a damaged file
        raise _unreadable(path, foreign) from error


def _stand_in(name: str) -> type:
    """Make a class that takes the place of pickled code, and turns any call into an empty dict.

    So a training run's settings and callbacks are passed over, and none of their code is imported.
    """
    if name == "functools.partial":  # whose state is a tuple, which no dict takes
        return type("StandIn", (), dict.fromkeys(["__init__", "__setstate__"], lambda *_: None))
    empty = list if name == "collections.deque" else OrderedDict
    return type("StandIn", (), {"__new__": lambda *_: empty()})


def _unreadable(path: Path, foreign: list[str]) -> InputError:
    cause = "it is damaged, or in a format that only loads by running pickled code"
    if foreign:
        cause = f"it holds a pickled {some_of(foreign, 3)}, and loading that could run code"
    return InputError(
        f"Cannot read {path}: {cause}. Save the weights alone, with "
        "torch.save(model.state_dict(), FILE) or as safetensors."
    )
