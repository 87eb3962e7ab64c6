"""Losses that fit the density log p(x) = logsumexp f(x) + const to the inputs.

Notation: s = ∇ₓ log p is the score and φ(t) = logsumexp f(x + t·v), so φ′ = v·s and
φ″ = vᵀ(∇ₓ² log p)v. With batch statistics all inputs move together, and s is the gradient of
the batch's sum.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

import retta.score.rules  # noqa: F401  (files the rules)
from retta.learner.losses import energy, logits_of
from retta.learner.outputs import Logits
from retta.score.directions import Directions, gaussian, rademacher
from retta.score.fusion import Fuse, choose_runner, running
from retta.score.jet import Jet, UnsupportedOperation

Network = Callable[[Tensor], Any]

EXACT_TRACE_LIMIT = 256  # the most values in a batch for which `sm` visits each
TRACE_PROBES = 4
LANGEVIN_STEPS = 20


class Term(NamedTuple):
    """One part of a loss summed over the inputs. Parts come singly to keep one graph in memory."""

    loss: Tensor
    logits: Tensor  # f(x) from the same graph, for losses that want to share the pass
    backward_passes: int = 1  # of each input: for the loss's gradient, and for any scores in it


Estimator = Callable[[Network, Tensor, Tensor, torch.Generator], Iterator[Term]]


def score_matching(
    model: Network, x: Tensor, v: Tensor, fuse: Fuse = "auto", *, output: str | int | None = None
) -> Tensor:
    """Return the sliced score matching loss φ″ + ½φ′² of each input (Eq. 14).

    The result is differentiable, once and exactly, in the model's parameters. The model runs in
    the mode it is in. `fuse=True` compiles the rules into a few kernels each, and "auto" does
    so on CUDA. The logits are found as `retta.Learner` finds them, and `output` is as there.

    >>> model = torch.nn.Sequential(torch.nn.LayerNorm(4), torch.nn.Linear(4, 3))
    >>> x = torch.randn(2, 4)
    >>> score_matching(model, x, torch.randn_like(x)).shape
    torch.Size([2])
    """
    if v.shape != x.shape:
        raise ValueError(f"v must have the shape of x, {tuple(x.shape)}, not {tuple(v.shape)}.")
    network = Logits(model, output)
    with running(choose_runner(fuse, x.device)):
        _, first, second = _derivatives(network, x, v)
    for assumption in network.assumptions:
        warnings.warn(assumption, stacklevel=2)
    return second + 0.5 * first**2


def ssm(network: Network, x: Tensor, v: Tensor, generator: torch.Generator) -> Iterator[Term]:
    """Yield φ″ + ½φ′² (Eq. 14)."""
    logits, first, second = _derivatives(network, x, v)
    yield Term((second + 0.5 * first**2).sum(), logits)


def eq15(network: Network, x: Tensor, v: Tensor, generator: torch.Generator) -> Iterator[Term]:
    """Yield −φ″ + ½Σ(v_d·s_d)² (Eq. 15 as printed, with the opposite sign to Eq. 14)."""
    yield _curvature_and_score(network, x, v, curvature=-1, weights=v**2)


def ssm_vr(network: Network, x: Tensor, v: Tensor, generator: torch.Generator) -> Iterator[Term]:
    """Yield φ″ + ½‖s‖², sliced score matching with reduced variance."""
    yield _curvature_and_score(network, x, v, curvature=1, weights=1)


def sm(network: Network, x: Tensor, v: Tensor, generator: torch.Generator) -> Iterator[Term]:
    """Yield tr ∇ₓ² log p + ½‖s‖². Past `EXACT_TRACE_LIMIT`, random signs estimate the trace."""
    if trace_is_exact(x):
        axes = torch.eye(x.numel(), dtype=x.dtype, device=x.device).view(-1, *x.shape)
        weight, probes = 1.0, iter(axes)
    else:
        weight, probes = 1 / TRACE_PROBES, (rademacher(x, generator) for _ in range(TRACE_PROBES))
    yield _curvature_and_score(network, x, next(probes), curvature=weight, weights=1)
    for probe in probes:
        logits, _, second = _derivatives(network, x, probe)
        yield Term(weight * second.sum(), logits)


def cd(network: Network, x: Tensor, v: Tensor, generator: torch.Generator) -> Iterator[Term]:
    """Yield E(x) − E(x̃), contrastive divergence with a chain started at x (Eqs. 8-9)."""
    samples = langevin(network, x, generator)
    logits = logits_of(network(x))
    loss = energy(logits).sum() - energy(logits_of(network(samples))).sum()
    yield Term(loss, logits, backward_passes=LANGEVIN_STEPS + 2)


ESTIMATORS: dict[str, Estimator] = {"ssm": ssm, "eq15": eq15, "ssm_vr": ssm_vr, "sm": sm, "cd": cd}
DRAWS_PER_PASS = ("sm", "cd")  # so their results depend on how the inputs are split into passes


def trace_is_exact(x: Tensor) -> bool:
    return x.numel() <= EXACT_TRACE_LIMIT


def score(network: Network, x: Tensor) -> Tensor:
    """Return s = −∇ₓE, as a constant."""
    x = x.detach().requires_grad_()
    return -torch.autograd.grad(energy(logits_of(network(x))).sum(), x)[0]


def langevin(
    network: Network,
    x: Tensor,
    generator: torch.Generator,
    steps: int = LANGEVIN_STEPS,
    step_size: float = 0.1,
    noise: float = 0.01,
    draw: Directions = gaussian,
) -> Tensor:
    """Walk from x toward the model's density. The defaults are TEA's."""
    for _ in range(steps):
        x = x + step_size * score(network, x) + noise * draw(x, generator)
    return x


def _derivatives(
    network: Network, x: Tensor, v: Tensor, bend: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the logits, φ′ and φ″ along the curve x + t·v + t²·bend."""
    logits = logits_of(network(Jet((x, v.to(x), bend))))
    if not isinstance(logits, Jet):
        raise UnsupportedOperation("the model", "its output is detached from its input")
    _, first, half_second = logits.logsumexp(1).streams  # type: ignore[attr-defined]
    return logits.streams[0], first, 2 * half_second


def _curvature_and_score(
    network: Network, x: Tensor, v: Tensor, curvature: float, weights: Tensor | float
) -> Term:
    """Return Σ (curvature·φ″ + ½Σ_d w_d·s_d²) from a single jet.

    The score term has the same gradient as u·s with u = w⊙s held constant, and bending the curve
    by u adds just that to φ″. It counts the term's value twice, so half comes off again.
    """
    s = score(network, x)
    u = weights * s
    logits, _, second = _derivatives(network, x, v, bend=u / (2 * curvature))
    return Term(curvature * second.sum() - 0.5 * (u * s).sum(), logits, backward_passes=2)
