"""Which candidates to try. Equal scores give equal candidates, so a search resumes by repeating."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from retta.config.overrides import Choices
from retta.system.optional import import_optional
from retta.tuning.space import Space, Values, size_of

ROUND = 4  # candidates that run side by side; the same on any launcher, so that the result is
_MOST_REPEATS = 20  # of a candidate that was tried, after which one is drawn at random


class Search:
    """The whole grid if the budget covers it, and otherwise Optuna's TPE, a round at a time."""

    def __init__(self, space: Space, budget: int) -> None:
        self.space, self.budget = space, int(min(budget, size_of(space)))
        self.scores: list[tuple[Choices, float]] = []
        self._trials: list[Any] = []
        self._study: Any = None if size_of(space) <= budget else _study(space)
        self._rng = np.random.default_rng(0)

    @property
    def is_grid(self) -> bool:
        return self._study is None

    def ask(self) -> list[Choices]:
        """The next round, which is empty at the end."""
        if self._study is None:
            return [] if self.scores else _grid(self.space)
        asked: list[Choices] = []
        while len(asked) < min(ROUND, self.budget - len(self.scores)):
            asked.append(self._fresh(self._study, asked))
        return asked

    def tell(self, asked: Sequence[Choices], scores: Sequence[float]) -> None:
        self.scores += zip(asked, scores, strict=True)
        for trial, score in zip(self._trials, scores, strict=False):
            self._study.tell(trial, score)
        self._trials = []

    def best(self) -> tuple[Choices, float]:
        """A tie goes to the candidate with fewer values at an edge, and then to the earlier."""
        return max(self.scores, key=lambda pair: (pair[1], -len(self.edges(pair[0]))))

    def edges(self, candidate: Choices) -> dict[str, str]:
        ends = {key: own.edge(candidate[key]) for key, own in self.space.items()}
        return {key: end for key, end in ends.items() if end}

    def _fresh(self, study: Any, asked: Sequence[Choices]) -> Choices:
        """A repeat would cost this method a part of its budget."""
        tried = [*(candidate for candidate, _ in self.scores), *asked]
        for repeats in itertools.count():
            if repeats >= _MOST_REPEATS:
                study.enqueue_trial({key: self._rng.random() for key in self.space})
            trial = study.ask()
            shares = {key: trial.suggest_float(key, 0, 1) for key in self.space}
            candidate = _at(self.space, shares)
            if candidate not in tried or repeats > 10 * _MOST_REPEATS:
                break
            study.tell(trial, state=import_optional("optuna", "This search").trial.TrialState.FAIL)
        self._trials.append(trial)
        return candidate


def _study(space: Space) -> Any:
    """Its first round is a Latin hypercube, since four random points often miss half a range."""
    optuna, rng = import_optional("optuna", "This search"), np.random.default_rng(0)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with warnings.catch_warnings():  # before Optuna 5 these two are "experimental", and off
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        # The constant liar keeps a round's candidates apart.
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=ROUND, seed=0, constant_liar=True, multivariate=True
        )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for places in zip(*(rng.permutation(ROUND) for _ in space), strict=True):
        shares = ((int(place) + 0.5) / ROUND for place in places)
        study.enqueue_trial(dict(zip(space, shares, strict=True)))
    return study


def _at(space: Space, shares: Mapping[str, float]) -> Choices:
    return {key: own.at(shares[key]) for key, own in space.items()}


def _grid(space: Space) -> list[Choices]:
    lists = (
        own.spellings
        if isinstance(own, Values)
        else map(str, range(int(own.low), int(own.high) + 1))
        for own in space.values()
    )
    return [dict(zip(space, values, strict=True)) for values in itertools.product(*lists)]
