"""Watching the passes of code that calls the model, or a copy of it, without the learner."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from retta.learner.learner import Learner
from retta.learner.norms import Statistics, from_batch

Predictor = tuple[nn.Module, Statistics]  # a model, and the statistics of its BatchNorm layers
_OnCall = Callable[[nn.Module, Sequence[Any], Any], None]  # of a module, its arguments and output


def logits_in(output: Any) -> Tensor | None:
    """Return the tensor itself, the one named `logits`, or the first of several."""
    if isinstance(output, dict):
        output = output.get("logits")
    elif hasattr(output, "logits"):
        output = output.logits
    elif isinstance(output, tuple | list) and output:
        output = output[0]
    return output if isinstance(output, Tensor) else None


@contextmanager
def counting(learner: Learner) -> Iterator[None]:
    """Add to the learner's counts the passes and the update that a step makes on its own."""
    before, passes = learner.counts.copy(), _Passes(learner)
    watched: dict[Optimizer, tuple[list[Tensor], Tensor]] = {}

    def watch(optimizer: Optimizer, parameters: list[Tensor]) -> None:
        if parameters and optimizer not in watched:
            watched[optimizer] = parameters, _flat(parameters)

    def before_update(optimizer: Optimizer, *_: object) -> None:
        watch(optimizer, [p for group in optimizer.param_groups for p in group["params"]])

    watch(learner.optimizer, list(learner.parameters.values()))
    with (
        _watching(learner.model, passes.whole, passes.part),
        register_optimizer_step_pre_hook(before_update),
    ):
        yield
    counted = learner.counts - before
    if not counted["backward"]:
        learner.counts += Counter(backward=passes.backward)
    is_explained = counted["updates"] or counted["recoveries"]
    if not is_explained and any(differ(_flat(now), then) for now, then in watched.values()):
        learner.counts["updates"] += 1


def differ(first: Tensor, second: Tensor) -> bool:
    """Return whether any value has changed. One that stays NaN has not."""
    return not torch.allclose(first, second, rtol=0, atol=0, equal_nan=True)


@contextmanager
def observed_predictor(learner: Learner, dry_step: Callable[[], Tensor]) -> Iterator[Predictor]:
    """Yield the model as it was in the pass that came nearest to the logits of `dry_step`.

    That step leaves nothing behind. It runs twice, so that only one pass's weights are copied.
    """
    outputs: list[Tensor | None] = []
    with _watching(learner.model, lambda *call: outputs.append(logits_in(call[2]))):
        logits = dry_step()
    distances = [_distance(output, logits) for output in outputs]
    chosen = distances.index(min(distances)) if distances else None
    model, weights, calls = learner.model, learner.weights(), 0
    latest: dict[nn.Module, tuple[Tensor, Tensor] | None] = {}  # None for the batch's statistics
    used = latest

    def note_pass(module: nn.Module, *_: object) -> None:
        nonlocal model, weights, used, calls
        if calls == chosen:
            model, weights, used = module, learner.weights(), dict(latest)
        calls += 1

    def note_statistics(layer: nn.Module, *_: object) -> None:
        if isinstance(layer, _BatchNorm):
            mean, variance = layer.running_mean, layer.running_var
            if layer.training or mean is None or variance is None:
                latest[layer] = None
            else:
                latest[layer] = mean.detach().clone(), variance.detach().clone()

    def statistics(layer: _BatchNorm, x: Tensor) -> None:
        if moments := used.get(layer):
            layer.running_mean, layer.running_var = moments
        else:
            from_batch(layer, x)

    with _watching(learner.model, note_pass), register_module_forward_hook(note_statistics):
        dry_step()
    with learner.holding(weights):
        yield model, statistics


class _Passes:
    """Counts the inputs that go through a model, or through its parts one by one."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self.backward = learner, 0
        modules = learner.model.modules()
        layers = [layer for layer in modules if isinstance(getattr(layer, "weight", None), Tensor)]
        self._first, self._last = layers[:1], layers[-1:]
        self._is_under_way = False  # whether a pass through the parts is

    def whole(self, model: nn.Module, arguments: Sequence[Any], output: Any) -> None:
        if (logits := logits_in(output)) is not None:
            if not self.learner.is_predicting:
                self.learner.counts["forward"] += len(logits)
            self._await_gradient(logits)

    def part(self, layer: nn.Module, arguments: Sequence[Any], output: Any) -> None:
        if layer in self._first:
            self.learner.counts["forward"] += len(output)
            self._is_under_way = True
        if layer in self._last and self._is_under_way:
            self._await_gradient(output)
            self._is_under_way = False

    def _await_gradient(self, logits: Tensor) -> None:
        if type(logits) is Tensor and logits.requires_grad:
            logits.register_hook(self._count_backward)

    def _count_backward(self, gradient: Tensor | None) -> None:
        self.backward += 0 if gradient is None else len(gradient)


@contextmanager
def _watching(
    model: nn.Module, on_pass: _OnCall, on_other: _OnCall | None = None
) -> Iterator[None]:
    """Report each call of the model or of a copy, and each call of a module outside those."""
    depth = 0

    def before(module: nn.Module, arguments: Sequence[Any]) -> None:
        nonlocal depth
        depth += is_copy(module, model)

    def after(module: nn.Module, arguments: Sequence[Any], output: Any) -> None:
        nonlocal depth
        is_pass = is_copy(module, model)
        depth -= is_pass
        report = on_pass if is_pass else on_other
        if depth == 0 and report:
            report(module, arguments, output)

    with ExitStack() as hooks:
        hooks.enter_context(register_module_forward_pre_hook(before))
        hooks.enter_context(register_module_forward_hook(after))
        yield


def is_copy(module: nn.Module, model: nn.Module) -> bool:
    """Return whether a module is the model, or is taken for a copy of it."""
    if type(module) is not type(model):
        return False
    # Any small adapter may be a Sequential too.
    return type(model) is not nn.Sequential or _kinds(module) == _kinds(model)


def _kinds(module: nn.Module) -> list[type]:
    return [type(child) for child in module.children()]


def _distance(output: Tensor | None, logits: Tensor) -> float:
    if output is None or output.shape != logits.shape:
        return torch.inf
    gap = output.detach().float().softmax(1) - logits.float().softmax(1)
    return float(gap.abs().sum().nan_to_num(torch.inf))


def _flat(parameters: Iterable[Tensor]) -> Tensor:
    return torch.cat([parameter.detach().flatten() for parameter in parameters])
