"""Saving the model that makes a method's predictions, and the features that it gives."""

import math
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from retta.data.samples import evenly_spaced
from retta.errors import require
from retta.learner import norms
from retta.methods.state import added_tensors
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

    original: nn.Module  # whose names of weights the file keeps, where it can

    def end_of_leg(self, leg: LegScorer) -> None:
        lane, steps = leg.lane, _late_steps(leg.stream)
        batches = [lane.prepared(x) for step in steps if (x := leg.stream[step].inputs) is not None]
        if batches:
            with lane.method.predicting(batches[-1]) as (model, statistics):
                state = self._state(lane, model, _statistics_used(model, statistics, batches))
            _warn_unless_the_model_suffices(lane, batches[-1])
        else:  # they were all damaged
            state = self._state(lane, lane.learner.model, {})
        content = safetensors.torch.save(state)
        for scorer in leg.cells:
            write_atomically(scorer.cell.folder / WEIGHTS, content)

    def _state(
        self, lane: Lane, model: nn.Module, moments: dict[nn.Module, Tensor]
    ) -> dict[str, Tensor]:
        parts = lane.learner.model.named_modules()
        path = next((name for name, part in parts if part is lane.classifier.trained), None)
        trained, usual = model.get_submodule(path or ""), self.original.state_dict()
        state = trained.state_dict()
        if path is None:  # the model is a part of what was trained, as CLIP's image tower is
            state = usual | state
        for name, layer in trained.named_modules(remove_duplicate=False):
            prefix = f"{name}." if name else ""
            if layer in moments and f"{prefix}running_mean" in usual:
                state[f"{prefix}running_mean"], state[f"{prefix}running_var"] = moments[layer]
            for slot in layer.parametrizations if parametrize.is_parametrized(layer) else ():
                if prefix + slot in usual:  # so it is the method's, and can be folded in
                    inner = f"{prefix}parametrizations.{slot}."
                    state = {key: state[key] for key in state if not key.startswith(inner)}
                    state[prefix + slot] = getattr(layer, slot)
        state |= {f"method.{name}": value for name, value in added_tensors(lane.method).items()}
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


def _warn_unless_the_model_suffices(lane: Lane, inputs: Tensor) -> None:
    """Warn of a method that corrects the model's answers, as by a cache or by neighbours."""
    learner = lane.learner
    with lane.state.paused():
        with lane.method.predicting(inputs) as (model, statistics), torch.no_grad():
            if model is not learner.model:
                return
            alone = learner.predict(inputs, statistics).argmax(1)
        agreement = float((lane.method(inputs).argmax(1) == alone).double().mean())
        if agreement < _LEAST_AGREEMENT:
            warnings.warn(
                f"{type(lane.method).__name__} does not answer by its model alone, so the saved "
                "weights will score otherwise than the run did.",
                stacklevel=2,
            )


@torch.no_grad()
def _run(model: nn.Module, statistics: norms.Statistics, inputs: Tensor) -> None:
    def untracked(layer: nn.Module, x: Tensor) -> Tensor | None:
        vars(layer)["track_running_stats"] = False  # for this pass
        return statistics(layer, x)  # type: ignore[arg-type]

    with norms.evaluating(model, untracked):
        model(inputs)
