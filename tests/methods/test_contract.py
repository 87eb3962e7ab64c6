"""The contract suite over every method, and what the selective ones promise beyond it."""

from dataclasses import dataclass
from itertools import cycle, product

import pytest
import torch

import retta
from retta import kit
from retta.contract import Contract, pocket_batches
from retta.learner.norms import batch_norms
from tests.methods.cases import (
    BASES,
    LEARNERS,
    METHODS,
    ONLY_NORM,
    PARTICULAR,
    learner_for,
    on,
    one_norm_quick,
)
from tests.methods.traces import NORMS

EVERY = METHODS | PARTICULAR
VARIANTS = [name for name in EVERY if "_" in name and name != "retta_deyo"]
# The variants take the models in turn.
ONE_NORM = ONLY_NORM | dict(zip(VARIANTS, cycle(NORMS), strict=False))
PAIRS = [(name, norm) for name in EVERY for norm in NORMS if ONE_NORM.get(name, norm) == norm]
STILL = ("source", "norm", "memo", "lame", "t3a", "tda", "zero", "foa")
BANKS = {"rotta": ["bank/"], "note": ["bank/"], "ptta": ["queue"], "ptta_sar": ["queue"]}
on_bases = pytest.mark.parametrize(("base", "norm"), one_norm_quick(product(BASES, NORMS)))


@pytest.mark.filterwarnings("ignore:A single input has no deviation")
class TestEveryMethod(Contract):
    def pytest_generate_tests(self, metafunc):
        metafunc.parametrize(("name", "norm"), one_norm_quick(PAIRS, slow=VARIANTS))

    @pytest.fixture(autouse=True)
    def _choose(self, name):
        self.name, self.adapts, self.banks = name, name not in STILL, BANKS.get(name, ())
        self.batch_size = 3 if name in ("memo", "tda", "zero", "foa", "tea", "cotta", "spa") else 6

    def learner(self, model, frozen):
        return retta.Learner(model, 1e-2, frozen, **LEARNERS.get(self.name, {}))

    def method(self, learner):
        return EVERY[self.name](learner)

    def test_a_non_finite_gradient_changes_nothing_and_is_counted(self, norm):
        if self.name == "imse":  # sound inputs make it retrieve, whatever the gradient is
            self.method = retta.IMSE
        super().test_a_non_finite_gradient_changes_nothing_and_is_counted(norm)


@pytest.mark.parametrize("name", [name for name in EVERY if name not in VARIANTS])
def test_a_paused_learner_predicts_as_usual_and_is_left_as_it_was(name):
    paused, plain = (EVERY[name](learner_for(ONLY_NORM.get(name, "bn"))) for _ in range(2))
    first, second = pocket_batches(2, size=3)
    for method in (paused, plain):
        method(first)
    with paused.learner.paused():
        weights, logits = paused.learner.weights(), paused(second)
        assert paused.learner.weights().equal(weights) or name == "imse"  # which may retrieve
    expected = plain(second)
    assert paused(second).equal(expected)
    torch.testing.assert_close(paused.learner.state_dict(), plain.learner.state_dict())
    if name not in ("memo", "tea", "note"):  # these predict after an update
        torch.testing.assert_close(logits, expected)


@on_bases
@pytest.mark.parametrize("with_retta", [False, True])
def test_an_empty_selection_changes_nothing_and_is_counted(norm, base, with_retta):
    learner, (first, second) = learner_for(norm), pocket_batches(2)
    BASES[base](learner)(first)
    before = learner.state_dict()
    assert any("momentum" in key for key in before)
    strict = BASES[base](learner, entropy_threshold=0)
    (retta.ReTTA(strict) if with_retta else strict)(second)
    changed = {
        k for k, v in learner.state_dict().items() if k not in before or not v.equal(before[k])
    }
    assert changed == {"counts/steps", "counts/forward", "counts/skipped_empty"}
    assert learner.counts["skipped_empty"] == 1


@on_bases
def test_retta_with_both_terms_off_is_its_base(norm, base):
    plain, off = BASES[base](learner_for(norm)), on(base, ssm=False, tcc=False)(learner_for(norm))
    for batch in pocket_batches(3):
        assert off(batch).equal(plain(batch))
    assert off.learner.drift().equal(plain.learner.drift())
    assert off.learner.drift().any()


@dataclass(frozen=True)
class Tracking(retta.Method):
    """Tent on running statistics, which it updates in each way that a method can."""

    learner: retta.Learner

    def step(self, inputs):
        learner, model = self.learner, self.learner.model
        if not inputs.isfinite().all():
            return learner.predict(inputs)
        with torch.no_grad():
            learner.predict(inputs, self.track)
        for layer in batch_norms(model):
            layer.running_var = 0.9 * layer.running_var + 0.1
        if not hasattr(model, "brightness"):
            model.register_buffer("brightness", torch.zeros(()))
        model.brightness += inputs.mean()
        logits = learner.predict(inputs + 0.1 * model.brightness, kit.stored)
        learner.descend(learner.gradient(kit.entropy(logits).mean(), len(inputs)))
        return logits

    @staticmethod
    def track(layer, x):
        layer.training = layer.track_running_stats = True


class TestAMethodThatMovesBuffers(Contract):
    method, moves_buffers, norms = Tracking, True, ["bn"]


@pytest.mark.parametrize(
    ("method", "declared", "message"),
    [(Tracking, False, "set moves_buffers = True"), (retta.Tent, True, "none moved")],
)
def test_the_contract_holds_a_method_to_what_it_says_of_buffers(method, declared, message):
    suite = Contract()
    suite.method, suite.moves_buffers = method, declared
    with pytest.raises(AssertionError, match=message):
        suite.test_only_the_adapted_parameters_move("bn")


class Counting(retta.Method):
    calls = 0

    def __init__(self, learner):
        self.learner = learner

    def step(self, inputs):
        Counting.calls += 1
        return self.learner.predict(inputs) + Counting.calls


class Hiding(Counting):
    def step(self, inputs):
        self.numbers = vars(self).get("numbers") or (number for number in range(9))
        return self.learner.predict(inputs) + next(self.numbers)


class Silent(Counting):
    def step(self, inputs):
        logits = self.learner.predict(inputs)
        self.learner.gradient(kit.entropy(logits).mean(), len(inputs))
        return logits


class Reckless(Counting):
    def step(self, inputs):
        logits = self.learner.predict(inputs)
        kit.entropy(logits).mean().backward()
        self.learner.optimizer.step()
        return logits


@pytest.mark.parametrize(
    ("method", "check", "message"),
    [
        (Counting, "test_reset_equals_fresh", "no reset reaches"),
        (Counting, "test_save_and_load_equals_uninterrupted", "Counting.calls"),
        (Hiding, "test_save_and_load_equals_uninterrupted", "self.numbers"),
        (Silent, "test_a_non_finite_gradient_changes_nothing_and_is_counted", "not counted"),
        (Reckless, "test_a_non_finite_gradient_changes_nothing_and_is_counted", "not equal"),
    ],
)
def test_the_contract_catches_faults(method, check, message):
    suite = Contract()
    suite.method = method
    with pytest.raises(AssertionError, match=message):
        getattr(suite, check)("gn")


class TestOnAModelOfSignals(Contract):
    method, frozen = retta.Tent, ["3"]

    def model(self):
        nn = torch.nn
        norms = nn.BatchNorm1d(5), nn.ReLU(), nn.GroupNorm(1, 5)
        return nn.Sequential(nn.Conv1d(2, 5, 3), *norms, nn.Flatten(), nn.Linear(70, 4))

    def inputs(self, count):
        return torch.randn(count, 2, 16)
