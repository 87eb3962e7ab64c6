"""Saving the model that makes a method's predictions, and the features that it gives."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from retta.data.samples import evenly_spaced
from retta.errors import require
from retta.learner import norms
from retta.methods.parts.saved import BESIDE_MODEL, IN_MODEL, added_tensors
from retta.models.classifier import Classifier
from retta.records.folders import WEIGHTS
from retta.runs.lane import Lane
from retta.runs.observers import Observer
from retta.runs.scoring.leg_scorer import LegScorer, Step
from retta.runs.scoring.metrics import LAST_PART
from retta.streams.batches import Stream
from retta.system.files import write_atomically

_INPUTS_FOR_STATISTICS = 512
_LEAST_AGREEMENT = 0.9


class Features(Observer):
    """Keeps what enters the last dense layer, from a pass of its own just before the step."""

    def before_step(self, leg: LegScorer, step: Step) -> None:
        if step.batch.inputs is not None:
            with leg.meter.unmeasured():
                inputs = leg.lane.prepared(step.batch.inputs)
                with leg.lane.method.predicting(inputs) as (model, statistics):
                    step.columns["features"] = features_of(model, statistics, inputs)


def features_of(model: nn.Module, statistics: norms.Statistics, inputs: Tensor) -> Tensor:
    """Return the input of the dense layer that the model calls last."""
    latest: dict[str, Tensor] = {}
    with ExitStack() as hooks:
        for layer in (layer for layer in model.modules() if isinstance(layer, nn.Linear)):
            hook = layer.register_forward_pre_hook(lambda _, args: latest.update(input=args[0]))
            hooks.enter_context(hook)
        _run(model, statistics, inputs)
    require(
        latest and len(latest["input"]) == len(inputs),
        "save_features keeps what enters the model's last torch.nn.Linear, and this model does not "
        "end in one. Use save_logits=true instead.",
    )
    return latest["input"].flatten(1).float()


@dataclass(frozen=True)
class SavedWeights(Observer):
    """Writes the model so that in evaluation mode it predicts as the method did at the end."""

    plain: Callable[[], Classifier]  # makes a copy of the model that no method has touched

    def end_of_leg(self, leg: LegScorer) -> None:
        lane, steps, plain = leg.lane, _late_steps(leg.stream), self.plain()
        batches = [lane.prepared(x) for step in steps if (x := leg.stream[step].inputs) is not None]
        if batches:
            with lane.method.predicting(batches[-1]) as (model, statistics):
                state = _state(lane, plain, model, _statistics_used(model, statistics, batches))
            _warn_unless_the_model_suffices(lane, plain, max(reversed(batches), key=len))
        else:  # they were all damaged
            state = _state(lane, plain, lane.learner.model, {})
        content = safetensors.torch.save(state)
        for scorer in leg.cells:
            write_atomically(scorer.cell.folder / WEIGHTS, content)


def _state(
    lane: Lane, plain: Classifier, model: nn.Module, moments: dict[nn.Module, Tensor]
) -> dict[str, Tensor]:
    """Return the plain model's tensors as they are in `model`, and all that the method added."""
    # There is no path if the model is a part of what was trained, as CLIP's image tower is.
    parts = lane.learner.model.named_modules()
    path = next((name for name, part in parts if part is lane.classifier.trained), "")
    adapted = dict(lane.learner.model.get_submodule(path).named_modules())
    trained, usual = model.get_submodule(path), plain.trained.state_dict()
    present = trained.state_dict()
    by_first_name: dict[str, Tensor] = {}  # for a method that has moved or wrapped a layer
    for name, layer in trained.named_modules(remove_duplicate=False):
        now = f"{name}." if name else ""
        first = lane.layer_names.get(adapted.get(name, layer), name)
        if layer in moments:
            for slot, moment in zip(("running_mean", "running_var"), moments[layer], strict=True):
                if now + slot in present or f"{first}.{slot}" in usual:
                    present[now + slot] = moment
        own = [key for key in (*layer._parameters, *layer._buffers) if now + key in present]
        tensors = {key: present[now + key] for key in own}
        for slot in layer.parametrizations if parametrize.is_parametrized(layer) else ():
            tensors[slot] = getattr(layer, slot)  # folded in, where the plain model has it whole
        if adapted.get(name) in lane.layer_names:
            by_first_name |= {f"{first}.{key}".lstrip("."): tensors[key] for key in tensors}
        else:
            by_first_name = {now + key: tensors[key] for key in tensors} | by_first_name
    found = present | by_first_name
    state = usual | {k: found[k] for k in usual if k in found and found[k].shape == usual[k].shape}
    state |= {IN_MODEL + key: each for key, each in present.items() if state.get(key) is not each}
    state |= {BESIDE_MODEL + name: each for name, each in added_tensors(lane.method).items()}
    return {key: value.detach().cpu().contiguous().clone() for key, value in state.items()}


def _late_steps(stream: Stream) -> list[int]:
    """Return steps from the last part of a stream, or from more of it if that part is short."""
    wanted = math.ceil(_INPUTS_FOR_STATISTICS / stream.batch_size)
    late = range(len(stream))[-max(wanted, round(LAST_PART * len(stream))) :]
    return [late[place] for place in evenly_spaced(len(late), wanted)]


def _statistics_used(
    model: nn.Module, statistics: norms.Statistics, batches: Sequence[Tensor]
) -> dict[nn.Module, Tensor]:
    """Return the mean and variance by which each BatchNorm layer normalises, over the batches."""
    used: dict[nn.Module, list[tuple[int, Tensor, Tensor]]] = defaultdict(list)

    def recording(layer: nn.Module, x: Tensor) -> Tensor | None:
        replaced = statistics(layer, x)  # type: ignore[arg-type]
        mean, variance = layer.running_mean, layer.running_var
        if layer.training or replaced is not None or mean is None:
            variance, mean = torch.var_mean(x, (0, *range(2, x.ndim)), correction=0)
        used[layer].append((len(x), mean, variance))  # type: ignore[arg-type]
        return replaced

    for inputs in batches if norms.batch_norms(model) else ():
        _run(model, recording, inputs)
    return {layer: _pooled(*zip(*calls, strict=True)) for layer, calls in used.items()}


def _pooled(sizes: Sequence[int], means: Sequence[Tensor], variances: Sequence[Tensor]) -> Tensor:
    each_mean, each_variance = torch.stack([*means]).double(), torch.stack([*variances]).double()
    shares = each_mean.new_tensor(sizes) / sum(sizes)
    mean = shares @ each_mean
    variance = shares @ (each_variance + (each_mean - mean).square())
    return torch.stack([mean, variance]).to(means[0].dtype)


def _warn_unless_the_model_suffices(lane: Lane, plain: Classifier, inputs: Tensor) -> None:
    """Warn of a method that has an adapter, say, or corrects the model's answers by a cache."""
    with lane.state.paused():
        with lane.method.predicting(inputs) as (model, statistics):
            state = _state(lane, plain, model, _statistics_used(model, statistics, [inputs]))
        answers = lane.method(inputs).argmax(1)
    plain.trained.load_state_dict(state, strict=False)
    with torch.no_grad(), lane.learner.autocast():
        alone = plain.network.eval()(inputs).argmax(1)
    if (answers == alone).double().mean() < _LEAST_AGREEMENT:
        has_added = any(key.startswith(BESIDE_MODEL) for key in state)
        advice = " retta.kit.load_weights also loads what the method added." if has_added else ""
        warnings.warn(
            f"{type(lane.method).__name__} does not answer by its model alone, so with "
            f"model.checkpoint= the saved weights will score otherwise than the run did.{advice}",
            stacklevel=2,
        )


@torch.no_grad()
def _run(model: nn.Module, statistics: norms.Statistics, inputs: Tensor) -> None:
    def untracked(layer: nn.Module, x: Tensor) -> Tensor | None:
        vars(layer)["track_running_stats"] = False  # for this pass
        return statistics(layer, x)  # type: ignore[arg-type]

    with norms.evaluating(model, untracked):
        model(inputs)
