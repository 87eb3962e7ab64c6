"""What the built-in methods declare, against what they do."""

import ast
import inspect
from contextlib import suppress
from pathlib import Path

import pytest
import torch
import yaml
from torch import nn

import retta
from retta import kit
from retta.contract import pocket_batches, pocket_network
from retta.errors import InputError
from retta.learner.norms import evaluating
from retta.methods.state import is_built_in
from tests.methods.cases import METHODS, ONLY_NORM, PARTICULAR, learner_for

EVERY = {name: make for name, make in (METHODS | PARTICULAR).items() if "_" not in name}
EVERY["retta"] = METHODS["retta_filter"]
PER_INPUT = ("memo", "tea", "foa", "zero", "tda")
FILES = sorted((Path(__file__).parents[2] / "conf/method").glob("*.yaml"))


@pytest.mark.parametrize("path", [p for p in FILES if p.stem != "wrap"], ids=lambda p: p.stem)
def test_a_method_names_its_own_file(path):
    target = yaml.safe_load(path.read_text())["_target_"]
    assert getattr(retta, target.removeprefix("retta.")).defaults_from == path.stem


@pytest.mark.parametrize("name", EVERY)
def test_the_rate_matters_to_just_those_that_use_it(name):
    def outcome(lr):
        learner = retta.Learner(pocket_network(ONLY_NORM.get(name, "gn")).eval(), lr)
        method = EVERY[name](learner)
        assert is_built_in(method)
        logits = method(pocket_batches(1, 2 if name in PER_INPUT else 6)[0])
        return method.uses_lr, torch.cat([logits.flatten(), learner.drift()])

    (uses_lr, slow), (_, fast) = outcome(0.001), outcome(0.1)
    assert uses_lr != slow.equal(fast)


def test_a_subclass_is_not_taken_to_ignore_the_rate():
    class Mine(retta.Source):
        pass

    assert (retta.Source.uses_lr, Mine.uses_lr, Mine.defaults_from) == (False, True, "source")


def test_a_method_on_a_base_has_its_traits():
    on_roid = retta.ReTTA(retta.ROID(learner_for("bn"), window=5))
    assert (on_roid.update_period(1), on_roid.update_period(8)) == (5, 8)
    assert (on_roid.needs_diverse_batches(1), on_roid.needs_images) == (False, True)
    on_zero = retta.RDumb(retta.ZERO(learner_for("gn"), views=2))
    assert on_zero.needs_originals
    (batch,) = pocket_batches(1)
    assert on_zero(batch, list(batch)).shape == (8, 10)


@pytest.mark.parametrize("name", ["source", "norm", "tent", "t3a", "cotta", "rotta", "imse"])
def test_the_declared_model_gives_the_methods_logits(name):
    options = {"confidence_threshold": 0, "teacher_momentum": 0.5} if name == "cotta" else {}
    method = EVERY[name](learner_for(ONLY_NORM.get(name, "bn")), **options)
    (batch,) = pocket_batches(1)
    logits = method(batch)
    with method.predicting(batch) as (model, statistics), evaluating(model, statistics):
        declared = model(batch)
    torch.testing.assert_close(declared, logits if name == "t3a" else method(batch))


@pytest.mark.parametrize("shape", [(5,), (3, 16), (4, 8, 8), (3, 2, 4, 4)], ids=str)
@pytest.mark.parametrize("name", EVERY)
def test_on_other_inputs_a_method_runs_or_refuses_before_its_first_step(name, shape, monkeypatch):
    inputs = torch.randn(8, *shape)
    monkeypatch.setattr("tests.methods.cases.clean_batches", lambda: [inputs])
    layers = nn.Linear(inputs[0].numel(), 6), nn.BatchNorm1d(6), nn.Linear(6, 4)
    learner, method = retta.Learner(nn.Sequential(nn.Flatten(), *layers).eval()), None
    with suppress(InputError):
        unchecked = EVERY[name](learner)
        unchecked.check_inputs(inputs[:2])
        method = unchecked
    assert method or name not in ("source", "tent", "eata", "sar", "tea", "note", "asr", "retta")
    if method:
        assert method(inputs).shape == (8, 4)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("norm", "Source under another name"),
        ("note", "NOTE changes how BatchNorm works"),
        ("rem", "REM needs a vision transformer"),
        ("imse", "IMSE needs a vision transformer"),
    ],
)
def test_a_model_that_does_not_suit_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        EVERY[name](learner_for("gn"))


@pytest.mark.parametrize("method", ["ReCAP", "PTTA", "REM", "ASR", "IMSE"])
def test_the_newest_methods_use_only_public_names(method):
    tree = ast.parse(inspect.getsource(inspect.getmodule(getattr(retta, method))))
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("retta"):
            assert node.module == "retta"
            assert {name.name for name in node.names} <= {*retta.__all__, "kit"}
        if isinstance(node, ast.Attribute):
            owner = getattr(node.value, "id", None)
            assert owner != "kit" or node.attr in kit.__all__
            assert owner == "self" or node.attr.endswith("__") or not node.attr.startswith("_")
