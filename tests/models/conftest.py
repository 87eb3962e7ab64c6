import pytest
import torch

import retta
from retta.score import reference


@pytest.fixture
def assert_exact():
    """Compares the score-matching gradient of a learner with nested autograd's."""

    def check(learner, x, tolerance=1e-8):
        v = torch.randn_like(x)
        exact = learner.gradient(reference.score_matching(learner.model, x, v), len(x))
        found = learner.gradient(retta.score_matching(learner.predict, x, v).mean(), len(x))
        assert (found - exact).norm() <= tolerance * exact.norm() > 0

    return check
