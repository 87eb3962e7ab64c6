"""Finding the logits in whatever a model returns."""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from torch import Tensor, nn

from retta.errors import InputError, require, some_of
from retta.learner.buffers import Buffers
from retta.learner.losses import logits_of
from retta.learner.squashing import is_squashed_from, may_be_squashed, place_of_logits
from retta.learner.watching import LastScores, Lineage
from retta.learner.wrappers import as_written, has_wrappers, parallel_parts

_NO_LOGITS = re.compile("feat|embed|hidden|pool|attention|aux|loss", re.IGNORECASE)
_HOW_TO_NAME = "model.output=NAME, or output=NAME in retta.Learner and retta.score_matching"


class Logits(nn.Module):
    """A model as a function from a batch to its logits, with one row per input.

    The first batch shows where they are, and a model that returns anything else runs on it twice
    more. `output` names them among several: a position, a key, an attribute or a dotted path.
    """

    def __init__(self, module: Callable[[Tensor], Any], output: str | int | None = None) -> None:
        super().__init__()
        require(
            output is None or type(output) in (str, int),
            f"The model's output is named by one position or key, such as 0, not by {output!r}.",
        )
        require(
            not (
                type(module).__module__.startswith("open_clip") and hasattr(module, "encode_text")
            ),
            "A CLIP model returns features, not logits. Give retta.ZeroShot(model, class_names).",
        )
        self.module, self.output = module, output
        self.assumptions: list[str] = []
        self.is_settled = False
        self.is_plain = False  # whether calling the model itself comes to the same
        self._parallel = parallel_parts(self)
        self._name = ""  # of the part of the output
        self._place: int | None = None  # among the last scores, if that part is made from them

    @property
    def reading(self) -> str | None:
        """How its output is read, in a word or two; None if it is logits or has them by name."""
        part = [self._name] * (self._name not in ("", "logits"))
        return " ".join(part + ["before softmax"] * (self._place is not None)) or None

    def forward(self, inputs: Tensor) -> Tensor:
        rows = self._read(inputs) if self.is_settled else self._settle(inputs)
        return logits_of(rows if rows.shape[1] > 1 else torch.cat([-rows, rows], 1) / 2)

    def _run(self, inputs: Tensor) -> dict[str, Tensor]:
        with as_written(self._parallel):
            return _tensors_in(self.module(inputs))

    def _read(self, inputs: Tensor) -> Tensor:
        if self._place is None:
            return _rows(self._run(inputs)[self._name], len(inputs))
        with LastScores() as scores:
            self._run(inputs)
        return _rows(scores.seen[self._place], len(inputs))

    def _settle(self, inputs: Tensor) -> Tensor:
        buffers, count = Buffers(self), len(inputs)
        parts = self._run(inputs)
        names, self._place = self._candidates(parts), None
        rows = _rows(parts[names[0]], count) if len(names) == 1 else None
        if rows is not None and (rows.is_meta or not may_be_squashed(rows.detach())):
            self._name = names[0]
            self.is_plain = rows is parts.get("") and rows.shape[1] > 1 and not has_wrappers(self)
        else:
            del parts, rows
            parts = self._examine(inputs.detach(), names)
            buffers.load({})  # only one of the three passes is the caller's
            rows = self._read(inputs)
        self.assumptions = self._assumptions(parts, rows)
        self.is_settled = rows.is_meta or not rows.detach().isnan().any()
        return rows

    @torch.no_grad()
    def _examine(self, inputs: Tensor, names: list[str]) -> dict[str, Tensor]:
        with LastScores() as scores, Lineage() as lineage:
            parts = self._run(inputs)
        self._name = _last_computed({name: parts[name] for name in names}, lineage, len(inputs))
        rows = _rows(parts[self._name], len(inputs))
        if not rows.is_meta and may_be_squashed(rows):
            self._place = place_of_logits(rows, scores.seen)
        return parts

    def _candidates(self, parts: Mapping[str, Tensor]) -> list[str]:
        require(parts, "The model returns no tensor of real numbers. It must return its logits.")
        if self.output is None:
            names = [name for name in parts if not _NO_LOGITS.search(name) and parts[name].ndim]
            names = [name for name in parts if name in ("", "logits")] or names
            require(names, _unnamed("None of the model's outputs seems to be logits", parts))
            return names
        name = str(self.output)
        if name not in parts and re.fullmatch(r"-?\d+", name) and "" not in parts:
            tops = list(dict.fromkeys(each.partition(".")[0] for each in parts))
            name = tops[int(name)] if -len(tops) <= int(name) < len(tops) else name
        require("" not in parts, "The model returns a single tensor. Leave its output unnamed.")
        require(name in parts, _unnamed(f"The model has no output {self.output!r}", parts))
        return [name]

    def _assumptions(self, parts: Mapping[str, Tensor], rows: Tensor) -> list[str]:
        said = []
        if len(parts) > 1 and self.output is None and self._name != "logits":
            said.append(
                f"The model's outputs are {_listed(parts)}. Output {self._name} is taken for its "
                f"logits. To choose, set {_HOW_TO_NAME}."
            )
        if self._place is not None:
            said.append(
                "The model ends in a softmax, a log-softmax or a sigmoid. That step is left out, "
                "so that entropy and energy come from the logits before it."
            )
        if rows.shape[1] == 1:
            said.append(
                "The model gives one logit z per input. It is taken for the log-odds of class 1 "
                "against class 0, and so for the two logits (-z/2, z/2)."
            )
        return said


def _tensors_in(output: Any, depth: int = 0) -> dict[str, Tensor]:
    """The real-valued tensors, by their dotted paths."""
    if isinstance(output, Tensor):
        return {"": output} if output.is_floating_point() else {}
    return {
        f"{key}.{name}".rstrip("."): tensor
        for key, part in (_parts_of(output) if depth < 3 else {}).items()
        for name, tensor in _tensors_in(part, depth + 1).items()
    }


def _parts_of(output: Any) -> Mapping[Any, Any]:
    if isinstance(output, Mapping):
        return output
    if isinstance(output, tuple | list):
        return dict(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    declared = [field.name for field in fields(output)] if is_dataclass(output) else []
    names = [*declared, *getattr(output, "__dict__", ()), "logits"]
    return {name: getattr(output, name, None) for name in names if hasattr(output, name)}


def _last_computed(parts: Mapping[str, Tensor], lineage: Lineage, count: int) -> str:
    """Logits come from all the weights that features come from, and from the head's too."""
    weights = {name: lineage.of(tensor) for name, tensor in parts.items()}
    last = [name for name in parts if not any(weights[name] < each for each in weights.values())]
    rows = {name: _rows(parts[name], count) for name in last if _has_rows(parts[name], count)}
    distinct: list[str] = []
    for name, own in rows.items():
        is_derived = any(is_squashed_from(other, own) for other in rows.values())
        if not is_derived and not any(own.equal(rows[other]) for other in distinct):
            distinct.append(name)
    require(len(distinct) < 2, _unnamed("Several of the model's outputs could be logits", parts))
    return (distinct or last)[0]


def _has_rows(tensor: Tensor, count: int) -> bool:
    """Axes of length 1 do not matter: a convolution leaves them, and `squeeze` drops them."""
    if tensor.ndim == 2 and tensor.shape[1] > 1:
        return True
    long_axes = sum(length != 1 for length in tensor.shape[count > 1 :])
    return long_axes <= 1 and (count == 1 or tensor.shape[:1] == (count,))


def _rows(tensor: Tensor, count: int) -> Tensor:
    if not _has_rows(tensor, count):
        raise InputError(
            f"The model's output for {count} input(s) has shape {list(tensor.shape)}. Per-pixel "
            "and per-token outputs are not supported: retta adapts classifiers, whose output has "
            "one row per input and one column per class. Pool the output within the model."
        )
    return tensor if tensor.ndim == 2 else tensor.reshape(count, -1)


def _listed(parts: Mapping[str, Tensor]) -> str:
    return some_of([f"{name} of shape {list(tensor.shape)}" for name, tensor in parts.items()])


def _unnamed(cause: str, parts: Mapping[str, Tensor]) -> str:
    return f"{cause}. They are {_listed(parts)}. Name the logits as {_HOW_TO_NAME}."
