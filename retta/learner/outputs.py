"""Finding the logits in whatever a model returns."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from retta.errors import InputError, require, some_of
from retta.learner.losses import logits_of
from retta.learner.wrappers import as_written, has_wrappers, parallel_parts

_NO_LOGITS = re.compile("feat|embed|hidden|pool|attention|aux|loss", re.IGNORECASE)
_HOW_TO_NAME = "model.output=NAME, or output=NAME in retta.Learner and retta.score_matching"
_SQUASHING_LAYERS = (nn.Softmax, nn.LogSoftmax, nn.Sigmoid, nn.LogSigmoid)

# What the layers gave in one pass, the latest last. For a squashing layer it is what went in.
_Scores = dict[nn.Module, Tensor]


class Logits(nn.Module):
    """A model as a function from a batch to its logits, with one row per input.

    The first batch shows where they are. `output` names them among several: a position, a key,
    an attribute or a dotted path.
    """

    def __init__(self, module: Callable[[Tensor], Any], output: str | int | None = None) -> None:
        super().__init__()
        require(
            output is None or type(output) in (str, int),
            f"The model's output is named by one position or key, such as 0, not by {output!r}.",
        )
        is_clip = type(module).__module__.startswith("open_clip") and hasattr(module, "encode_text")
        require(
            not is_clip,
            "A CLIP model returns features, not logits. Give retta.ZeroShot(model, class_names).",
        )
        self.module, self.output = module, output
        self.assumptions: list[str] = []
        self.is_settled = False
        self.is_plain = False  # whether calling the model itself comes to the same
        self._parallel = parallel_parts(self)
        self._name = ""  # of the part of the output
        self._layer: str | None = None  # the layer that has the logits, if that part is squashed

    @property
    def reading(self) -> str | None:
        """Say in a word or two how the output is read; None if it is logits or has them by name."""
        name = "" if self._name == "logits" else self._name
        return f"{name} before softmax".strip() if self._layer else name or None

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.is_settled:
            rows = self._settle(inputs)
        elif self._layer:
            (scores,) = self._run(inputs, [self.get_submodule(self._layer)])[1].values()
            rows = _rows(scores, len(inputs))
        else:
            rows = _rows(self._run(inputs, [])[0][self._name], len(inputs))
        return logits_of(rows if rows.shape[1] > 1 else torch.cat([-rows, rows], 1) / 2)

    def _run(self, inputs: Tensor, layers: list[nn.Module]) -> tuple[dict[str, Tensor], _Scores]:
        """Return the parts of the model's output, and the scores of these layers."""
        scores: _Scores = {}
        keep = partial(_keep, scores, len(inputs))
        with as_written(self._parallel), ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_hook(keep))
            return _tensors_in(self.module(inputs)), scores

    def _settle(self, inputs: Tensor) -> Tensor:
        count, paths = len(inputs), _hookable_layers(self)
        parts, scores = self._run(inputs, list(paths))
        require(parts, "The model returns no tensor of real numbers. It must return its logits.")
        is_named = self.output is not None
        self._name = self._named(parts) if is_named else _likely_part(parts, scores, count)
        rows, layer = _rows(parts[self._name], count), None
        if not rows.is_meta and _may_be_squashed(rows.detach()):
            rows, layer = _before_squashing(rows, scores)
        self._layer = None if layer is None else paths[layer]
        is_bare = layer is None and not has_wrappers(self)
        self.is_plain = is_bare and rows is parts.get("") and rows.shape[1] > 1
        self.assumptions = self._assumptions(parts, rows)
        self.is_settled = rows.is_meta or not rows.detach().isnan().any()
        return rows

    def _named(self, parts: Mapping[str, Tensor]) -> str:
        require("" not in parts, "The model returns a single tensor. Leave its output unnamed.")
        name = str(self.output)
        if name not in parts and re.fullmatch(r"-?\d+", name):
            tops = list(dict.fromkeys(each.partition(".")[0] for each in parts))
            name = tops[int(name)] if -len(tops) <= int(name) < len(tops) else name
        require(name in parts, _unnamed(f"The model has no output {self.output!r}", parts))
        return name

    def _assumptions(self, parts: Mapping[str, Tensor], rows: Tensor) -> list[str]:
        notes = []
        if len(parts) > 1 and self.output is None and self._name != "logits":
            notes.append(
                f"The model's outputs are {_listed(parts)}. Output {self._name} is taken for its "
                f"logits. To choose, set {_HOW_TO_NAME}."
            )
        if self._layer:
            notes.append(
                "The model ends in a softmax, a log-softmax or a sigmoid. That step is left out, "
                "so that entropy and energy come from the logits before it."
            )
        if rows.shape[1] == 1:
            notes.append(
                "The model gives one logit z per input. It is taken for the log-odds of class 1 "
                "against class 0, and so for the two logits (-z/2, z/2)."
            )
        return notes


@torch.no_grad()
def keep_columns(network: nn.Module, batch: Tensor, columns: Sequence[int]) -> None:
    """Cut a network's logits down to these: at its dense head if that comes to the same."""
    logits, cut = network(batch), partial(_columns, torch.tensor(columns))
    dense = (layer for layer in network.modules() if isinstance(layer, nn.Linear))
    hooks = [m.register_forward_hook(cut) for m in dense if m.out_features == logits.shape[1]]
    with suppress(Exception):  # a later layer needs all the columns
        kept, expected = network(batch), logits[:, columns]
        if kept.shape == expected.shape and torch.allclose(kept, expected, atol=1e-4):
            return
    for hook in hooks:
        hook.remove()
    network.register_forward_hook(cut)


def _columns(columns: Tensor, module: nn.Module, args: Any, result: Any) -> Tensor:
    logits = logits_of(result)
    return logits.index_select(-1, columns.to(logits.device, non_blocking=True))


def _hookable_layers(model: nn.Module) -> dict[nn.Module, str]:
    """Name the layers, but not those of TorchScript or of a block that a hook would unfuse."""
    closed = (torch.jit.ScriptModule, nn.TransformerEncoderLayer)
    within = {part for m in model.modules() if isinstance(m, closed) for part in m.modules()}
    return {layer: name for name, layer in model.named_modules() if name and layer not in within}


def _keep(scores: _Scores, count: int, layer: nn.Module, args: Any, result: Any) -> None:
    tensor = args[0] if isinstance(layer, _SQUASHING_LAYERS) and args else result
    if isinstance(tensor, Tensor) and tensor.is_floating_point() and _has_rows(tensor, count):
        scores.pop(layer, None)
        scores[layer] = tensor


def _likely_part(parts: Mapping[str, Tensor], scores: _Scores, count: int) -> str:
    """Take the part named logits, or else the only one as wide as the last dense layer."""
    names = [name for name in parts if name in ("", "logits")]
    names = names or [name for name in parts if parts[name].ndim and not _NO_LOGITS.search(name)]
    dense = [layer for layer in scores if isinstance(layer, nn.Linear)]
    if dense and len(parts) == 1:  # whatever its name, as PP-LCNet's is `last_hidden_state`
        names = names or [name for name in parts if parts[name] is scores[dense[-1]]]
    require(names, _unnamed("None of the model's outputs seems to be logits", parts))
    if len(names) == 1:
        return names[0]
    rows = {name: _rows(parts[name], count) for name in names if _has_rows(parts[name], count)}
    if dense:
        width, features = scores[dense[-1]].shape[-1], dense[-1].in_features
        heads = {id(scores[layer]) for layer in dense if layer.out_features != features}
        rows = {n: z for n, z in rows.items() if z.shape[1] == width or id(parts[n]) in heads}
    distinct: dict[str, Tensor] = {}
    for name, tensor in rows.items():
        is_derived = any(_is_softmax_of(other, tensor) for other in rows.values())
        if not is_derived and not any(tensor is other for other in distinct.values()):
            distinct[name] = tensor
    require(distinct, _unnamed("None of the model's outputs has a row of logits per input", parts))
    require(len(distinct) == 1, _unnamed("Several of the model's outputs could be logits", parts))
    return next(iter(distinct))


def _may_be_squashed(rows: Tensor) -> bool:
    """Tell whether these could be probabilities or their logarithms. Logits seldom could."""
    are_chances = ((rows >= 0) & (rows <= 1)).all()
    are_logarithms = (rows <= 0).all() & (rows.shape[1] == 1 or _sums_to_one(rows.exp(), 0.05))
    return bool(are_chances | are_logarithms)


def _before_squashing(rows: Tensor, scores: _Scores) -> tuple[Tensor, nn.Module | None]:
    """Return the logits behind the rows and their layer, or else the rows themselves and None."""
    source = None
    for layer in reversed(scores):
        if _is_softmax_of(scores[layer], rows):
            rows, source = scores[layer].reshape(rows.shape), layer
    values, tolerance = rows.detach(), max(1e-5, torch.finfo(rows.dtype).eps)
    are_chances = (values >= 0).all() & _sums_to_one(values, tolerance)
    require(
        rows.shape[1] == 1 or not (are_chances | _sums_to_one(values.exp(), tolerance)),
        "The model gives probabilities or their logarithms, and they are not the softmax of any "
        "layer's output. The energy cannot be had from probabilities. Make the model return its "
        "logits; for an ensemble, the mean of its members' logits.",
    )
    return rows, source


def _is_softmax_of(scores: Tensor, rows: Tensor) -> bool:
    """Tell whether the rows are the softmax or the sigmoid of these scores, or its logarithm."""
    if rows.is_meta or scores.numel() != rows.numel():
        return False
    tolerance = 1e-3 if min(scores.itemsize, rows.itemsize) >= 4 else 0.05
    scores, rows = scores.detach().reshape(rows.shape).double(), rows.detach().double()
    made = [scores.sigmoid()]
    if rows.shape[1] > 1:
        made += [scores.softmax(1), scores.softmax(1).softmax(1)]  # twice is a common slip
    return not torch.allclose(scores, rows, atol=1e-5) and any(
        torch.allclose(given, chances, rtol=tolerance, atol=tolerance / 100)
        for chances in made
        for given in (rows, rows.exp())
    )


def _sums_to_one(rows: Tensor, tolerance: float) -> Tensor:
    return ((rows.double().sum(1) - 1).abs() <= tolerance).all()


def _tensors_in(output: Any, depth: int = 0) -> dict[str, Tensor]:
    """Find the real-valued tensors, by their dotted paths."""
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


def _has_rows(tensor: Tensor, count: int) -> bool:
    """Tell whether it has one row per input. Convolutions and `squeeze` vary its unit axes."""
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
