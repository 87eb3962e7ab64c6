import pytest
import theirs
import torch

import retta
from retta.contract import pocket_batches, pocket_network


@pytest.mark.parametrize("norm", ["bn", "gn", "ln"])
@pytest.mark.parametrize("steps", [1, 2])
def test_it_equals_the_built_in_tent(norm, steps):
    first, second = (pocket_network(norm).to(memory_format=torch.channels_last) for _ in range(2))
    ours = retta.Tent(retta.Learner(first, 0.01, steps=steps))
    wrapped = retta.wrap(theirs.setup, steps=steps)(retta.Learner(second, 0.01))
    for batch in pocket_batches(3):
        assert wrapped(batch).equal(ours(batch))
    assert list(wrapped.learner.parameters) == list(ours.learner.parameters)
    torch.testing.assert_close(wrapped.learner.drift(), ours.learner.drift())
    expected = {"steps": 3, "updates": 3, "forward": 24 * steps, "backward": 24 * steps}
    assert wrapped.learner.counts == expected
