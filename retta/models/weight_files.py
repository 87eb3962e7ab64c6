"""Reading weights in the forms people save them, strictly and without running pickled code."""

import argparse
import hashlib
import pickle
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from retta.errors import InputError, first_line, require

State = Mapping[str, Tensor]

# Where training scripts keep the weights, the likeliest first.
_HOLDERS = ("state_dict", "model", "model_state_dict", "net", "network", "weights", "module")
# Inert values that they keep beside them.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    type(Path()),
    np.dtype,
    np.ndarray,
    *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"},
    *(
        (function, f"numpy.{core}.multiarray.{function.__name__}")
        for function in (np.float64().__reduce__()[0], np.empty(0).__reduce__()[0])
        for core in ("core", "_core")
        if callable(function)
    ),
]


def load_checkpoint(model: nn.Module, path: Path) -> None:
    """Fill every weight of `model` from the file, or raise."""
    wanted = {k: v for k, v in model.state_dict().items() if "num_batches_tracked" not in k}
    candidates = [_unwrapped(state, wanted, path) for state in _state_dicts(_read(path))]
    require(candidates, f"{path} holds no weights. Save model.state_dict() to it.")
    state = max(candidates, key=lambda candidate: len(candidate.keys() & wanted.keys()))
    problems = [f"it lacks {key}" for key in wanted if key not in state]
    problems += [
        f"the model has no {key}"
        for key in state
        if key not in wanted and "num_batches_tracked" not in key
    ]
    problems += [
        f"{key} is {list(state[key].shape)}, not {list(value.shape)}"
        for key, value in wanted.items()
        if key in state and state[key].shape != value.shape
    ]
    require(
        not problems,
        f"{path} does not fit this model: {'; '.join(problems[:3])}"
        f"{f' (and {len(problems) - 3} more)' * (len(problems) > 3)}. "
        "Check model.name and model.num_classes.",
    )
    model.load_state_dict(state, strict=False)


def weights_file(model: nn.Module) -> bytes:
    state = model.state_dict()
    return safetensors.torch.save({k: v.cpu().contiguous().clone() for k, v in state.items()})


def weights_hash(model: nn.Module) -> str:
    """The same for the same numbers, whatever file they came from."""
    content = hashlib.sha256()
    for key, value in sorted(model.state_dict().items()):
        if "num_batches_tracked" not in key:
            content.update(key.encode())
            content.update(value.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return content.hexdigest()


def _read(path: Path) -> Any:
    require(path.is_file(), f"There is no file {path}. Check model.checkpoint.")
    try:
        with path.open("rb") as file:
            if file.read(9)[8:] == b"{":
                return safetensors.torch.load_file(path)
            file.seek(0)
            with torch.serialization.safe_globals(_HARMLESS):
                return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # torch's readers raise anything on a damaged file
        pickled = re.search(r"GLOBAL (\S+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and pickled:
            cause = f"it holds a pickled {pickled[1]}, and loading that could run code"
        elif isinstance(error, pickle.UnpicklingError) or "weights_only" in str(error):
            cause = "it is damaged, or in a format that only loads by running pickled code"
        else:
            cause = first_line(error)
        raise InputError(
            f"Cannot read {path}: {cause}. Save the weights alone, with "
            "torch.save(model.state_dict(), FILE) or as safetensors."
        ) from error


def _state_dicts(content: Any, depth: int = 0) -> Iterator[State]:
    if isinstance(content, Mapping) and depth < 3:
        if tensors := {str(k): v for k, v in content.items() if isinstance(v, Tensor)}:
            yield tensors
        for key in sorted(content, key=lambda k: _HOLDERS.index(k) if k in _HOLDERS else 99):
            yield from _state_dicts(content[key], depth + 1)


def _unwrapped(state: State, wanted: State, path: Path) -> State:
    """Take off the prefix that DataParallel, torch.compile or a training module has added."""
    first = next(iter(wanted), "")
    prefixes = [key.removesuffix(first) for key in state if f".{key}".endswith(f".{first}")]
    options = {
        prefix: {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
        for prefix in sorted(prefixes, key=len) or [""]
    }
    copies = [prefix for prefix, option in options.items() if option.keys() >= wanted.keys()]
    usual = [prefix for prefix in copies if set(prefix.split(".")) <= {*_HOLDERS, "_orig_mod", ""}]
    require(
        len(usual or copies) <= 1,
        f"{path} holds the model under each of {copies}. Save just one of them.",
    )
    fitting = (options[prefix] for prefix in usual or options)
    return max(fitting, key=lambda option: len(option.keys() & wanted.keys()))
