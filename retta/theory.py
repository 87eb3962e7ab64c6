"""ReTTA's Theorem 1: how entropy and energy constrain each other."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import entr

from retta.errors import require


def entropy_at_energy(
    energy: ArrayLike, primary: int, classes: int, secondary_logit: float = 0.0
) -> NDArray[np.float64]:
    """The entropy of logits with this energy, if `primary` of them share one value z* and the
    others equal `secondary_logit`, Z. It is NaN at energies that no z* gives.

    With q = (K − k)·exp(Z + E), the probability of the secondary classes together,
    H = −(1 − q)·ln((1 − q)/k) − q·(Z + E).

    >>> entropy_at_energy(-50.0, primary=2, classes=1000).round(4)  # ln 2, however low the energy
    np.float64(0.6931)
    """
    require(1 <= primary <= classes, f"primary must be from 1 to {classes}, not {primary}.")
    log_each = secondary_logit + np.asarray(energy, np.float64)
    rest = (classes - primary) * np.exp(np.minimum(log_each, 1))
    entropy = primary * entr((1 - rest) / primary) - rest * log_each
    return np.where(rest <= 1, entropy, np.nan)[()]
