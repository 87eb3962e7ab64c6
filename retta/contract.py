"""What every method promises, as tests that can be run on your own.

    from retta.contract import Contract

    class TestMine(Contract):
        def method(self, learner):
            return Mine(learner)

Pytest then runs each check on a BatchNorm, a GroupNorm and a LayerNorm model.
"""

import pickle
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import pytest
import safetensors.torch
import torch
from torch import Tensor, nn

from retta.data.arrays import Pocket
from retta.data.domain import Domain
from retta.data.images import Crop
from retta.data.samples import InputSpec
from retta.learner.learner import Learner
from retta.learner.norms import batch_norms
from retta.methods.method import Method
from retta.models.factories import from_pocket
from retta.models.inputs import ImageInput, Normalise

_FROZEN = {"bn": ["layer4"], "gn": ["layer4"], "ln": ["blocks.3", "norm"]}


def pocket_batches(count: int, size: int = 8, corruption: str = "impulse_noise") -> list[Tensor]:
    return list(_images(count * size, corruption).clone().split(size))


def pocket_network(norm: str) -> nn.Module:
    """A new copy of the small model with "bn", "gn" or "ln" layers."""
    return pickle.loads(_pickled_network(norm))


@cache
def _pickled_network(norm: str) -> bytes:
    """Unpickling is faster than building the model or `copy.deepcopy`."""
    return pickle.dumps(from_pocket(f"pocket_{norm}").network)


@cache
def _images(count: int, corruption: str) -> Tensor:
    samples = Pocket().open(InputSpec(10, Crop(32, 32)), Domain(corruption, 3), seed=0)
    encoded = ImageInput.encode([samples.read(index) for index in range(count)])
    return Normalise([0.5] * 3, [0.5] * 3)(encoded)


class Contract:
    norms: Sequence[str] = ("bn", "gn", "ln")  # the models that the method is made for
    adapts = True  # whether a few batches should change the learner's weights for good
    moves_buffers = False  # whether they should change the model's, such as BatchNorm's statistics
    banks: Sequence[str] = ()  # how the names begin under which its memory gathers inputs

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "norm" in metafunc.fixturenames:
            metafunc.parametrize("norm", self.norms)

    def method(self, learner: Learner) -> Method:
        raise NotImplementedError("Define `method` to build your method on the given learner.")

    def learner(self, model: nn.Module, frozen: Sequence[str]) -> Learner:
        """Override this if the method needs other parameters or another optimizer."""
        return Learner(model, lr=1e-2, frozen=frozen)

    def fresh(self, norm: str) -> Method:
        return self.method(self.learner(pocket_network(norm).eval(), _FROZEN[norm]))

    def test_reset_equals_fresh(self, norm: str) -> None:
        used, fresh, batches = self.fresh(norm), self.fresh(norm), pocket_batches(4)
        _run(used, batches[2:])
        used.learner.reset()
        _assert_same(_whole_state(used), _whole_state(fresh))
        _assert_same(_run(used, batches[:2]), _run(fresh, batches[:2]))

    def test_save_and_load_equals_uninterrupted(self, norm: str) -> None:
        whole, resumed, batches = self.fresh(norm), self.fresh(norm), pocket_batches(4)
        _run(whole, batches[:2])
        saved = safetensors.torch.save(whole.learner.state_dict())
        expected = _run(whole, batches[2:])
        resumed.learner.load_state_dict(safetensors.torch.load(saved))
        _assert_same(_run(resumed, batches[2:]), expected)
        _assert_same(_whole_state(resumed), _whole_state(whole))

    def test_only_the_adapted_parameters_move(self, norm: str) -> None:
        method = self.fresh(norm)
        model = method.learner.model
        weights, buffers = _copies(model.named_parameters()), _copies(model.named_buffers())
        _run(method, pocket_batches(2))
        moved = _moved(weights, dict(model.named_parameters()))
        assert moved <= method.learner.parameters.keys(), "a frozen weight moved"
        assert not any(key.startswith(tuple(f"{name}." for name in _FROZEN[norm])) for key in moved)
        assert bool(moved) == self.adapts, "`adapts` says otherwise about whether weights move"
        if _moved(buffers, dict(model.named_buffers())):
            assert self.moves_buffers, "a buffer moved; if that is meant, set moves_buffers = True"
        else:
            assert not (self.moves_buffers and buffers), "`moves_buffers` is set, but none moved"

    def test_a_non_finite_gradient_changes_nothing_and_is_counted(self, norm: str) -> None:
        method, batches = self.fresh(norm), pocket_batches(2)
        method(batches[0])
        # The inputs are sound, so they may be kept or measured whatever the gradient is.
        free = ["buffers/"] * self.moves_buffers + [f"memory/{name}" for name in self.banks]
        learner = method.learner
        before = _lasting(learner, *free)
        for parameter in learner.parameters.values():
            parameter.register_hook(lambda gradient: gradient * torch.nan)
        method(batches[1])
        _assert_same(_lasting(learner, *free), before)
        assert learner.counts["skipped_non_finite"] or not learner.counts["backward"]

    def test_a_non_finite_input_changes_nothing(self, norm: str) -> None:
        method, (good, bad) = self.fresh(norm), pocket_batches(2)
        method(good)
        before = _lasting(method.learner)
        bad[0, 0, 0, 0] = torch.nan
        method(bad)
        _assert_same(_lasting(method.learner), before)
        assert method(good).isfinite().all()

    def test_batch_size_1(self, norm: str) -> None:
        logits = _run(self.fresh(norm), pocket_batches(3, size=1))
        assert logits.shape == (3, 10)
        assert logits.isfinite().all()

    def test_the_callers_gradient_mode_and_random_state_play_no_part(self, norm: str) -> None:
        batches = pocket_batches(2)
        expected = _run(self.fresh(norm), batches)
        assert not expected.requires_grad
        for mode in (torch.no_grad, torch.inference_mode):
            method, random_state = self.fresh(norm), torch.get_rng_state()
            with mode():
                _assert_same(_run(method, [batch.clone() for batch in batches]), expected)
            assert torch.get_rng_state().equal(random_state), "draw from learner.generator(...)"

    def test_dropout_stays_off_and_the_model_as_it_was(self, norm: str) -> None:
        batches = pocket_batches(2)
        model = nn.Sequential(pocket_network(norm), nn.Dropout()).train()
        method = self.method(self.learner(model, [f"0.{name}" for name in _FROZEN[norm]]))
        _assert_same(_run(method, batches), _run(self.fresh(norm), batches))
        others = set(model.modules()) - set(batch_norms(model))
        assert all(module.training for module in others)


def _run(method: Method, batches: Sequence[Tensor]) -> Tensor:
    return torch.cat([method(batch) for batch in batches])


def _whole_state(method: Method) -> Mapping[str, Tensor]:
    """With the buffers as the model has them, and not only as the learner reports them."""
    return method.learner.state_dict() | dict(method.learner.model.named_buffers(prefix="model"))


def _lasting(learner: Learner, *left_out: str) -> Mapping[str, Tensor]:
    return {
        k: v for k, v in learner.state_dict().items() if not k.startswith(("counts/", *left_out))
    }


def _copies(tensors: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
    return {name: tensor.detach().clone() for name, tensor in tensors}


def _moved(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> set[str]:
    still = {name for name in before.keys() & after.keys() if before[name].equal(after[name])}
    return (before.keys() | after.keys()) - still


def _assert_same(actual: Any, expected: Any) -> None:
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
