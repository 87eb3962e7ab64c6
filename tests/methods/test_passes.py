"""Which inputs a method's passes cover."""

from collections import Counter
from functools import partial

import pytest
import torch

import retta
from retta.contract import pocket_batches
from retta.methods.parts import chunks
from retta.score.estimators import ESTIMATORS
from retta.score.jet import Jet
from tests.methods.cases import METHODS, learner_for, on

FILTERING = {name: METHODS[name] for name in ("filter", "eta", "sar", "deyo", "roid")}
FILTERING |= {"retta_sar": on("sar"), "retta_deyo": on("deyo"), "tcc": on("deyo", ssm=False)}


class DropsTheFirst(retta.Learner):
    def select(self, mask):
        return super().select(torch.arange(len(mask)) > 0)


@pytest.mark.parametrize("norm", ["gn", "ln"])
@pytest.mark.parametrize("name", FILTERING)
def test_without_batch_norm_no_backward_pass_covers_a_dropped_input(name, norm):
    learner, covered = DropsTheFirst(learner_for(norm).model), []

    def watch(module, inputs, logits):
        value = getattr(logits, "streams", [logits])[0]
        if value.requires_grad:
            value.register_hook(lambda grad: covered.append((len(grad), learner.notes["kept"])))

    learner.model.register_forward_hook(watch)
    FILTERING[name](learner)(pocket_batches(1)[0])
    assert learner.counts["updates"] == 1
    assert covered and all(inputs == kept < 8 for inputs, kept in covered)


def test_a_single_input_needs_no_second_pass():
    learner = learner_for("gn")
    retta.EntropyFilter(learner, entropy_threshold=2)(pocket_batches(1, size=1)[0])
    assert (learner.counts["forward"], learner.counts["updates"]) == (1, 1)


def jet_batches(free, monkeypatch, **options):
    """The sizes of a second step's score-matching passes, on a device with so many bytes free."""
    monkeypatch.setattr(chunks, "free_memory", lambda device: free)
    learner, sizes, (first, second) = learner_for("gn"), [], pocket_batches(2, size=10)
    base = retta.EntropyFilter(learner, entropy_threshold=2)
    method = retta.ReTTA(base, estimator="ssm", **options)
    method(first)
    learner.model.register_forward_hook(lambda _, inputs, logits: sizes.append(len(logits)))
    method(second)
    assert learner.counts["forward"] == 4 * 10
    return sizes[1:], learner.drift()


def test_chunks_follow_the_free_memory_and_change_no_result(monkeypatch):
    each = chunks.saved_bytes(learner_for("gn"), pocket_batches(1, size=2)[0]) // 2
    run = partial(jet_batches, monkeypatch=monkeypatch, lambda1=1e-3)
    (whole, expected), (parts, drift) = run(10**12), run(2 * 4 * each)
    assert (whole, parts, run(0)[0]) == ([10], [3, 3, 4], [1] * 10)
    torch.testing.assert_close(drift, expected)
    assert run(0, chunk=6)[0] == [6, 4]


def test_free_memory_never_decides_an_estimators_draws(monkeypatch):
    def drift(free):
        monkeypatch.setattr(chunks, "free_memory", lambda device: free)
        method = on("filter", estimator="sm", lambda1=1)(learner_for("gn"))
        method(pocket_batches(1)[0])
        return method.learner.drift()

    assert drift(0).equal(drift(10**12)) and drift(0).any()


def test_the_memory_of_a_pass_is_that_of_its_streams_not_of_the_weights():
    model = torch.nn.Sequential(torch.nn.Linear(1000, 1000), torch.nn.LayerNorm(1000))
    x = torch.randn(2, 1000)
    assert 2 * x.nbytes < chunks.saved_bytes(retta.Learner(model), x) < 20 * x.nbytes


def test_chunks_shrink_when_the_memory_was_not_free_after_all(monkeypatch):
    monkeypatch.setattr(chunks, "free_memory", lambda device: 10**8)

    def drift(room):
        def run_out(module, inputs):
            if isinstance(inputs[0], Jet) and len(inputs[0]) > room:
                raise torch.OutOfMemoryError

        learner = learner_for("gn")
        learner.model.register_forward_pre_hook(run_out)
        retta.ReTTA(retta.EntropyFilter(learner, 2), lambda1=1e-3)(pocket_batches(1)[0])
        return learner.drift()

    torch.testing.assert_close(drift(room=3), drift(room=8))


@pytest.mark.parametrize("base", ["filter", "eta", "sar", "deyo"])
def test_a_users_objective_gets_logits_with_a_graph(base):
    def objective(learner, selection):
        losses = selection.weights * selection.entropy_of(selection.logits)
        return learner.gradient(losses.mean(), len(selection.inputs))

    learner = learner_for("gn")
    with learner.stepping():
        FILTERING[base](learner).step(pocket_batches(1)[0], objective)
    assert learner.drift().any()


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_the_counts_are_the_passes_that_the_model_sees(estimator):
    learner, seen = learner_for("gn"), Counter()

    def watch(module, inputs, logits):
        seen["forward"] += len(logits)
        values = logits.streams[0] if isinstance(logits, Jet) else logits
        if values.requires_grad:
            values.register_hook(lambda gradient: seen.update(backward=len(gradient)))

    learner.model.register_forward_hook(watch)
    base = retta.EntropyFilter(learner, entropy_threshold=2)
    retta.ReTTA(base, estimator=estimator, chunk=2)(pocket_batches(1, size=3)[0])
    assert {name: learner.counts[name] for name in ("forward", "backward")} == seen
