"""Matching the tensors of a training checkpoint with the weights of a model."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from retta.errors import require, some_of
from retta.learner.wrappers import bare_name

State = Mapping[str, Tensor]

# Where training scripts keep the weights, the likeliest first.
_HOLDERS = ("state_dict", "model", "model_state_dict", "net", "network", "weights", "module")
# Buffers that training fills: statistics, and the weights of frozen or spectral norms.
_TRAINED = re.compile(r"(running|moving|weight|bias$|\b_[uv]$)[^.]*$")
# Not part of a forward pass. Any other extra tensor may be a layer that the model lacks.
_SPARE = re.compile(
    r"^(criterion|loss|(\w+_)?(metrics?|acc|accuracy)\.|aux|normali[sz])"
    r"|(^|\.)(mean|std|mu|sigma|total_ops|total_params|attn_mask)$",
    re.IGNORECASE,
)
# The state of a training run, which needs no mention.
_TRAINING = re.compile("optim|sched|scaler|callback|loop|rng|random|best|acc|prec|loss|epoch|step")


class _Copy(NamedTuple):
    """The tensors under one prefix of the file, under the model's names."""

    prefix: str
    state: State

    @property
    def name(self) -> str:
        return self.prefix.removesuffix(".")

    @property
    def rank(self) -> tuple[int, int]:
        """Lowest for the usual place of the weights, and so higher for their running mean."""
        steps = self.prefix.split(".")[:-1]
        places = [_HOLDERS.index(step) for step in steps if step in _HOLDERS]
        return len(steps) - len(places), sum(place + 1 for place in places)


def tensors_by_path(content: Any, depth: int = 0) -> dict[str, Tensor]:
    """The tensors in nested dicts and lists, by their dotted paths."""
    if isinstance(content, list | tuple):
        content = dict(enumerate(content))
    found = {}
    for key, value in content.items() if isinstance(content, Mapping) and depth < 4 else ():
        if isinstance(value, Tensor):
            found[str(key)] = value
        else:
            found |= {f"{key}.{k}": v for k, v in tensors_by_path(value, depth + 1).items()}
    return found


def fitted(
    model: nn.Module, tensors: State, path: Path, part: str | None
) -> tuple[State, list[str]]:
    """A state for the model, and what had to be assumed for it."""
    own = {k: v for k, v in model.state_dict(keep_vars=True).items() if isinstance(v, Tensor)}
    needed = [k for k, v in own.items() if isinstance(v, nn.Parameter) or _TRAINED.search(k)]

    def lacking(copy: _Copy) -> list[str]:
        filled = {id(own[key]) for key in copy.state.keys() & own.keys()}  # tied weights count once
        return [key for key in needed if id(own[key]) not in filled]

    copies = list(_copies(tensors, own, needed))
    fewest = min(len(lacking(copy)) for copy in copies)
    best = [copy for copy in copies if len(lacking(copy)) == fewest]
    chosen = max(best, key=lambda copy: len(copy.state)) if fewest else _chosen(best, path, part)
    state = {key: value for key, value in chosen.state.items() if key in own}
    extra = [key for key in chosen.state if key not in own]
    problems = [f"it lacks {key}" for key in lacking(chosen)]
    problems += [
        f"the model has no {key}"
        for key in extra
        if chosen.state[key].is_floating_point() and not _is_spare(key, model)
    ]
    problems += [
        f"{key} is {list(value.shape)}, not {list(own[key].shape)}"
        for key, value in state.items()
        if value.shape != own[key].shape
    ]
    advice = "Check model=, model.name and model.num_classes, or the arguments of your own model."
    if lacking(chosen) and chosen.state and (beside := _siblings(tensors, chosen, best)):
        advice = (
            f"The file has {_brief(beside)} beside these weights. If it is from a module that "
            "wraps the network, give that module as model=custom model._target_=MODULE.CLASS."
        )
    elif any(problem.startswith("pos_embed is") for problem in problems):
        advice = "If it was trained at another size, build it for that: +model.img_size=N for timm."
    require(
        not problems,
        f"{path} does not fit this model: {'; '.join(problems[:3])}"
        f"{f' (and {len(problems) - 3} more)' * (len(problems) > 3)}. {advice}",
    )
    said = []
    if part is None and (others := [copy.name for copy in best if copy is not chosen]):
        said.append(
            f"The checkpoint holds the model {len(best)} times. The weights in "
            f"{chosen.name or 'its top level'} are taken, and not those in {some_of(others)}; "
            "model.checkpoint_part chooses."
        )
    if kept := [key for key in own if key not in state and key not in needed]:
        said.append(
            f"The checkpoint lacks buffers, which keep the model's own values: {_brief(kept)}."
        )
    if extra := extra + _siblings(tensors, chosen, best):
        said.append(f"The model has no place for these tensors of the checkpoint: {_brief(extra)}.")
    return state, said


def _copies(tensors: State, own: State, needed: list[str]) -> Iterator[_Copy]:
    """A wrapper may have added a prefix to the file's names, to the model's, or to both."""
    bare = {bare_name(key): value for key, value in tensors.items()}
    places = {(each, "") for each in ("", *(f"{h}." for h in _HOLDERS))}  # even if nothing fits
    steps = bare_name(needed[0]).split(".") if needed else []
    outers = ["".join(f"{step}." for step in steps[:depth]) for depth in range(len(steps))]
    outers = [each for each in outers if all(bare_name(key).startswith(each) for key in needed)]
    firsts = {outer: ".".join(steps).removeprefix(outer) for outer in outers}
    for key in bare:
        ends = (
            (outer, first) for outer, first in firsts.items() if f".{key}".endswith(f".{first}")
        )
        places.update((key.removesuffix(first), outer) for outer, first in islice(ends, 1))
    for prefix, outer in sorted(places):
        names = {bare_name(key).removeprefix(outer): key for key in own}
        under = {k.removeprefix(prefix): v for k, v in bare.items() if k.startswith(prefix)}
        yield _Copy(prefix, {names.get(key, key): value for key, value in under.items()})


def _chosen(copies: list[_Copy], path: Path, part: str | None) -> _Copy:
    names = [copy.name for copy in copies]
    if part is not None:
        copies = [copy for copy in copies if f".{bare_name(f'{part}.')}" in f".{copy.prefix}"]
        require(
            copies,
            f"{path} does not hold the model under {part}. Leave model.checkpoint_part unset"
            + f", or choose from: {some_of(names)}" * any(names)
            + ".",
        )
    first, *others = sorted(copies, key=lambda copy: copy.rank)
    require(
        all(other.rank > first.rank for other in others),
        f"{path} holds the model under each of {names}. Choose just one of them, as in "
        f"model.checkpoint_part={first.name}.",
    )
    return first


def _is_spare(key: str, model: nn.Module) -> bool:
    return bool(_SPARE.search(key)) or key in dict(model.named_buffers())


def _siblings(tensors: State, chosen: _Copy, copies: list[_Copy]) -> list[str]:
    """What the module around the model held beside it, such as a normalising layer or a head."""
    around = chosen.name.rpartition(".")[0]
    inside = tuple(copy.prefix for copy in copies)
    keys = (bare_name(key) for key in tensors)
    beside = (key for key in keys if key.startswith(around) and not key.startswith(inside))
    return [key for key in beside if not _TRAINING.search(key)]


def _brief(keys: list[str]) -> str:
    counters = [key for key in keys if key.endswith("num_batches_tracked")]
    others = [key for key in keys if key not in counters]
    return some_of(others + [f"num_batches_tracked of {len(counters)} layers"] * bool(counters))
