import pytest
import torch
from torch import nn

import retta
from retta.score import estimators, reference
from retta.score.directions import DIRECTIONS

NORMS = {"bn": lambda: nn.BatchNorm1d(6), "ln": lambda: nn.LayerNorm(6)}


def small_model(norm):
    model = nn.Sequential(nn.Linear(5, 6), NORMS[norm](), nn.GELU(), nn.Linear(6, 3)).double()
    return model, list(retta.Learner(model).parameters.values())


def total(name, model, x, v, seed=0):
    terms = estimators.ESTIMATORS[name](model, x, v, torch.Generator().manual_seed(seed))
    return sum(term.loss for term in terms)


def by_definition(name, model, x, v):
    s, first, second = reference.derivatives(model, x, v)
    if name == "sm":
        axes = torch.eye(x.numel(), dtype=x.dtype).view(-1, *x.shape)
        return sum(reference.derivatives(model, x, axis)[2] for axis in axes) + (s**2).sum() / 2
    return {
        "ssm": second + (first**2).sum() / 2,
        "eq15": -second + ((v * s) ** 2).sum() / 2,
        "ssm_vr": second + (s**2).sum() / 2,
    }[name]


def assert_same_loss(actual, expected, parameters):
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-12)
    gradients = [torch.autograd.grad(loss, parameters) for loss in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("name", ["ssm", "eq15", "ssm_vr", "sm"])
def test_value_and_gradient_follow_the_definition(name, norm):
    (model, parameters), (x, v) = small_model(norm), torch.randn(2, 4, 5, dtype=torch.float64)
    assert_same_loss(total(name, model, x, v), by_definition(name, model, x, v), parameters)


def test_the_estimated_trace_is_unbiased(monkeypatch):
    (model, _), (x, v) = small_model("bn"), torch.randn(2, 4, 5, dtype=torch.float64)
    exact = total("sm", model, x, v).item()
    monkeypatch.setattr(estimators, "EXACT_TRACE_LIMIT", 0)
    draws = torch.tensor([total("sm", model, x, v, seed).item() for seed in range(60)])
    assert draws.std() > 0
    assert abs(draws.mean() - exact) < 4 * draws.std() / 60**0.5


def test_contrastive_divergence_holds_its_samples_constant():
    (model, parameters), x = small_model("ln"), torch.randn(4, 5, dtype=torch.float64)
    generator, sample = torch.Generator().manual_seed(0), x
    for _ in range(20):
        slope = torch.func.grad(lambda x: model(x).logsumexp(1).sum())(sample).detach()
        sample = sample + 0.1 * slope + 0.01 * torch.randn(4, 5, generator=generator, dtype=x.dtype)
    expected = model(sample).logsumexp(1).sum() - model(x).logsumexp(1).sum()
    assert_same_loss(total("cd", model, x, None), expected, parameters)


@pytest.mark.parametrize("name", DIRECTIONS)
def test_directions_have_unit_covariance(name):
    v = DIRECTIONS[name](torch.empty(20_000, 2, 2), torch.Generator().manual_seed(0)).flatten(1)
    torch.testing.assert_close(v.T @ v / len(v), torch.eye(4), atol=0.04, rtol=0)
    assert v.mean(0).abs().max() < 0.03
    assert (v.abs() == 1).all() == (name == "rademacher")
    assert torch.allclose(v.norm(dim=1), torch.tensor(2.0)) == (name != "gaussian")


def test_frozen_layers_save_nothing_and_norms_only_their_input():
    """The memory of a pass, counted in bytes rather than measured."""
    model = nn.Sequential(
        *(nn.Conv2d(8, 8, 3, padding=1), nn.GroupNorm(2, 8)),
        *(nn.Conv2d(8, 8, 3, padding=1), nn.GroupNorm(2, 8)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )
    retta.Learner(model)
    x, saved = torch.randn(2, 8, 64, 64), {}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss = retta.score_matching(model, x, torch.randn_like(x))
    assert loss.requires_grad
    # Two streams enter the first norm and three the second; pooling keeps its three inputs.
    assert sum(saved.values()) < 8.1 * x.nbytes
