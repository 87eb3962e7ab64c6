"""Which candidates to try. Equal scores give equal candidates, so a search resumes by repeating."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from retta.system.optional import import_optional
from retta.tuning.space import Candidate, Space, size_of

ROUND = 4  # candidates in each round; fixed, so that every launcher chooses the same settings
_MOST_PROPOSALS = 20  # if Optuna repeats itself so often, a candidate is drawn at random
_MOST_DRAWS = 10_000  # if these are all repeats too, the ranges have no more candidates

Shares = Mapping[str, float]  # how far through its range each value lies, from 0 to 1


class Search:
    """Tries the whole grid if the budget covers it, and otherwise asks Optuna's TPE in rounds."""

    def __init__(self, space: Space, budget: int) -> None:
        self.space = space
        self.budget = int(min(budget, size_of(space)))
        self.is_grid = size_of(space) <= budget
        self.scores: list[tuple[Candidate, float]] = []
        self._optuna: Any = None if self.is_grid else _optuna_study(space)
        self._trials: list[Any] = []  # Optuna's, of this round
        self._rng = np.random.default_rng(0)

    def ask(self) -> list[Candidate]:
        """Return the candidates of the next round, or none at the end."""
        if self.is_grid:
            return [] if self.scores else _grid(self.space)
        tried = [candidate for candidate, _ in self.scores]
        asked: list[Candidate] = []
        while len(asked) < min(ROUND, self.budget - len(tried)):
            if candidate := self._fresh([*tried, *asked]):
                asked.append(candidate)
            else:
                self.budget = len(tried) + len(asked)
        return asked

    def tell(self, asked: Sequence[Candidate], scores: Sequence[float]) -> None:
        self.scores += zip(asked, scores, strict=True)
        for trial, score in zip(self._trials, scores, strict=False):
            self._optuna.tell(trial, score)
        self._trials = []

    def best(self) -> tuple[Candidate, float]:
        """Return the winner. A tie goes to fewer values at an edge, and then to the earlier."""
        return max(self.scores, key=lambda pair: (pair[1], -len(self.edges(pair[0]))))

    def edges(self, candidate: Candidate) -> dict[str, str]:
        """Return "lower" or "upper" for each value that lies at an edge of its range."""
        ends = {key: values.edge(candidate[key]) for key, values in self.space.items()}
        return {key: end for key, end in ends.items() if end}

    def _fresh(self, tried: Sequence[Candidate]) -> Candidate | None:
        """Find a candidate that is not among these, since a repeat would waste the budget."""
        failed = import_optional("optuna", "This search").trial.TrialState.FAIL
        for _ in range(_MOST_PROPOSALS):
            trial, candidate = self._proposal()
            if candidate not in tried:
                self._trials.append(trial)
                return candidate
            self._optuna.tell(trial, state=failed)
        for _ in range(_MOST_DRAWS):
            shares = {key: self._rng.random() for key in self.space}
            if self._at(shares) not in tried:
                self._optuna.enqueue_trial(shares)
                return self._fresh(tried)
        return None

    def _proposal(self) -> tuple[Any, Candidate]:
        trial = self._optuna.ask()
        return trial, self._at({key: trial.suggest_float(key, 0, 1) for key in self.space})

    def _at(self, shares: Shares) -> Candidate:
        return {key: values.at(shares[key]) for key, values in self.space.items()}


def _optuna_study(space: Space) -> Any:
    """Make a study that starts with a Latin hypercube, as random points may miss half a range."""
    optuna = import_optional("optuna", "This search")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with warnings.catch_warnings():  # before Optuna 5 these two are "experimental", and off
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        # The constant liar keeps a round's candidates apart.
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=ROUND, seed=0, constant_liar=True, multivariate=True
        )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    rng = np.random.default_rng(0)
    for places in zip(*(rng.permutation(ROUND) for _ in space), strict=True):
        shares = ((int(place) + 0.5) / ROUND for place in places)
        study.enqueue_trial(dict(zip(space, shares, strict=True)))
    return study


def _grid(space: Space) -> list[Candidate]:
    points = itertools.product(*(each.values for each in space.values()))
    return [dict(zip(space, point, strict=True)) for point in points]
