"""The contract suite over every method, and what the selective ones promise beyond it."""

from dataclasses import dataclass
from functools import partial

import pytest
import torch

import retta
from retta import kit
from retta.contract import Contract, pocket_batches, pocket_network
from retta.learner.norms import batch_norms
from tests.support import slow_but

BASES = {
    "filter": retta.EntropyFilter,
    "eta": partial(retta.ETA, max_similarity=0.8),
    "eata": lambda learner, **options: retta.EATA(
        learner, pocket_batches(2, corruption="none"), max_similarity=0.8, **options
    ),
    "sar": retta.SAR,
    "deyo": retta.DeYO,
}


def on(base, **options):
    return lambda learner: retta.ReTTA(BASES[base](learner), **options)


PIXELS = {"mean": [0.5] * 3, "std": [0.5] * 3}
METHODS = {
    "source": retta.Source,
    "norm": retta.Norm,
    "tent": retta.Tent,
    **BASES,
    **{f"retta_{base}": on(base) for base in ("eata", "sar", "deyo", "filter")},
    "retta_eq15": on("deyo", estimator="eq15", chunk=3),
    "memo": partial(retta.MEMO, **PIXELS, views=2),
    "tea": partial(retta.TEA, steps=2, buffer_size=12),
    "aea": retta.AEA,
    "lame": retta.LAME,
    "cotta": partial(retta.CoTTA, **PIXELS, confidence_threshold=0.85, views=2),
    "rdumb": lambda learner: retta.RDumb(BASES["eta"](learner), period=3),
    "roid": partial(retta.ROID, **PIXELS, window=2),
    "cmf": partial(retta.CMF, **PIXELS, window=2),
    "rotta": partial(retta.RoTTA, **PIXELS, capacity=6, period=5),
    "t3a": partial(retta.T3A, supports=2),
    "tda": partial(retta.TDA, **PIXELS, views=2),
    "zero": partial(retta.ZERO, **PIXELS, views=2, augmix=True),
    "retta_tent": lambda learner: retta.ReTTA(retta.Tent(learner)),
    "retta_roid": lambda learner: retta.ReTTA(retta.ROID(learner, **PIXELS, window=2)),
    "spa": retta.SPA,
    "zerosiam": retta.ZeroSiam,
    "tent_come": partial(retta.Tent, entropy="come"),
    **{f"{base}_come": partial(BASES[base], entropy="come") for base in ("eata", "sar", "deyo")},
}
LEARNERS = {
    "memo": {"adapt": "all", "optimizer": torch.optim.AdamW},
    "tea": {"optimizer": torch.optim.Adam},
    "cotta": {"adapt": "all"},
}
BANKS = {"rotta": ["bank/"], "t3a": ["supports", "labels", "entropies"]}
BANKS["tda"] = ["positive", "negative"]
# The variants of a method are left to `make test-all`.
QUICK_ONES = [name for name in METHODS if "_" not in name or name == "retta_deyo"]
every_norm = pytest.mark.parametrize("norm", ["bn", "gn", "ln"])


def learner_for(norm):
    return retta.Learner(pocket_network(norm), lr=1e-2)


class TestEveryMethod(Contract):
    @pytest.fixture(autouse=True, params=slow_but(METHODS, *QUICK_ONES))
    def _choose(self, request):
        self.name = request.param
        self.adapts = self.name not in ("source", "norm", "memo", "lame", "t3a", "tda", "zero")
        self.banks = BANKS.get(self.name, ())

    def learner(self, model, frozen):
        return retta.Learner(model, 1e-2, frozen, **LEARNERS.get(self.name, {}))

    def method(self, learner):
        return METHODS[self.name](learner)


class TestNOTE(Contract):
    norms, banks = ["bn"], ["bank/"]

    def method(self, learner):
        return retta.NOTE(learner, capacity=6, period=5)


@pytest.mark.filterwarnings("ignore:A single input has no deviation")
class TestFOA(Contract):
    norms, adapts, banks = ["ln"], False, ["prompt", "mean_features", "search/"]

    def method(self, learner):
        return retta.FOA(learner, pocket_batches(1, corruption="none"), tokens=1, population=6)


@pytest.mark.parametrize("name", [*METHODS, "note"])
def test_a_paused_learner_predicts_as_usual_and_is_left_as_it_was(name):
    make = METHODS.get(name, TestNOTE().method)
    paused, plain = (make(learner_for("bn")) for _ in range(2))
    first, second, third = pocket_batches(3)
    for method in (paused, plain):
        method(first)
    with paused.learner.paused():
        weights, logits = paused.learner.weights(), paused(third)
        assert paused.learner.weights().equal(weights)
    assert paused(second).equal(plain(second))
    torch.testing.assert_close(paused.learner.state_dict(), plain.learner.state_dict())
    if name not in ("memo", "tea", "note"):  # these predict after an update
        twin = make(learner_for("bn"))
        twin(first)
        torch.testing.assert_close(logits, twin(third))


@every_norm
@pytest.mark.parametrize("base", BASES)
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


@every_norm
@pytest.mark.parametrize("base", BASES)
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
    method, moves_buffers = Tracking, True


@pytest.mark.parametrize(
    ("method", "declared", "message"),
    [(Tracking, False, "set moves_buffers = True"), (retta.Tent, True, "none moved")],
)
def test_the_contract_holds_a_method_to_what_it_says_of_buffers(method, declared, message):
    suite = Contract()
    suite.method, suite.moves_buffers = method, declared
    with pytest.raises(AssertionError, match=message):
        suite.test_only_the_adapted_parameters_move("bn")


def test_the_contract_catches_state_kept_outside_the_learner():
    class Leaky(retta.Method):
        def __init__(self, learner):
            self.learner, self.calls = learner, 0

        def step(self, inputs):
            self.calls += 1
            return self.learner.predict(inputs) + self.calls

    class Suite(Contract):
        method = Leaky

    for check in (Suite().test_reset_equals_fresh, Suite().test_save_and_load_equals_uninterrupted):
        with pytest.raises(AssertionError):
            check("gn")
