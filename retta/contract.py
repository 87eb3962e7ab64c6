"""What every method promises, as tests that can be run on your own.

    from retta.contract import Contract

    class TestMine(Contract):
        def method(self, learner):
            return Mine(learner)

Pytest then runs each check on a BatchNorm, a GroupNorm and a LayerNorm model.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import pytest
import safetensors.torch
import torch
from torch import Tensor, nn

from retta.data.arrays import Pocket
from retta.data.images import Crop
from retta.data.samples import Needs
from retta.domain import Domain
from retta.learner import Learner
from retta.methods.method import Method
from retta.models.factories import from_pocket
from retta.models.inputs import ImageInput, Normalise
from retta.norms import batch_norms

_FROZEN = {"bn": ["layer4"], "gn": ["layer4"], "ln": ["blocks.3", "norm"]}


def pocket_batches(count: int, size: int = 8, corruption: str = "impulse_noise") -> list[Tensor]:
    samples = Pocket().open(Needs(10, Crop(32, 32)), Domain(corruption, 3), seed=0)
    encoded = ImageInput.encode([samples.read(index) for index in range(count * size)])
    return list(Normalise([0.5] * 3, [0.5] * 3)(encoded).split(size))


@pytest.mark.parametrize("norm", ["bn", "gn", "ln"])
class Contract:
    adapts = True  # whether a few batches should change the learner's weights for good

    def method(self, learner: Learner) -> Method:
        raise NotImplementedError("Define `method` to build your method on the given learner.")

    def learner(self, model: nn.Module, frozen: Sequence[str]) -> Learner:
        """Override this if the method needs other parameters or another optimizer."""
        return Learner(model, lr=1e-2, frozen=frozen)

    def fresh(self, norm: str) -> Method:
        return self.method(
            self.learner(from_pocket(f"pocket_{norm}").network.eval(), _FROZEN[norm])
        )

    def test_reset_equals_fresh(self, norm: str) -> None:
        used, fresh, batches = self.fresh(norm), self.fresh(norm), pocket_batches(4)
        _run(used, batches[2:])
        used.learner.reset()
        _assert_same(used.learner.state_dict(), fresh.learner.state_dict())
        _assert_same(_run(used, batches[:2]), _run(fresh, batches[:2]))

    def test_save_and_load_equals_uninterrupted(self, norm: str) -> None:
        whole, resumed, batches = self.fresh(norm), self.fresh(norm), pocket_batches(4)
        _run(whole, batches[:2])
        state = {key: value.contiguous() for key, value in whole.learner.state_dict().items()}
        expected = _run(whole, batches[2:])
        resumed.learner.load_state_dict(safetensors.torch.load(safetensors.torch.save(state)))
        _assert_same(_run(resumed, batches[2:]), expected)
        _assert_same(resumed.learner.state_dict(), whole.learner.state_dict())

    def test_only_the_adapted_parameters_move(self, norm: str) -> None:
        method = self.fresh(norm)
        model = method.learner.model
        before = copy.deepcopy(model.state_dict())
        _run(method, pocket_batches(2))
        moved = {k for k, value in model.state_dict().items() if not value.equal(before[k])}
        assert moved <= method.learner.parameters.keys(), "a frozen weight or a buffer moved"
        assert not any(key.startswith(tuple(f"{name}." for name in _FROZEN[norm])) for key in moved)
        assert bool(moved) == self.adapts, "`adapts` says otherwise about whether weights move"

    def test_a_non_finite_gradient_changes_nothing_and_is_counted(self, norm: str) -> None:
        method, batches = self.fresh(norm), pocket_batches(2)
        method(batches[0])
        learner, before = method.learner, _lasting(method.learner)
        for parameter in learner.parameters.values():
            parameter.register_hook(lambda gradient: gradient * torch.nan)
        method(batches[1])
        _assert_same(_lasting(learner), before)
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
        network = from_pocket(f"pocket_{norm}").network
        model = nn.Sequential(network, nn.Dropout()).train()
        method = self.method(self.learner(model, [f"0.{name}" for name in _FROZEN[norm]]))
        _assert_same(_run(method, batches), _run(self.fresh(norm), batches))
        others = set(model.modules()) - set(batch_norms(model))
        assert all(module.training for module in others)


def _run(method: Method, batches: Sequence[Tensor]) -> Tensor:
    return torch.cat([method(batch) for batch in batches])


def _lasting(learner: Learner) -> Mapping[str, Tensor]:
    return {k: value for k, value in learner.state_dict().items() if not k.startswith("counts/")}


def _assert_same(actual: Any, expected: Any) -> None:
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
