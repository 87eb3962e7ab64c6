"""What every method promises, as tests that can be run on your own.

    from retta.contract import Contract

    class TestMine(Contract):
        def method(self, learner):
            return Mine(learner)

Pytest then runs each check on a BatchNorm, a GroupNorm and a LayerNorm model. Define `model`, and
perhaps `inputs`, to run them on a model of your own.
"""

import copy
import pickle
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import pytest
import safetensors.torch
import torch
from torch import Tensor, nn

from retta.data.arrays import Pocket
from retta.data.domain import Domain
from retta.data.images import Crop
from retta.data.samples import InputSpec
from retta.errors import InputError
from retta.learner.learner import Learner
from retta.learner.norms import batch_norms
from retta.methods.method import Method
from retta.methods.state import MethodState, Origin, is_built_in
from retta.models.factories import from_pocket
from retta.models.inputs import ImageInput, Normalise

_FROZEN = {"bn": ["layer4"], "gn": ["layer4"], "ln": ["blocks.3", "norm"]}
_YOURS = "yours"  # in place of a kind of norm layer
_BATCHES = 4


def pocket_batches(count: int, size: int = 8, corruption: str = "impulse_noise") -> list[Tensor]:
    return list(_images(count * size, corruption).clone().split(size))


def pocket_network(norm: str) -> nn.Module:
    """Return a new copy of the small model with "bn", "gn" or "ln" layers."""
    return pickle.loads(_pickled_network(norm))


@cache
def _pickled_network(norm: str) -> bytes:
    """Pickle the model, as unpickling is faster than building it or `copy.deepcopy`."""
    return pickle.dumps(from_pocket(f"pocket_{norm}").network)


@cache
def _images(count: int, corruption: str) -> Tensor:
    samples = Pocket().open(InputSpec(10, Crop(32, 32)), Domain(corruption, 3), seed=0)
    encoded = ImageInput.encode([samples.read(index) for index in range(count)])
    return Normalise([0.5] * 3, [0.5] * 3)(encoded)


class _Run(NamedTuple):
    """What a fresh method did on the usual batches, which the checks compare with."""

    logits: list[Tensor]
    saved: bytes | Exception  # halfway, or why it could not be
    state: Mapping[str, Tensor]


_runs: dict[object, _Run] = {}


class Contract:
    norms: Sequence[str] = ("bn", "gn", "ln")  # the small models that the method is made for
    frozen: Sequence[str] = ()  # the layers of your own `model` that are to stay still
    batch_size = 8  # at least 3
    adapts = True  # whether a few batches should change the learner's weights for good
    moves_buffers = False  # whether they should change the model's, such as BatchNorm's statistics
    banks: Sequence[str] = ()  # how the names begin under which its memory gathers inputs

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "norm" in metafunc.fixturenames:
            has_model = type(self).model is not Contract.model
            metafunc.parametrize("norm", [_YOURS] if has_model else self.norms)

    def method(self, learner: Learner) -> Method:
        raise NotImplementedError("Define `method` to build your method on the given learner.")

    def model(self) -> nn.Module:
        """Override this to run the checks on your own model. Each check gets a copy of it."""
        raise NotImplementedError

    def inputs(self, count: int) -> Tensor:
        """Return that many inputs. Override this if your model takes no images of 32 pixels."""
        return pocket_batches(1, count)[0]

    def learner(self, model: nn.Module, frozen: Sequence[str]) -> Learner:
        """Override this if the method needs other parameters or another optimizer."""
        return Learner(model, lr=1e-2, frozen=frozen)

    def fresh(self, norm: str) -> Method:
        return self._built(self._network(norm), norm)

    def test_reset_equals_fresh(self, norm: str) -> None:
        method, batches = self.fresh(norm), self._batches()
        first, origin, state = _whole_state(method), Origin(method), MethodState(method)
        _run(method, batches[2:])
        assert not state.leaks(), "no reset reaches a global or a class's attribute"
        origin.restore()
        method.learner.reset()
        _assert_same(_whole_state(method), first)
        _assert_same(_run(method, batches[:2]), self._usual(norm).logits[:2])

    def test_save_and_load_equals_uninterrupted(self, norm: str) -> None:
        whole, resumed = self._usual(norm), self.fresh(norm)
        assert isinstance(whole.saved, bytes), f"the method cannot be saved: {whole.saved}"
        MethodState(resumed).load(safetensors.torch.load(whole.saved))
        _assert_same(_run(resumed, self._batches()[2:]), whole.logits[2:])
        _assert_same(_whole_state(resumed), whole.state)

    def test_only_the_adapted_parameters_move(self, norm: str) -> None:
        method = self.fresh(norm)
        learner, model = method.learner, method.learner.model
        weights, buffers = _copies(model.named_parameters()), _copies(model.named_buffers())
        added = _copies(learner.added().items())
        _run(method, self._batches()[:2])
        moved = _moved(weights, dict(model.named_parameters()))
        adapted = set(learner.parameters.values())
        assert all(model.get_parameter(key) in adapted for key in moved), "a frozen weight moved"
        frozen = tuple(f"{name}." for name in self._frozen(norm))
        assert not any(key.startswith(frozen) for key in moved), "a frozen layer moved"
        has_learned = bool(moved or _moved(added, learner.added()))
        assert has_learned == self.adapts, "`adapts` says otherwise about whether weights move"
        if _moved(buffers, dict(model.named_buffers())):
            assert self.moves_buffers, "a buffer moved; if that is meant, set moves_buffers = True"
        else:
            assert not (self.moves_buffers and buffers), "`moves_buffers` is set, but none moved"

    def test_a_non_finite_gradient_changes_nothing_and_is_counted(self, norm: str) -> None:
        method, (first, *later) = self.fresh(norm), self._batches()
        learner, spoiled = method.learner, []

        def spoil(gradient: Tensor) -> Tensor:
            spoiled.append(True)
            return gradient * torch.nan

        method(first)
        for parameter in learner.parameters.values():
            parameter.register_hook(spoil)
        # The inputs are sound, so they may be kept or measured whatever the gradient is.
        free = [f"memory/{name}" for name in self.banks]
        if self.moves_buffers:
            free.append("buffers/")
        for batch in later:
            before, skipped = _lasting(learner, *free), learner.counts["skipped_non_finite"]
            method(batch)
            if spoiled:
                _assert_same(_lasting(learner, *free), before)
                assert learner.counts["skipped_non_finite"] > skipped, "it was not counted"
                return
        pytest.skip("the method took no gradient")

    def test_a_non_finite_input_changes_nothing(self, norm: str) -> None:
        method, (good, bad, *_) = self.fresh(norm), self._batches()
        method(good)
        before = _lasting(method.learner)
        bad[(0,) * bad.ndim] = torch.nan
        method(bad)
        _assert_same(_lasting(method.learner), before)
        assert method(good).isfinite().all()

    @pytest.mark.filterwarnings("ignore:BatchNorm takes poor statistics")
    def test_batch_size_1(self, norm: str) -> None:
        logits = torch.cat(_run(self.fresh(norm), self._batches()[0][:3].split(1)))
        assert logits.shape == (3, self._usual(norm).logits[0].shape[1])
        assert logits.isfinite().all()

    def test_the_callers_gradient_mode_and_random_state_play_no_part(self, norm: str) -> None:
        method, expected = self.fresh(norm), self._usual(norm).logits
        assert not any(logits.requires_grad for logits in expected)
        modes = torch.inference_mode, torch.no_grad, torch.inference_mode
        for mode, batch, logits in zip(modes, self._batches(), expected, strict=False):
            torch.rand(1)
            random_state = torch.get_rng_state()
            with mode():
                _assert_same(method(batch.clone()), logits)
            assert torch.get_rng_state().equal(random_state)

    def test_dropout_stays_off_and_the_model_as_it_was(self, norm: str) -> None:
        model = self._network(norm)
        model.add_module("dropout_of_the_contract", nn.Dropout().eval())
        model.register_forward_pre_hook(lambda net, x: net.dropout_of_the_contract(x[0]))
        method = self._built(model, norm)
        others = set(model.modules()) - set(batch_norms(model))
        if is_built_in(method):  # others may call the model themselves, as the runner gives it
            for module in others:
                module.training = True
        modes = {module: module.training for module in others}
        _assert_same(_run(method, self._batches()[:2]), self._usual(norm).logits[:2])
        assert {module: module.training for module in others} == modes

    def _network(self, norm: str) -> nn.Module:
        if norm != _YOURS:
            return pocket_network(norm).eval()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # for a model with random weights
            return copy.deepcopy(self.model()).eval()

    def _frozen(self, norm: str) -> Sequence[str]:
        return _FROZEN.get(norm, self.frozen)

    def _built(self, model: nn.Module, norm: str) -> Method:
        learner = self.learner(model, self._frozen(norm))
        with learner.seeded("construction"):
            return self.method(learner)

    def _batches(self) -> list[Tensor]:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return list(self.inputs(self.batch_size * _BATCHES).clone().split(self.batch_size))

    def _usual(self, norm: str) -> _Run:
        key = type(self), norm, repr(vars(self))  # a fixture may choose the method by an attribute
        if key not in _runs:
            method, batches = self.fresh(norm), self._batches()
            state = MethodState(method)
            logits = _run(method, batches[:2])
            saved: bytes | Exception
            try:
                saved = safetensors.torch.save(_copies(state.live().items()))
            except InputError as error:
                saved = error
            _runs[key] = _Run(logits + _run(method, batches[2:]), saved, _whole_state(method))
        return _runs[key]


def _run(method: Method, batches: Sequence[Tensor]) -> list[Tensor]:
    return [method(batch) for batch in batches]


def _whole_state(method: Method) -> Mapping[str, Tensor]:
    """Return the learner's state, and the buffers as the model itself has them."""
    learner = method.learner
    return learner.state_dict() | _copies(learner.model.named_buffers(prefix="model"))


def _lasting(learner: Learner, *left_out: str) -> Mapping[str, Tensor]:
    return {
        k: v for k, v in learner.state_dict().items() if not k.startswith(("counts/", *left_out))
    }


def _copies(tensors: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
    return {name: tensor.detach().clone().contiguous() for name, tensor in tensors}


def _moved(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> set[str]:
    still = {name for name in before.keys() & after.keys() if before[name].equal(after[name])}
    return (before.keys() | after.keys()) - still


def _assert_same(actual: Any, expected: Any) -> None:
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
