"""A search for a good vector that takes no gradient."""

import math
import warnings
from functools import reduce
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from retta.learner.learner import Learner
from retta.system.optional import import_optional

# cma saves itself only as a pickle, and checkpoints hold only tensors. These are all that one
# generation hands to the next, which a test checks against an unbroken run of the package.
_STATE = (
    *("mean", "mean_old", "sigma", "pc", "pc2", "countiter", "countevals", "adapt_sigma.ps"),
    *("sm.C", "sm.B", "sm.D", "sm.last_update", "sm.count_tell"),
)


class Search(Protocol):
    """One generation. What it learns goes into the learner's memory."""

    def ask(self) -> Tensor:
        """Return new candidates, as rows."""

    def tell(self, candidates: Tensor, fitness: Tensor) -> None:
        """Learn from those candidates, and then any others. A lower fitness is better."""


class CMA:
    """CMA-ES from mean 0 and step size 1, by the cma package."""

    def __init__(self, learner: Learner, size: int, population: int) -> None:
        with warnings.catch_warnings(action="ignore"):
            cma = import_optional("cma", "FOA")
        rng = np.random.default_rng(learner.generator("search").initial_seed())
        options = {
            "popsize": population,
            "randn": lambda *shape: rng.standard_normal(shape),
            "seed": math.nan,  # leaves numpy's global generator alone
            "AdaptSigma": cma.sigma_adaptation.CMAAdaptSigmaCSA,  # cma 4.0's default; 4.6 differs
            "verbose": -9,
        }
        self._memory = learner.memory
        self._strategy = strategy = cma.CMAEvolutionStrategy(np.zeros(size), 1, options)
        strategy.timer = cma.utilities.utils.ElapsedWCTime()  # as its first generation would
        strategy.adapt_sigma.initialize(strategy)
        for name in _STATE:
            if (saved := self._memory.get(f"search/{name}")) is not None:
                setattr(*self._place(name), saved.cpu().numpy().copy()[()])

    def ask(self) -> Tensor:
        self._asked = self._strategy.ask()
        return torch.from_numpy(np.array(self._asked))

    def tell(self, candidates: Tensor, fitness: Tensor) -> None:
        others = candidates[len(self._asked) :].double().cpu().numpy()
        self._strategy.tell([*self._asked, *others], fitness.tolist())
        for name in _STATE:
            value = np.array(getattr(*self._place(name)), order="C")
            self._memory[f"search/{name}"] = torch.from_numpy(value)

    def _place(self, name: str) -> tuple[Any, str]:
        *owners, attribute = name.split(".")
        return reduce(getattr, owners, self._strategy), attribute
