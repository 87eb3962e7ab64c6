"""Comparisons of the jets with nested autograd, in double precision."""

import torch
from torch.distributions import Categorical

import retta
from retta.score import reference


def perturbed(model):
    """Move every weight, since errors could hide behind a fresh model's zero scales and head."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model.double().eval()


def gradient(loss, parameters):
    parts = torch.autograd.grad(loss, list(parameters), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def assert_matches_reference(model, x, parameters, fuse=(False,), tolerance=1e-8):
    """Compare the loss and its gradient, and return the directions."""
    v, parameters = torch.randn_like(x), list(parameters)
    slow = reference.score_matching(model, x, v)
    g_slow = gradient(slow, parameters)
    assert g_slow.norm() > 0
    for each in fuse:
        fast = retta.score_matching(model, x, v, fuse=each).mean()
        assert abs(fast - slow) <= tolerance * abs(slow)
        assert (gradient(fast, parameters) - g_slow).norm() <= tolerance * g_slow.norm()
    return v


def assert_step_matches(learner, x, fuse):
    """Check Eq. 14, and a whole step by Eq. 15 in chunks, whose two terms λ₁ makes equally long."""
    parameters = list(learner.parameters.values())
    v = assert_matches_reference(learner.model, x, parameters, {False, fuse})
    s, _, second = reference.derivatives(learner.model, x, v)
    g_ssm = gradient((-second + (v * s).square().sum() / 2) / len(x), parameters)
    logits = learner.model(x.contiguous().requires_grad_())
    fit = Categorical(logits=getattr(logits, "logits", logits)).entropy().mean()
    g_fit = gradient(fit, parameters)
    lambda1 = float(g_fit.norm() / g_ssm.norm())
    options = {"directions": lambda *_: v, "tcc": False, "lambda1": lambda1, "chunk": 2}
    retta.ReTTA(retta.EntropyFilter(learner, 2), fuse=fuse, **options)(x)
    expected = -learner.lr * (g_fit + lambda1 * g_ssm)
    assert bool(learner.notes.get("fused")) == fuse
    assert (learner.drift() - expected).norm() <= 1e-8 * expected.norm()
