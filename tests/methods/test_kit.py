"""Methods written as a user would, from `retta` and `retta.kit` alone."""

import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import pytest
import torch

import retta
from retta import kit
from retta.contract import pocket_batches
from retta.errors import InputError
from tests.methods.cases import learner_for, one_norm_quick
from tests.methods.traces import NORMS


class OwnFilter(kit.SelectiveMethod):
    def step(self, inputs, objective=kit.weighted_entropy):
        logits = self.learner.screen(inputs)
        kept = self.learner.select(kit.entropy(logits.detach()) < 0.1 * kit.max_entropy(logits))
        if len(kept):
            self.learner.descend(objective(self.learner, self.selection(inputs, logits, kept)))
        return logits


@dataclass
class PlainFilter(retta.Method):
    learner: retta.Learner

    def step(self, inputs, *, objective=kit.weighted_entropy):
        logits = self.learner.screen(inputs)
        kept = self.learner.select(kit.entropy(logits.detach()) < 0.1 * kit.max_entropy(logits))
        weights = torch.ones(len(kept))
        selection = kit.Selection(inputs[kept], logits[kept], weights, learner=self.learner)
        self.learner.descend(objective(self.learner, selection))
        return logits


@pytest.mark.parametrize(("base", "norm"), one_norm_quick(product([OwnFilter, PlainFilter], NORMS)))
def test_retta_on_a_users_filter_is_retta_on_the_built_in_one(base, norm):
    own = retta.ReTTA(base(learner_for(norm)), lambda1=1e-3)
    built_in = retta.ReTTA(retta.EntropyFilter(learner_for(norm), 0.1), lambda1=1e-3)
    kept = 0
    for batch in pocket_batches(3):
        assert own(batch).equal(built_in(batch))
        assert own.learner.notes["ssm_gradient_norm"] > 0
        kept += own.learner.notes["kept"]
    assert kept < 3 * 8
    states = own.learner.state_dict(), built_in.learner.state_dict()
    torch.testing.assert_close(*states, rtol=0, atol=0)


class Forgetful(kit.SelectiveMethod):
    def step(self, inputs):
        return self.learner.predict(inputs)


@pytest.mark.parametrize("base", [retta.Source, Forgetful, lambda learner: learner])
def test_retta_says_how_to_write_a_base(base):
    with pytest.raises(InputError, match=r"subclass retta\.kit\.SelectiveMethod, define step"):
        retta.ReTTA(base(retta.Learner(torch.nn.LayerNorm(3))))


def test_mistakes_in_a_selection_are_named():
    method, x = OwnFilter(retta.Learner(torch.nn.LayerNorm(3))), torch.randn(4, 3)
    logits, kept = method.learner.screen(x), torch.tensor([0, 2])
    with pytest.raises(InputError, match="Skip the update"):
        method.selection(x, logits, kept[:0])
    for weights in (torch.ones(4), torch.ones(2, 1)):
        with pytest.raises(InputError, match="per kept input"):
            method.selection(x, logits, kept, weights)
    with pytest.raises(InputError, match="4 rows of logits"):
        kit.Selection(x[kept], logits, torch.ones(2), learner=method.learner)
    with pytest.raises(InputError, match="Give it the learner"):
        kit.Selection(x, logits, torch.ones(4))


def test_no_gradient_passes_through_a_selections_weights():
    learner, x = retta.Learner(torch.nn.LayerNorm(3)), torch.randn(4, 3)

    def gradient(prepare):
        logits = learner.predict(x)
        weights = prepare(logits.softmax(1).amax(1))
        selection = OwnFilter(learner).selection(x, logits, torch.arange(4), weights)
        return kit.weighted_entropy(learner, selection)

    assert gradient(lambda weights: weights).equal(gradient(torch.detach))


def test_the_manual_shows_every_part_and_its_examples_run():
    page = (Path(__file__).parents[2] / "docs/kit.md").read_text()
    assert [name for name in kit.__all__ if not re.search(rf"`(kit\.)?{name}\b", page)] == []
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
