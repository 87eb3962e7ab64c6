"""Other code bases' methods. docs/example/test_theirs.py compares one with the built-in Tent."""

import copy
import inspect
import pickle

import pytest
import torch

import retta
from retta import kit
from retta.contract import pocket_batches, pocket_network
from retta.errors import InputError
from retta.learner.norms import batch_norms


def wrapped(factory, norm="bn", **arguments):
    learner = retta.Learner(pocket_network(norm), 0.01, adapt="none")
    return retta.wrap(factory, **arguments)(learner)


def by_parts(model, lr=1e-3, *, mean):
    optimizer = torch.optim.SGD(model.stem.parameters(), lr)

    def adapt(inputs):
        logits = model.forward(inputs)  # which no hook on the model sees
        kit.entropy(logits).mean().backward()
        optimizer.step()
        return logits, len(inputs)

    return adapt


def test_the_factory_gets_the_model_as_it_was_trained():
    method, (batch,) = wrapped(lambda model: model), pocket_batches(1)
    model = method.learner.model
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert all(layer.track_running_stats for layer in batch_norms(model))
    torch.testing.assert_close(method(batch), pocket_network("bn").eval()(batch))
    assert not method.learner.parameters
    assert method.learner.counts == {"steps": 1, "forward": 8}
    assert "lr" in method.unused_settings(8)


@pytest.mark.parametrize(("arguments", "updates"), [({}, 2), ({"lr": 0}, 0)])
def test_updates_are_changes_and_passes_are_seen_in_the_parts(arguments, updates):
    method = wrapped(by_parts, mean=None, **arguments)
    for batch in pocket_batches(2):
        method(batch)
    counts = method.learner.counts
    assert (counts["updates"], counts["forward"], counts["backward"]) == (updates, 16, 16)
    assert all(name.startswith("stem.") for name in method.learner.parameters)


def test_weights_that_change_without_an_optimizer_are_listed():
    def setup(model):
        anchor = copy.deepcopy(model)

        def adapt(inputs):
            model.norm.bias.data += 1
            return model(inputs) + anchor(inputs)

        return adapt

    method = wrapped(setup, "ln")
    for batch in pocket_batches(2):
        method(batch)
    assert list(method.learner.parameters) == ["norm.bias"]
    torch.testing.assert_close(method.learner.drift(), torch.full_like(method.learner.drift(), 2))
    assert method.learner.counts == {"steps": 2, "forward": 32, "updates": 2}


def test_the_runner_can_read_and_send_it():
    make = pickle.loads(pickle.dumps(retta.wrap(by_parts, lr=0.5)))
    assert str(inspect.signature(make)) == "(learner, /, *, lr=0.5, mean)"


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        ("theirs.setup", "takes a function or a class"),
        (lambda: None, "takes the model first"),
        (lambda model: None, "this one gave NoneType"),
        (lambda model: lambda x: model(x).argmax(1), r"must return the batch's logits.*\[8\]"),
    ],
)
def test_mistakes_are_named(factory, message):
    with pytest.raises(InputError, match=message):
        wrapped(factory)(pocket_batches(1)[0])
