"""The kit's parts, and the learner's settings, against stock PyTorch."""

import copy
from collections import deque
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import retta
from retta import kit
from retta.contract import pocket_batches
from retta.errors import InputError
from tests.methods.cases import BASES, METHODS, learner_for


def network():
    layers = nn.Linear(4, 6), nn.LayerNorm(6), nn.ReLU(inplace=True), nn.Linear(6, 3)
    return nn.Sequential(*layers)


def step(learner, loss_of):
    with learner.stepping():
        learner.descend(learner.gradient(loss_of(), 1))


def test_an_added_module_learns_at_its_own_rate_and_is_reset_and_saved():
    model, x = network(), torch.randn(5, 4)
    adapter = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    adapter[0].bias.requires_grad_(False)
    first, (twin, twins_adapter) = (
        copy.deepcopy(adapter.state_dict()),
        copy.deepcopy((model, adapter)),
    )
    learner = retta.Learner(model, 0.1)
    assert learner.add_module("adapter", adapter, lr=0.5) is adapter
    groups = [{"params": twin[1].parameters()}, {"params": twins_adapter.parameters(), "lr": 0.5}]
    optimizer = torch.optim.SGD(groups, 0.1, momentum=0.9)
    for _ in range(2):
        step(learner, lambda: kit.entropy(adapter(learner.predict(x))).mean())
        optimizer.zero_grad()
        kit.entropy(twins_adapter(twin(x))).mean().backward()
        optimizer.step()
    torch.testing.assert_close(learner.added(), twins_adapter.state_dict(prefix="adapter."))
    state = learner.state_dict()
    learner.reset()
    torch.testing.assert_close(adapter.state_dict(), first)
    learner.load_state_dict(state)
    torch.testing.assert_close(adapter.state_dict(), twins_adapter.state_dict())


@pytest.mark.filterwarnings("ignore:No gradient reaches")
def test_a_modules_weight_learns_itself_and_other_tensors_are_copied():
    learner, layer, start = retta.Learner(network(), 0.1), nn.Linear(2, 2), torch.ones(2)
    before = layer.weight.detach().clone()
    learner.add_parameter("up", layer.weight)
    learner.add_parameter("scale", start)
    step(learner, lambda: layer.weight.sum() + learner.parameters["scale"].sum())
    torch.testing.assert_close(layer.weight.detach(), before - 0.1)
    assert start.tolist() == [1, 1]
    with pytest.raises(InputError, match="adapts a 'up' already"):
        learner.add_parameter("up", start)


def test_what_is_worked_out_once_leaves_later_draws_alike():
    learner = retta.Learner(network())

    def construct():
        with learner.seeded("construction"):
            return torch.cat([learner.once("costly", lambda: torch.rand(2)).mul_(2), torch.rand(2)])

    assert construct().equal(construct())


def test_a_reset_keeps_what_the_constructor_put_in_the_memory():
    learner = retta.Learner(network())
    learner.memory["prototypes"] = torch.ones(2)
    with learner.stepping():
        learner.memory["prototypes"] += 1
    learner.reset()
    assert learner.memory["prototypes"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("adapt", "frozen", "expected"),
    [
        (["0", "3.bias"], [], "0.weight 0.bias 3.bias"),
        (["3", "norms"], ["3"], "1.weight 1.bias 3.weight 3.bias"),
        ("3", ["3.weight"], "3.bias"),
    ],
)
def test_layers_are_adapted_by_name(adapt, frozen, expected):
    model = network()
    assert list(retta.Learner(model, adapt=adapt, frozen=frozen).parameters) == expected.split()
    assert [name for name, p in model.named_parameters() if p.requires_grad] == expected.split()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"adapt": "norm"}, "Did you mean 'norms'"),
        ({"adapt": ["2"]}, "2 has no parameter"),
        ({"adapt": []}, "a list of layers"),
        ({"steps": 0}, "steps must be a whole number"),
        ({"episodic": "yes"}, "true or false"),
        ({"optimizer": "AdamW"}, "must be a class"),
    ],
)
def test_a_learners_bad_settings_are_named(options, message):
    with pytest.raises(InputError, match=message):
        retta.Learner(network(), **options)


@pytest.mark.parametrize("name", ["tent", "sar", "zerosiam"])
def test_several_steps_repeat_the_batch_and_an_episode_is_one_batch(name):
    twice, plain = (METHODS[name](learner_for("gn", steps=steps)) for steps in (2, 1))
    episodic = METHODS[name](learner_for("gn", steps=2, episodic=True))
    first, second = pocket_batches(2)
    plain(first)
    expected = plain(first)
    assert twice(first).equal(expected)
    episodic(second)
    assert episodic(first).equal(expected)
    assert (twice.is_online, episodic.is_online) == (True, False)
    assert not episodic.learner.drift().any()


def test_rdumb_resets_once_a_period_however_many_steps_a_batch_has():
    method = retta.RDumb(BASES["sar"](learner_for("gn", steps=2)), period=1)
    (batch,) = pocket_batches(1)
    assert method(batch).equal(method(batch))


def test_inner_features_are_those_of_the_layers():
    model, x = network(), torch.randn(5, 4)
    with kit.layer_outputs(model, ["1"]) as outputs, kit.layer_inputs(model, ["3"]) as inputs:
        model(x)
    model(-x)
    assert outputs["1"].equal(model[:2](x))  # and not what the ReLU then wrote over it
    assert inputs["3"].equal(model[:3](x))
    assert outputs["1"].requires_grad
    with pytest.raises(InputError, match="Unknown layer 'head'"), kit.layer_outputs(model, "head"):
        pass


@given(st.integers(1, 7), st.lists(st.integers(1, 9), min_size=1, max_size=6))
def test_a_queue_holds_the_latest_rows(capacity, sizes):
    queue, expected = kit.Queue(retta.Learner(nn.LayerNorm(2)), capacity), deque(maxlen=capacity)
    for rows in torch.arange(sum(sizes)).split(sizes):
        queue.add(numbers=rows)
        expected += rows.tolist()
        assert queue.read("numbers").tolist() == list(expected)
        assert queue.read("numbers", torch.tensor([-1, 0])).tolist() == [expected[-1], expected[0]]
        assert len(queue.learner.memory["queue/numbers"]) <= capacity


def test_class_means_are_taken_on_clean_batches_and_join_t3as_supports():
    model, x, y = network(), torch.randn(6, 4), torch.tensor([0, 2, 2, 0, 0, 2])
    labelled, features = [(x[:4], y[:4]), (x[4:], y[4:])], model[:3](x).detach()
    means = torch.stack([features[y == 0].mean(0), torch.zeros(6), features[y == 2].mean(0)])
    learner = retta.Learner(model, adapt="none")
    torch.testing.assert_close(kit.class_means(learner, labelled), means)
    assert not learner.counts

    logits = retta.T3A(learner, None, 6, labelled)(x)
    supports = torch.cat([model[3].weight, features])
    unit = nn.functional.normalize
    centres = unit(means).index_add(0, model[3](supports).argmax(1), unit(supports))
    torch.testing.assert_close(logits, features @ unit(centres).T)


class Largest(torch.overrides.TorchFunctionMode):
    size = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


@pytest.mark.parametrize("method", [retta.T3A, retta.AEA, retta.TDA])
def test_memory_is_linear_in_the_classes(method):
    def largest(classes):
        learner = retta.Learner(nn.Sequential(nn.LayerNorm(4), nn.Linear(4, classes)))
        with Largest() as watch:
            method(learner)(torch.randn(8, 4))
        return watch.size

    assert largest(4400) <= 2 * largest(2200)


@pytest.mark.parametrize("method", [retta.T3A, partial(retta.TDA, negative_alpha=0)])
def test_classes_that_are_never_predicted_change_nothing(method):
    """With thousands of classes these methods take a way that needs less memory."""
    few, many = (
        nn.Sequential(nn.LayerNorm(8), nn.Linear(8, count)).double() for count in (9, 2100)
    )
    with torch.no_grad():
        many[1].weight.zero_()[:9] = few[1].weight.mul_(9)
        many[1].bias.fill_(-99)[:9] = few[1].bias
    first, second = (method(retta.Learner(model, 0.1)) for model in (few, many))
    for batch in torch.randn(3, 8, 8).double():
        torch.testing.assert_close(second(batch)[:, :9], first(batch))


def test_recap_reads_its_variance_from_a_file_and_caps_a_measured_one(tmp_path):
    model, clean, x = network(), [torch.randn(9, 4)], 3 * torch.randn(8, 4)
    variance = model[:3](clean[0]).detach().var(0).numpy()
    np.save(tmp_path / "v.npy", variance.clip(max=np.quantile(variance, 0.8)))

    def drift(**source):
        learner = retta.Learner(copy.deepcopy(model), 0.1)
        retta.ReCAP(learner, entropy_threshold=9, plpd_threshold=None, **source)(x)
        return learner.drift()

    assert drift(source_batches=clean).any()
    torch.testing.assert_close(drift(variance=str(tmp_path / "v.npy")), drift(source_batches=clean))
    for source, message in [
        ({}, "needs a variance"),
        ({"variance": str(tmp_path / "absent.npy")}, "cannot be read"),
        ({"variance": torch.ones(5)}, "must be 6 finite numbers"),
    ]:
        with pytest.raises(InputError, match=message):
            drift(**source)


def test_recap_without_a_scale_sizes_its_region_by_the_head():
    model, x = network(), 3 * torch.randn(8, 4)
    rows = model[3].weight.detach()
    median = sorted((rows - rows.roll(1, 0)).square().sum(1).tolist())[1]  # of the three pairs
    scale = 6.1 * np.log(3) / np.log(1000) / (5 * median)

    def drift(scale):
        learner = retta.Learner(copy.deepcopy(model), 0.1)
        retta.ReCAP(learner, torch.ones(6), scale, entropy_threshold=9, plpd_threshold=None)(x)
        return learner.drift()

    torch.testing.assert_close(drift(None), drift(float(scale)))
    assert not drift(None).allclose(drift(2 * float(scale)))


def test_recap_recovers_as_long_as_its_loss_is_low():
    learner = retta.Learner(network(), 0.1)
    options = {"entropy_threshold": 9, "plpd_threshold": None, "recovery_threshold": 99}
    method = retta.ReCAP(learner, torch.ones(6), **options)
    for batch in torch.randn(2, 8, 4):
        method(batch)
    assert learner.counts["recoveries"] == learner.counts["updates"] == 2
    assert not learner.drift().any()
    assert not learner.optimizer.state
