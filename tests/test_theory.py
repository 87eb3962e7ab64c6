"""Theorem 1, Lemmas 1 and 2, and the balance of Eq. 18, as properties."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import retta
from retta.learner.losses import balance, energy, entropy


def vectors(size, bound=20):
    numbers = st.lists(st.floats(-bound, bound), min_size=size, max_size=size)
    return numbers.map(lambda values: torch.tensor([values], dtype=torch.float64))


@given(st.integers(1, 5), st.integers(0, 995), st.floats(-3, 3), st.floats(0, 40))
def test_theorem_1_gives_the_entropy_of_two_level_logits(primary, others, low, gap):
    logits = torch.tensor([[low + gap] * primary + [low] * others], dtype=torch.float64)
    curve = retta.entropy_at_energy(energy(logits).item(), primary, primary + others, low)
    assert curve == pytest.approx(entropy(logits).item(), abs=1e-9)


@given(st.integers(1, 9), st.floats(-2, 2))
def test_along_a_curve_entropy_falls_with_energy_but_never_below_ln_k(primary, low):
    curve = retta.entropy_at_energy(-low - np.log(10) - np.linspace(0, 30, 50), primary, 10, low)
    assert curve[0] == pytest.approx(np.log(10))
    assert (np.diff(curve) <= 1e-12).all()
    assert curve[-1] == pytest.approx(np.log(primary), abs=1e-9)
    assert np.isnan(retta.entropy_at_energy(5 - low, primary, 10, low))


@given(vectors(5), vectors(5))
def test_lemma_1_entropy_is_the_conjugate_of_energy(z, other):
    """H(p) = min over z′ of gᵀz′ − E(z′) for g = ∇E(z) = −p, and z attains it."""
    g = torch.func.grad(lambda z: energy(z).sum())(z)
    torch.testing.assert_close(g, -z.softmax(1))
    torch.testing.assert_close((g * z).sum(1) - energy(z), entropy(z))
    assert (g * other).sum(1) - energy(other) >= entropy(z) - 1e-9


@given(vectors(5), vectors(5))
def test_lemma_2_energy_is_the_conjugate_of_entropy(z, other):
    """E(z) = min over p of −pᵀz − H(p), and softmax z attains it."""
    torch.testing.assert_close(-(z.softmax(1) * z).sum(1) - entropy(z), energy(z))
    assert -(other.softmax(1) * z).sum(1) - entropy(other) >= energy(z) - 1e-9


@given(vectors(3), vectors(3))
def test_the_balance_points_along_the_shortest_mixture_up_to_its_clip(g_h, g_ssm):
    alphas = torch.linspace(0.5, 1, 501, dtype=torch.float64)[:, None]  # λ₁ ≤ 1 is α ≥ ½
    alpha = 1 / (1 + balance(g_h[0], g_ssm[0]))
    shortest = (alphas * g_h + (1 - alphas) * g_ssm).norm(dim=1).min()
    assert 0.5 <= alpha <= 1
    assert (alpha * g_h + (1 - alpha) * g_ssm).norm() <= shortest + 1e-9


def test_the_balance_at_its_edges():
    g = torch.tensor([1.0, 0.0])
    assert balance(g, g) == balance(g, 0 * g) == 1
    assert balance(g, torch.tensor([-1e8, 1e8])) == pytest.approx(5e-9, rel=1e-6)
