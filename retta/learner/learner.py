"""Everything that changes while a model adapts."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.optim import SGD, Optimizer

from retta.errors import InputError, first_line, require, require_choice, require_range
from retta.learner.buffers import Buffers
from retta.learner.cautions import Cautions
from retta.learner.norms import NORM_LAYERS, Statistics, batch_norms, evaluating, from_batch, stored
from retta.learner.outputs import Logits
from retta.learner.precision import PRECISIONS, tensor_cores
from retta.learner.wrappers import bare_name, hides_its_norms
from retta.system.hashing import derive_seed
from retta.system.heap import Heap

MOMENTUM_SGD = partial(SGD, momentum=0.9)
_SCRIPTED = (
    "TorchScript hides this model's norm layers, so it can only run as it was trained, by Source. "
    "Build the model from its Python class, and load scripted.state_dict() into that."
)


class Learner:
    """A model under adaptation, with its optimizer, its method's memory and its randomness.

    The model is adapted in place: its other parameters are frozen and its BatchNorm layers go
    over to batch statistics. Gradients are flat vectors over the adapted parameters.

    A method may also change the model's buffers. Resets return them to what the first step found,
    so a method's constructor can prepare them. Buffers that torch does not count as state, those
    with `persistent=False`, are left alone: they are caches that their module keeps in order.

    Args:
        model: a classifier, already on its device. A final softmax is left out, and so are
            `torch.compile` and data parallelism.
        lr: the learning rate.
        frozen: names of submodules to leave alone, such as "layer4".
        adapt: "norms" for the scales and shifts of norm layers, "all" or "none".
        optimizer: called with the adapted parameters and `lr`.
        seed: of the random numbers that methods draw.
        precision: "fp32", "tf32_conv" (TF32 in convolutions alone), "tf32" or "bf16".
        output: the position or key of the logits, if the model returns several tensors.
    """

    def __init__(
        self,
        model: nn.Module,
        lr: float = 2.5e-4,
        frozen: Iterable[str] = (),
        *,
        adapt: str = "norms",
        optimizer: Callable[..., Optimizer] = MOMENTUM_SGD,
        seed: int = 0,
        precision: str = "fp32",
        output: str | int | None = None,
    ) -> None:
        require(
            isinstance(model, nn.Module),
            f"A learner takes a torch.nn.Module, not a {type(model).__name__}.",
        )
        self._logits = model if isinstance(model, Logits) else Logits(model, output)
        model = cast(nn.Module, self._logits.module)
        self._is_scripted = hides_its_norms(model)
        require(adapt == "none" or not self._is_scripted, _SCRIPTED)
        require_range("lr", lr, 0)
        require_choice("precision", precision, PRECISIONS)
        self.model, self.lr, self.seed, self.precision = model, lr, seed, precision
        self.parameters = _adapted_parameters(model, adapt, frozen)
        self._in_model = list(self.parameters)  # a method may add others
        for weight in model.parameters():
            if weight.is_leaf:  # those of a copied TorchScript model are not
                weight.requires_grad_(False)
        for parameter in self.parameters.values():
            parameter.requires_grad_(True)
        for layer in batch_norms(model):
            layer.training, layer.track_running_stats = True, False
        self.couples_inputs = bool(batch_norms(model))
        self.cautions = Cautions(on_single_inputs=self.couples_inputs)
        self.device = next(model.parameters(), torch.empty(0)).device
        self._source = {name: p.detach().clone() for name, p in self.parameters.items()}
        try:
            self.optimizer = optimizer([{"params": list(self.parameters.values())}], lr=lr)
        except (TypeError, ValueError) as error:
            raise InputError(f"{first_line(error)}. Check the optimizer's settings.") from error
        self.memory: dict[str, Tensor] = {}  # a method's running averages and banks
        self.counts: Counter[str] = Counter()  # steps, passes and skipped updates so far
        self.notes: dict[str, Tensor | float] = {}  # about the latest step, for the trace
        self.expected_inputs = 0  # in the whole run, if the caller knows: is a slow start worth it?
        self._generators: dict[str, torch.Generator] = {}
        self._finite: Tensor | bool = True
        self._buffers: Buffers | None = None  # until the first step
        self._is_paused = False
        self._heap = Heap()

    def add_parameter(self, name: str, initial: Tensor, **options: object) -> None:
        """Adapt a tensor of the method's own too, with these options for the optimizer."""
        require(name not in self.parameters, "Another method has this learner. Make a new one.")
        self._source[name] = initial.detach().clone()
        self.parameters[name] = initial.detach().clone().requires_grad_()
        self.optimizer.add_param_group({"params": [self.parameters[name]], **options})

    def freeze(self, names: Iterable[str]) -> None:
        """Leave these parameters of the model alone after all. For a method's constructor."""
        for name in list(names):
            parameter = self.parameters.pop(name).requires_grad_(False)
            del self._source[name]
            self._in_model.remove(name)
            for group in self.optimizer.param_groups:
                group["params"] = [other for other in group["params"] if other is not parameter]

    # What a method does in one step

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """Surrounds each step. Gradients work inside, whatever the caller has switched off."""
        self.notes, self._generators, self._finite = {}, {}, True
        with torch.inference_mode(False), torch.enable_grad():  # noqa: SIM117
            with tensor_cores(self.precision):
                self._buffers = self._buffers or Buffers(self.model)
                yield
        self.counts["steps"] += 1

    def predict(self, inputs: Tensor, statistics: Statistics = from_batch) -> Tensor:
        """The model's logits."""
        require(statistics is stored or not self._is_scripted, _SCRIPTED)
        if statistics is from_batch:
            self.cautions.note_batch(len(inputs))
        half, is_first = self.precision == "bf16", not self._logits.is_settled
        autocast = torch.autocast(self.device.type, torch.bfloat16) if half else nullcontext()
        with evaluating(self.model, statistics), autocast:
            logits = self._logits(inputs)
        for assumption in self._logits.assumptions if is_first else ():
            warnings.warn(assumption, stacklevel=2)
        require(
            logits.requires_grad or not (torch.is_grad_enabled() and self._in_model),
            "No gradient reaches any adapted layer. Look for detach or no_grad in the model.",
        )
        if logits.requires_grad and self.device.type == "cpu":
            self._heap.trim_if_fullest()
        self.counts["forward"] += len(inputs)
        self._finite = logits.detach().isfinite().all() & self._finite
        return logits

    @property
    def is_finite(self) -> Tensor:
        """Whether all the logits of this step have been."""
        return torch.as_tensor(self._finite, device=self.device)

    def screen(self, inputs: Tensor) -> Tensor:
        """The logits for a filter to look at. Those that it keeps then go through `with_graph`.

        They have a graph only if it cannot be had for the kept inputs alone, or would be the same.
        """
        with torch.set_grad_enabled(self.couples_inputs or len(inputs) == 1):
            return self.predict(inputs)

    def with_graph(self, inputs: Tensor, logits: Tensor) -> Tensor:
        """These inputs' logits, from a pass of their own unless they have a graph already."""
        return logits if logits.requires_grad else self.predict(inputs)

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """For passes that are no part of the stream."""
        counts, buffers = self.counts.copy(), self._buffers
        try:
            yield
        finally:
            self.counts, self._buffers = counts, buffers

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Steps within the block predict as usual, but make no update and leave nothing behind."""
        state, notes, self._is_paused = self.state_dict(), self.notes, True
        try:
            yield
        finally:
            self.load_state_dict(state)
            self.notes, self._is_paused = notes, False

    def generator(self, purpose: str) -> torch.Generator:
        """Random numbers that depend on the seed, the step and the purpose, and nothing else."""
        if purpose not in self._generators:
            seed = derive_seed(self.seed, self.counts["steps"], purpose)
            self._generators[purpose] = torch.Generator(self.device).manual_seed(seed)
        return self._generators[purpose]

    def select(self, mask: Tensor) -> Tensor:
        """The indices that pass a filter. If there are none, the step is counted as skipped."""
        kept = (mask[:0] if self._is_paused else mask).nonzero().squeeze(1)
        self.notes["kept"] = len(kept)
        if len(kept) == 0:
            self.counts["skipped_empty" if self._finite else "skipped_non_finite"] += 1
        return kept

    def gradient(self, loss: Tensor, inputs: int, keep_graph: bool = False) -> Tensor:
        """The gradient of a loss over that many inputs."""
        require(self.parameters, "This method takes gradients, so its learner needs adapt=norms.")
        if self._is_paused:
            return torch.zeros_like(self.weights())
        self.counts["backward"] += inputs
        parameters = list(self.parameters.values())
        parts = torch.autograd.grad(loss, parameters, retain_graph=keep_graph, allow_unused=True)
        found = dict(zip(self.parameters, parts, strict=True))
        self.cautions.note_reached(name for name, part in found.items() if part is not None)
        return self._flat(
            torch.zeros_like(self.parameters[name]) if part is None else part
            for name, part in found.items()
        )

    def descend(self, gradient: Tensor) -> bool:
        """Update, unless the gradient or one of this step's logits is not finite."""
        if self._is_paused:
            return False
        if not gradient.isfinite().all() & self._finite:
            self.counts["skipped_non_finite"] += 1
            return False
        for parameter in self.parameters.values():
            parameter.grad = torch.empty_like(parameter)
        _copy([parameter.grad for parameter in self.parameters.values()], self._parts(gradient))
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.counts["updates"] += 1
        self.cautions.note_update(self._in_model)
        return True

    # The adapted parameters as one vector

    def weights(self) -> Tensor:
        return self._flat(self.parameters.values()).detach()

    def source_weights(self) -> Tensor:
        return self._flat(self._source.values())

    def drift(self) -> Tensor:
        """θ − θ₀."""
        return self.weights() - self.source_weights()

    def assign(self, weights: Tensor) -> None:
        _copy(self.parameters.values(), self._parts(weights))

    @contextmanager
    def holding(self, weights: Tensor) -> Iterator[None]:
        """Use these weights within the block."""
        here = self.weights()
        self.assign(weights)
        try:
            yield
        finally:
            self.assign(here)

    def displaced(self, offset: Tensor) -> AbstractContextManager[None]:
        return self.holding(self.weights() + offset)

    def restore_weights(self) -> None:
        """Return to θ₀. The buffers, the optimizer and the memory stay as they are."""
        _copy(self.parameters.values(), self._source.values())

    # The state

    def forget(self) -> None:
        """Drop all that was learned, but keep the place in the stream."""
        self.restore_weights()
        if self._buffers:
            self._buffers.load({})
        self.optimizer.state.clear()
        self.memory = {}

    def reset(self) -> None:
        """Return to the state just after construction."""
        self.forget()
        self.counts, self.notes = Counter(), {}

    def state_dict(self) -> dict[str, Tensor]:
        """A snapshot of everything that has changed, as plain tensors."""
        return {key: value.clone().contiguous() for key, value in self.live_state().items()}

    def live_state(self) -> dict[str, Tensor]:
        """The same without a copy, so it holds only until the next step."""
        for name, value in self.memory.items():
            require(
                isinstance(value, Tensor),
                f"learner.memory[{name!r}] is of type {type(value).__name__}, and only tensors can "
                "be saved. Store it as one, with torch.tensor(...) or torch.stack(...).",
            )
        state = {f"parameters/{name}": p for name, p in self.parameters.items()} | {
            f"optimizer/{name}/{slot}": value
            for name, parameter in self.parameters.items()
            for slot, value in self.optimizer.state.get(parameter, {}).items()
        }
        state |= {f"memory/{name}": value for name, value in self.memory.items()}
        for name, buffer in (self._buffers.changes() if self._buffers else {}).items():
            if buffer is None:
                state[f"cleared_buffers/{name}"] = torch.tensor(True)
            else:
                state[f"buffers/{name}"] = buffer
        state |= {f"counts/{name}": torch.tensor(count) for name, count in self.counts.items()}
        state["seed"] = torch.tensor(self.seed)
        return {key: value.detach() for key, value in state.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        def section(prefix: str, device: torch.device | None = None) -> dict[str, Tensor]:
            keys = (key for key in state if key.startswith(prefix))
            return {key.removeprefix(prefix): state[key].to(device, copy=True) for key in keys}

        saved = section("parameters/")
        if _shapes(saved) != _shapes(self.parameters):
            raise InputError(
                "This state is from a learner that adapts other parameters. "
                "Build the learner with the same model, `frozen` and `adapt`."
            )
        buffers = section("buffers/", self.device)
        self._buffers = self._buffers or Buffers(self.model)
        self._buffers.load(buffers | dict.fromkeys(section("cleared_buffers/")))
        _copy(self.parameters.values(), (saved[name].to(self.device) for name in self.parameters))
        slots = {i: section(f"optimizer/{name}/") for i, name in enumerate(self.parameters)}
        used = {i: slot for i, slot in slots.items() if slot}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": used})
        self.memory = section("memory/", self.device)
        self.counts = Counter({name: int(count) for name, count in section("counts/").items()})
        self.seed = int(state["seed"])

    def _flat(self, tensors: Iterable[Tensor]) -> Tensor:
        parts = [tensor.flatten() for tensor in tensors]
        return torch.cat(parts) if parts else torch.empty(0, device=self.device)

    def _parts(self, vector: Tensor) -> list[Tensor]:
        parameters = self.parameters.values()
        parts = vector.split([parameter.numel() for parameter in parameters])
        return [part.view(p.shape) for p, part in zip(parameters, parts, strict=True)]


def _adapted_parameters(model: nn.Module, adapt: str, frozen: Iterable[str]) -> dict[str, Tensor]:
    require_choice("value of adapt", adapt, ("norms", "all", "none"))
    if adapt == "none":
        return {}
    modules = dict(model.named_modules(remove_duplicate=False))
    modules = {bare_name(name): module for name, module in modules.items()} | modules
    left_alone: set[Tensor] = set()
    for name in [frozen] if isinstance(frozen, str) else frozen:
        name = name if name in modules else bare_name(str(name))
        require_choice("submodule to freeze", name, filter(None, modules))
        left_alone.update(modules[name].parameters())
    layers = (m for m in modules.values() if adapt == "all" or isinstance(m, NORM_LAYERS))
    chosen = {p for layer in layers for p in layer.parameters(recurse=False)} - left_alone
    require(
        chosen,
        "The model has nothing to adapt: no BatchNorm, GroupNorm, LayerNorm, InstanceNorm or "
        "RMSNorm layer with a scale or shift outside its frozen parts. "
        "Use a model with such layers, or freeze less.",
    )
    return {name: parameter for name, parameter in model.named_parameters() if parameter in chosen}


@torch.no_grad()
def _copy(targets: Iterable[Any], sources: Iterable[Tensor]) -> None:
    """On a GPU this is a kernel or two, however many tensors there are."""
    if targets := list(targets):
        torch._foreach_copy_(targets, list(sources))


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}
