"""Reading weights in the forms people save them, strictly and without running pickled code."""

import argparse
import hashlib
import re
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from retta.errors import InputError, require, some_of
from retta.learner.wrappers import bare_name

State = dict[str, Tensor]

# Where training scripts keep the weights, as against their running mean or a teacher's.
_USUAL = {"state_dict", "model", "model_state_dict", "net", "network", "weights"}
# Buffers that training fills: statistics, and the weights of frozen or spectral norms.
_TRAINED = re.compile(r"(running|moving|weight|bias$|\b_[uv]$)[^.]*$")
# Not part of the model's forward pass. Any other extra tensor may be a layer that it lacks.
_SPARE = re.compile(
    r"^(criterion|loss|(\w+_)?(metrics?|acc|accuracy)\.|aux|method\.|normali[sz])"
    r"|(^|\.)(mean|std|mu|sigma|total_ops|total_params|attn_mask)$",
    re.IGNORECASE,
)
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


def load_checkpoint(model: nn.Module, path: Path | None, part: str | None = None) -> list[str]:
    """Fill every weight of `model` from the file or raise, and return what had to be assumed.

    `part` names one of several copies of the weights, such as "state_dict_ema".
    """
    if path is None:
        raise InputError("Give this model's trained weights as model.checkpoint=FILE.")
    content, foreign = _read(path)
    states = _states_in(content)
    tensors = [tensor for state in states for tensor in state.values()]
    if foreign and not any(tensor.ndim > 1 for tensor in tensors):  # a whole model
        raise _unreadable(path, foreign)
    require(tensors, f"{path} holds no weights. Save model.state_dict() to it.")
    state, assumptions = _fitted(model, states, path, part)
    model.load_state_dict(state, strict=False)
    return assumptions


def weights_hash(model: nn.Module) -> str:
    """Digest the weights' names and numbers, whatever file they came from."""
    content = hashlib.sha256()
    for key, value in sorted(model.state_dict().items()):
        if isinstance(value, Tensor) and "num_batches_tracked" not in key:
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


def _states_in(content: Any, path: str = "", depth: int = 0) -> list[State]:
    """List the tensors of each nested dict or list, by their dotted paths from the top."""
    if isinstance(content, list | tuple):
        content = dict(enumerate(content))
    if not isinstance(content, Mapping) or depth > 3:
        return []
    state = {bare_name(f"{path}{k}"): v for k, v in content.items() if isinstance(v, Tensor)}
    inner = (_states_in(value, f"{path}{key}.", depth + 1) for key, value in content.items())
    return [state, *(each for states in inner for each in states)]


def _fitted(
    model: nn.Module, states: list[State], path: Path, part: str | None
) -> tuple[State, list[str]]:
    """Return a state for the model, and what had to be assumed for it."""
    slots = {k: v for k, v in model.state_dict(keep_vars=True).items() if isinstance(v, Tensor)}
    needed = [k for k, v in slots.items() if isinstance(v, nn.Parameter) or _TRAINED.search(k)]

    def lacking(copy: State) -> list[str]:
        filled = {id(slots[key]) for key in copy if key in slots}  # tied weights count once
        return [key for key in needed if id(slots[key]) not in filled]

    tensors = {key: value for state in states for key, value in state.items()}
    copies = _copies(tensors, list(slots), needed)
    fitting = [prefix for prefix, copy in copies.items() if not lacking(copy)]
    nearest = min(copies, key=lambda prefix: len(lacking(copies[prefix])))
    prefix = _chosen(fitting, path, part) if fitting else nearest
    state = {key: value for key, value in copies[prefix].items() if key in slots}
    extra = {key: value for key, value in copies[prefix].items() if key not in slots}
    holder = max(states, key=lambda each: sum(key.startswith(prefix) for key in each))
    beside = [key for key in holder if not key.startswith((prefix, *fitting))]
    buffers = dict(model.named_buffers())
    layers = (key for key in extra if extra[key].is_floating_point() and key not in buffers)
    misfits = [key for key in state if state[key].shape != slots[key].shape]
    problems = [f"it lacks {key}" for key in lacking(state)]
    problems += [f"the model has no {key}" for key in layers if not _SPARE.search(key)]
    problems += [f"{key} is {[*state[key].shape]}, not {[*slots[key].shape]}" for key in misfits]
    if problems:
        advice = "Check model=, model.name and model.num_classes, or your own model's arguments."
        if beside and not fitting:
            advice = (
                f"The file has {some_of(beside)} beside these weights. If it is from a module that "
                "wraps the network, give that module as model=custom model._target_=MODULE.CLASS."
            )
        elif "pos_embed" in misfits:
            advice = "If it was trained at another size, say so: +model.img_size=N for timm."
        raise InputError(f"{path} does not fit this model: {some_of(problems, 3)}. {advice}")
    notes = []
    if part is None and len(fitting) > 1:
        taken, others = _names([prefix]), _names([each for each in fitting if each != prefix])
        notes.append(
            f"The checkpoint holds the model {len(fitting)} times. The weights in {taken} are "
            f"taken, and not those in {others}; model.checkpoint_part chooses."
        )
    if kept := _worth_naming([key for key in slots if key not in state and key not in needed]):
        notes.append(f"The checkpoint lacks buffers, which keep the model's own values: {kept}.")
    if unused := _worth_naming([*extra, *beside]):
        notes.append(f"The model has no place for these tensors of the checkpoint: {unused}.")
    return state, notes


def _copies(tensors: State, keys: list[str], needed: list[str]) -> dict[str, State]:
    """Find each prefix that precedes the model's first weight, with its tensors by their keys.

    A wrapper may also have put a prefix before all of the model's names, which the file lacks.
    """
    steps = bare_name(needed[0]).split(".") if needed else []
    outers = ["".join(f"{step}." for step in steps[:depth]) for depth in range(len(steps))]
    outers = [each for each in outers if all(bare_name(key).startswith(each) for key in needed)]
    places = dict.fromkeys(["", "state_dict.", "model."], "")  # to name faults if nothing fits
    for key in tensors:
        for outer in outers:
            first = ".".join(steps).removeprefix(outer)
            if f".{key}".endswith(f".{first}"):
                places[key.removesuffix(first)] = outer
                break
    copies = {}
    for prefix, outer in places.items():
        names = {bare_name(key).removeprefix(outer): key for key in keys}
        under = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
        copies[prefix] = {names.get(key, key): value for key, value in under.items()}
    return copies


def _chosen(prefixes: list[str], path: Path, part: str | None) -> str:
    """Take the copy that `part` names, or else the only one in a usual place."""
    named = [each for each in prefixes if not part or f".{bare_name(f'{part}.')}" in f".{each}"]
    require(
        named,
        f"{path} does not hold the model under {part}. Leave model.checkpoint_part unset, or "
        f"choose from: {_names(prefixes)}.",
    )
    oddness = {prefix: len(set(prefix.split(".")) - _USUAL) for prefix in named}
    first, *others = (prefix for prefix in named if oddness[prefix] == min(oddness.values()))
    require(
        not others,
        f"{path} holds the model under each of {_names(named)}. Choose just one of them, as in "
        f"model.checkpoint_part={_names(named[-1:])}.",
    )
    return first


def _worth_naming(keys: list[str]) -> str:
    return some_of([key for key in keys if not key.endswith("num_batches_tracked")])


def _names(prefixes: list[str]) -> str:
    return some_of([prefix.removesuffix(".") or "its top level" for prefix in prefixes])
