"""The quantities that test-time losses are made of, from logits z. Most are per input."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def logits_of(output: Any) -> Tensor:
    """Take the logits out of their Hugging Face wrapper, in at least single precision."""
    logits = output if isinstance(output, Tensor) else output.logits
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


def entropy(logits: Tensor) -> Tensor:
    """Return H = −Σ p ln p."""
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


def come(logits: Tensor) -> Tensor:
    """Return COME's entropy: of the K classes and one more, of logit ln K, that means "unknown".

    No gradient passes along z itself, so the logits cannot gain certainty just by growing.
    """
    length = logits.norm(dim=1, keepdim=True).detach()
    opinion = F.pad(F.normalize(logits) * length, (0, 1), value=max_entropy(logits)).softmax(1)
    return torch.special.entr(opinion + 1e-7).sum(1)


ENTROPIES = {"shannon": entropy, "come": come}


def marginal_entropy(logits: Tensor) -> Tensor:
    """Return the entropy of the mean of the rows' probabilities."""
    log_mean = logits.log_softmax(1).logsumexp(0) - math.log(len(logits))
    return -(log_mean.exp() * log_mean).sum()


def max_entropy(logits: Tensor) -> float:
    """Return ln K. Entropy thresholds are given as fractions of it."""
    return math.log(logits.shape[1])


def energy(logits: Tensor) -> Tensor:
    """Return E = −ln Σ exp z."""
    return -logits.logsumexp(1)


def tcc(logits: Tensor) -> Tensor:
    """Return the targeted class convergence, −ln p[argmax p] (ReTTA, Eq. 16)."""
    return F.cross_entropy(logits, logits.argmax(1), reduction="none")


def divergence(first: Tensor, second: Tensor) -> Tensor:
    """Return KL(p‖q), from the logits of each."""
    return (first.softmax(1) * (first.log_softmax(1) - second.log_softmax(1))).sum(1)


def symmetric_cross_entropy(first: Tensor, second: Tensor) -> Tensor:
    """Return −½Σ p ln q − ½Σ q ln p, from the logits of each."""
    both = first.softmax(1) * second.log_softmax(1) + second.softmax(1) * first.log_softmax(1)
    return -0.5 * both.sum(1)


def length_ratio(g_entropy: Tensor, g_ssm: Tensor) -> Tensor:
    """Return the λ₁ that makes λ₁·g_SSM as long as g_H."""
    length = g_ssm.double().norm()
    return torch.where(length > 0, g_entropy.double().norm() / length, 0.0)


def balance(g_entropy: Tensor, g_ssm: Tensor) -> Tensor:
    """Return λ₁ = clip((1 − α)/α, 0, 1), where α·g_H + (1 − α)·g_SSM is shortest (Eq. 18).

    α and 1 − α share their denominator, so it is left out. Taking 1 − α by subtraction would lose
    λ₁ altogether, as ‖g_SSM‖ can be 10⁸ times ‖g_H‖.
    """
    g_entropy, g_ssm = g_entropy.double(), g_ssm.double()
    gap = g_ssm - g_entropy
    alpha, complement = gap @ g_ssm, -gap @ g_entropy
    return torch.where(alpha > 0, (complement / alpha).clamp(0, 1), 1.0)
