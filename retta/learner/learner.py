"""Everything that changes while a model adapts."""

import copy
import random
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import SGD, Optimizer

from retta.errors import (
    InputError,
    first_line,
    require,
    require_choice,
    require_count,
    require_range,
)
from retta.learner.adapted import adapted_parameters
from retta.learner.buffers import Buffers
from retta.learner.cautions import Cautions
from retta.learner.norms import Statistics, batch_norms, evaluating, from_batch, stored, thaw
from retta.learner.outputs import Logits
from retta.learner.precision import PRECISIONS, tensor_cores
from retta.learner.wrappers import hides_its_norms
from retta.system.hashing import derive_seed
from retta.system.heap import trim_if_large

M = TypeVar("M", bound=nn.Module)
MOMENTUM_SGD = partial(SGD, momentum=0.9)
_TAKEN = "This learner adapts a {name!r} already. If another method has it, make a new one."
_SCRIPTED = (
    "TorchScript hides this model's norm layers, so it can only run as it was trained, by Source. "
    "Build the model from its Python class, and load scripted.state_dict() into that."
)


class Learner:
    """A model under adaptation, with its optimizer, its method's memory and its randomness.

    The model is adapted in place: its other parameters are frozen and its BatchNorm layers go
    over to batch statistics. Gradients are flat vectors over the adapted parameters.

    A method may also change the model's buffers. Resets return them and the memory to what the
    first step found, so a method's constructor can prepare both. Buffers that torch does not count
    as state, those with `persistent=False`, are left alone: they are their module's caches.

    Args:
        model: a classifier, already on its device. A final softmax is left out, and so are
            `torch.compile` and data parallelism.
        lr: the learning rate.
        frozen: names of submodules to leave alone, such as "layer4".
        adapt: "norms" for the scales and shifts of norm layers, "all", "none", or names of
            submodules and parameters, among which "norms" may stand.
        optimizer: called with the adapted parameters and `lr`.
        steps: how often a method adapts to each batch. The last of them gives the logits.
        episodic: whether all that was learned is dropped after each batch.
        seed: of the random numbers that methods draw.
        precision: "fp32", "tf32_conv" (TF32 in convolutions alone), "tf32" or "bf16".
        output: the position or key of the logits, if the model returns several tensors.
    """

    # The attributes that hold what was learned, and those that hold the place in the stream.
    LEARNED = ("model", "modules", "parameters", "_source", "optimizer", "lr", "memory")
    PLACE = ("counts", "seed", "_start")

    def __init__(
        self,
        model: nn.Module,
        lr: float = 2.5e-4,
        frozen: Iterable[str] = (),
        *,
        adapt: str | Sequence[str] = "norms",
        optimizer: Callable[..., Optimizer] = MOMENTUM_SGD,
        steps: int = 1,
        episodic: bool = False,
        seed: int = 0,
        precision: str = "fp32",
        output: str | int | None = None,
    ) -> None:
        require(
            isinstance(model, nn.Module),
            f"A learner takes a torch.nn.Module, not a {type(model).__name__}.",
        )
        self.network = model  # as it was given
        self._logits = model if isinstance(model, Logits) else Logits(model, output)
        model = cast(nn.Module, self._logits.module)
        self._is_scripted = hides_its_norms(model)
        require(adapt == "none" or not self._is_scripted, _SCRIPTED)
        require_range("lr", lr, 0)
        require_choice("precision", precision, PRECISIONS)
        require_count("steps", steps)
        require(isinstance(episodic, bool), f"episodic must be true or false, not {episodic!r}.")
        require(
            callable(optimizer),
            f"The optimizer must be a class, such as torch.optim.AdamW, not {optimizer!r}.",
        )
        self.model, self.lr, self.seed, self.precision = model, lr, seed, precision
        self.adapt, self.steps, self.episodic = adapt, steps, episodic
        thaw(model)
        self.parameters = adapted_parameters(model, adapt, frozen)
        self.modules: dict[str, nn.Module] = {}  # that a method has added
        self._in_model = list(self.parameters)  # a method may add others
        for weight in model.parameters():
            if weight.is_leaf:  # those of a copied TorchScript model are not
                weight.requires_grad_(False)
        for parameter in self.parameters.values():
            parameter.requires_grad_(True)
        for layer in batch_norms(model):
            layer.training, layer.track_running_stats = True, False
        self.couples_inputs = bool(batch_norms(model))
        self.screens_with_graph = self.couples_inputs  # a method that needs all its logits sets it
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
        self.prepared: dict[str, Tensor] = {}  # by `once`; the episodes of a job share it
        self.repetition = 0  # which of a batch's `steps` this is
        self.is_stepping = self.is_predicting = self.is_paused = False
        self._generators: dict[str, torch.Generator] = {}
        self._finite: Tensor | bool = True
        self._start: _Start | None = None  # until the first step

    # What a method does in its constructor

    def add_module(self, name: str, module: M, **options: object) -> M:
        """Adapt this module too, with these options for the optimizer, such as `lr`.

        It is moved to the model's device, and is reset and saved with the learner. Its parameters
        that require no gradient stay fixed, unless all are such.
        """
        require(isinstance(module, nn.Module), "add_module takes a name and a torch.nn.Module.")
        require(name not in self.modules, _TAKEN.format(name=name))
        like = next(self.model.parameters(), torch.empty(0))
        module.to(self.device, torch.promote_types(like.dtype, torch.float32))
        adapted = set(self.parameters.values())
        new = {key: p for key, p in module.named_parameters(name) if p not in adapted}
        self._learn({key: p for key, p in new.items() if p.requires_grad} or new, options)
        self.modules[name] = module
        return module

    def add_parameter(self, name: str, initial: Tensor, **options: object) -> None:
        """Adapt one more tensor, which is then `parameters[name]`, with these optimizer options.

        One that requires a gradient, such as a module's weight, learns itself. Others are copied.
        """
        is_new = initial not in set(self.parameters.values())
        if not (initial.is_leaf and initial.requires_grad and is_new):
            initial = initial.detach().clone()
        initial.data = initial.data.to(self.device)
        self._learn({name: initial}, options)

    def follow(self, name: str, parameter: Tensor, source: Tensor | None = None) -> None:
        """Count a parameter as adapted, although something else than the learner updates it.

        `source` is its first value, if it has moved already.
        """
        require(name not in self.parameters, _TAKEN.format(name=name))
        self.parameters[name] = parameter
        self._source[name] = parameter.detach().clone() if source is None else source

    def once(self, name: str, compute: Callable[[], Tensor]) -> Tensor:
        """Return a copy of `compute()`, which a job's episodes work out only once between them."""
        if name not in self.prepared:
            with self.seeded(name):  # so that later draws do not depend on who computes it
                self.prepared[name] = compute().detach()
        return self.prepared[name].clone()

    def freeze(self, names: Iterable[str]) -> None:
        """Leave these parameters of the model alone after all."""
        for name in list(names):
            parameter = self.parameters.pop(name).requires_grad_(False)
            del self._source[name]
            self._in_model.remove(name)
            for group in self.optimizer.param_groups:
                group["params"] = [other for other in group["params"] if other is not parameter]

    def _learn(self, parameters: Mapping[str, Tensor], options: Mapping[str, object]) -> None:
        require_range("lr", options.get("lr", 0), 0)
        for name, parameter in parameters.items():
            self.follow(name, parameter.requires_grad_())
        self.optimizer.add_param_group({"params": list(parameters.values()), **options})

    # What a method does in one step

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """Surround a step. Gradients work inside, whatever the caller has switched off."""
        self.notes, self._generators, self._finite = {}, {}, True
        was_stepping, self.is_stepping = self.is_stepping, True
        try:
            with torch.inference_mode(False), torch.enable_grad(), tensor_cores(self.precision):
                self._mark_start()
                yield
        finally:
            self.is_stepping = was_stepping
        self.counts["steps"] += 1

    def predict(self, inputs: Tensor, statistics: Statistics = from_batch) -> Tensor:
        """Return the model's logits."""
        require(statistics is stored or not self._is_scripted, _SCRIPTED)
        if statistics is from_batch:
            self.cautions.note_batch(len(inputs))
        is_first = not self._logits.is_settled
        self.is_predicting = True
        try:
            with evaluating(self.model, statistics), self.autocast():
                logits = self._logits(inputs)
        finally:
            self.is_predicting = False
        for assumption in self._logits.assumptions if is_first else ():
            warnings.warn(assumption, stacklevel=2)
        require(
            logits.requires_grad or not (torch.is_grad_enabled() and self._in_model),
            "No gradient reaches any adapted layer. Look for detach or no_grad in the model.",
        )
        if logits.requires_grad and self.device.type == "cpu":
            trim_if_large()
        self.counts["forward"] += len(inputs)
        self._finite = logits.detach().isfinite().all() & self._finite
        return logits

    @contextmanager
    def recording(self) -> Iterator[list[Tensor]]:
        """Yield a list that gains the logits of each `predict` in the block, without a graph."""
        seen: list[Tensor] = []
        with self._logits.register_forward_hook(lambda *call: seen.append(call[2].detach())):
            yield seen

    def autocast(self) -> AbstractContextManager[Any]:
        """Run the block in half precision, if the learner has that."""
        if self.precision == "bf16":
            return torch.autocast(self.device.type, torch.bfloat16)
        return nullcontext()

    @property
    def is_finite(self) -> Tensor:
        """Whether all the logits of this step have been."""
        return torch.as_tensor(self._finite, device=self.device)

    def screen(self, inputs: Tensor) -> Tensor:
        """Return logits for a filter to choose by.

        Gradients are recorded only with BatchNorm or a batch of one. Otherwise `with_graph` runs
        the kept inputs again.
        """
        with torch.set_grad_enabled(self.screens_with_graph or len(inputs) == 1):
            return self.predict(inputs)

    def with_graph(self, inputs: Tensor, logits: Tensor) -> Tensor:
        """Return these inputs' logits, from a new pass unless they have a graph already."""
        return logits if logits.requires_grad else self.predict(inputs)

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """Leave the block's passes out of the counts, as they are no part of the stream."""
        counts, start = self.counts.copy(), self._start
        try:
            yield
        finally:
            self.counts, self._start = counts, start

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Let the block's steps predict as usual, but make no update and leave nothing behind."""
        state, notes, self.is_paused = self.state_dict(), self.notes, True
        try:
            yield
        finally:
            self.load_state_dict(state)
            self.notes, self.is_paused = notes, False

    def generator(self, purpose: str) -> torch.Generator:
        """Return a generator that depends on the seed, the step and the purpose alone."""
        if purpose not in self._generators:
            seed = derive_seed(self.seed, self.counts["steps"], purpose)
            self._generators[purpose] = torch.Generator(self.device).manual_seed(seed)
        return self._generators[purpose]

    @contextmanager
    def seeded(self, purpose: str) -> Iterator[None]:
        """Seed torch's, NumPy's and Python's global generators likewise, within the block."""
        seed = derive_seed(self.seed, self.counts["steps"], "global", purpose)
        generators = [torch.default_generator]
        if self.device.type == "cuda":
            generators.append(torch.cuda.default_generators[self.device.index])
        of_torch = [generator.get_state() for generator in generators]
        of_numpy, of_python = np.random.get_state(), random.getstate()
        for generator in generators:
            generator.manual_seed(seed)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        try:
            yield
        finally:
            for generator, state in zip(generators, of_torch, strict=True):
                generator.set_state(state)
            np.random.set_state(of_numpy)
            random.setstate(of_python)

    def select(self, mask: Tensor) -> Tensor:
        """Return the indices that pass a filter. With none, the step is counted as skipped."""
        kept = (mask[:0] if self.is_paused else mask).nonzero().squeeze(1)
        self.notes["kept"] = len(kept)
        if len(kept) == 0:
            self.counts["skipped_empty" if self._finite else "skipped_non_finite"] += 1
        return kept

    def gradient(self, loss: Tensor, inputs: int, keep_graph: bool = False) -> Tensor:
        """Return the gradient of a loss over that many inputs."""
        require(self.parameters, "This method takes gradients, so its learner needs adapt=norms.")
        if self.is_paused:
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
        if self.is_paused:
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
        """Return θ − θ₀."""
        return self.weights() - self.source_weights()

    def assign(self, weights: Tensor) -> None:
        _copy(self.parameters.values(), self._parts(weights))

    @contextmanager
    def holding(self, weights: Tensor) -> Iterator[None]:
        """Use these weights within the block."""
        here = self.weights()
        # Writing to `data` keeps an earlier pass's graph valid, as the block makes none itself.
        makes_graph = torch.is_grad_enabled()
        targets = [p if makes_graph else p.data for p in self.parameters.values()]
        _copy(targets, self._parts(weights))
        try:
            yield
        finally:
            _copy(targets, self._parts(here))

    def displaced(self, offset: Tensor) -> AbstractContextManager[None]:
        return self.holding(self.weights() + offset)

    def restore_weights(self) -> None:
        """Return to θ₀. The buffers, the optimizer and the memory stay as they are."""
        _copy(self.parameters.values(), self._source.values())

    # The state

    @torch.inference_mode(False)
    def forget(self) -> None:
        """Drop all that was learned, but keep the place in the stream."""
        self.restore_weights()
        self.optimizer.state.clear()
        if self._start:
            self._start.buffers.load({})
            self.memory = _cloned(self._start.memory)

    def reset(self) -> None:
        """Return to the state just after construction."""
        self.forget()
        self.counts, self.notes = Counter(), {}

    def state_dict(self) -> dict[str, Tensor]:
        """Return a copy of all that has changed in the learner, as plain tensors."""
        return {key: value.clone().contiguous() for key, value in self.live_state().items()}

    def live_state(self) -> dict[str, Tensor]:
        """Return the same without a copy, so it holds only until the next step."""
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
        for name, buffer in (self._start.buffers.changes() if self._start else {}).items():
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
        self._mark_start().buffers.load(buffers | dict.fromkeys(section("cleared_buffers/")))
        _copy(self.parameters.values(), (saved[name].to(self.device) for name in self.parameters))
        slots = {i: section(f"optimizer/{name}/") for i, name in enumerate(self.parameters)}
        used = {i: slot for i, slot in slots.items() if slot}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": used})
        self.memory = section("memory/", self.device)
        self.counts = Counter({name: int(count) for name, count in section("counts/").items()})
        self.seed = int(state["seed"])

    def added(self) -> dict[str, Tensor]:
        """Return the tensors that a method has added, apart from those that lie in the model."""
        tensors = dict(self.parameters)
        for name, module in self.modules.items():
            tensors |= module.state_dict(prefix=f"{name}.", keep_vars=True)
        in_model = {*self.model.parameters(), *self.model.buffers()}
        return {name: each.detach() for name, each in tensors.items() if each not in in_model}

    def _mark_start(self) -> "_Start":
        if self._start is None:
            self._start = _Start(Buffers(self.model, self.modules), _cloned(self.memory))
        return self._start

    def _flat(self, tensors: Iterable[Tensor]) -> Tensor:
        parts = [tensor.flatten() for tensor in tensors]
        return torch.cat(parts) if parts else torch.empty(0, device=self.device)

    def _parts(self, vector: Tensor) -> list[Tensor]:
        parameters = self.parameters.values()
        parts = vector.split([parameter.numel() for parameter in parameters])
        return [part.view(p.shape) for p, part in zip(parameters, parts, strict=True)]


@dataclass(frozen=True)
class _Start:
    """What the first step found, and a reset returns to."""

    buffers: Buffers
    memory: dict[str, Tensor]


def _cloned(memory: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value.detach().clone() if isinstance(value, Tensor) else copy.deepcopy(value)
        for name, value in memory.items()
    }


@torch.no_grad()
def _copy(targets: Iterable[Any], sources: Iterable[Tensor]) -> None:
    """Copy in a kernel or two on a GPU, however many tensors there are."""
    if targets := list(targets):
        torch._foreach_copy_(targets, list(sources))


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}
