"""The search that is rebuilt at every step, against one unbroken run of the cma package."""

import cma
import numpy as np
import pytest
import safetensors.torch
import torch

import retta
from retta.methods.parts.search import CMA


@pytest.mark.parametrize("size", [12, 310])  # cma changes its defaults at 300
def test_every_generation_is_the_packages(size):
    learner, random_state = retta.Learner(torch.nn.LayerNorm(2)), np.random.get_state()[1].copy()
    options = {"popsize": 7, "seed": np.nan, "verbose": -9}
    options |= {"AdaptSigma": cma.sigma_adaptation.CMAAdaptSigmaCSA}
    options |= {"randn": lambda *shape: rng.standard_normal(shape)}
    whole, best = cma.CMAEvolutionStrategy(np.zeros(size), 1, options), np.zeros(size)
    for _ in range(30):
        with learner.stepping():
            rng = np.random.default_rng(learner.generator("search").initial_seed())
            search, expected = CMA(learner, size, 7), whole.ask()
            np.testing.assert_allclose(search.ask(), expected, atol=1e-7)
            candidates = np.array([*expected, best])
            fitness = np.square((candidates - 1) * np.arange(size)).sum(1)
            whole.tell([*expected, best], fitness.tolist())
            search.tell(torch.from_numpy(candidates), torch.from_numpy(fitness))
            best = candidates[fitness.argmin()]
        learner.load_state_dict(
            safetensors.torch.load(safetensors.torch.save(learner.state_dict()))
        )
    assert whole.sm.count_eigen > 1
    assert (np.random.get_state()[1] == random_state).all()
