"""The runner's comparison of gradients with the supervised one."""

import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import retta
from retta.runs.observers.cosines import gradient_cosines
from tests.runs.running import experiment_for, run, stopped
from tests.support import record_in


@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.BatchNorm1d])
def test_they_agree_with_forward_mode_on_a_norm_written_out(norm):
    model = nn.Sequential(nn.Linear(5, 6), nn.Tanh(), norm(6), nn.Tanh(), nn.Linear(6, 3)).double()
    x, labels = torch.randn(8, 5).double(), torch.tensor([0, 1, 2, -1, 0, -2, 1, 2])
    found = gradient_cosines(learner := retta.Learner(model), x, labels)
    assert not learner.counts

    def z(t):
        h = model[:2](x + t * v)
        axis = int(norm is nn.LayerNorm)
        h = (h - h.mean(axis, True)) / (h.var(axis, False, True) + 1e-5).sqrt()
        return model[3:](h * model[2].weight + model[2].bias)

    v = torch.randn(x.shape, generator=retta.Learner(model).generator("cosines"), dtype=x.dtype)
    zero, one = torch.tensor(0.0).double(), torch.tensor(1.0).double()

    def slope(t):
        return torch.func.jvp(lambda t: z(t).logsumexp(1), (t,), (one,))[1]

    first, second = torch.func.jvp(slope, (zero,), (one,))
    losses = (
        F.cross_entropy(z(zero)[labels >= 0], labels[labels >= 0]),
        torch.distributions.Categorical(logits=z(zero)).entropy().sum(),
        (second + first**2 / 2).sum(),
    )
    g = [torch.cat(torch.autograd.grad(loss, [*model[2].parameters()])) for loss in losses]
    expected = [F.cosine_similarity(own, g[0], 0) for own in g[1:]] + [g[2].norm() / g[1].norm()]
    assert list(found.values())[:3] == pytest.approx(list(map(float, expected)), 1e-8)


def test_they_change_no_prediction_and_no_count(tmp_path):
    line = "method=retta samples=32 batch_size=8"
    run(experiment_for(line), tmp_path / "plain")
    stopped(job := experiment_for(f"{line} cosines=2"), tmp_path / "seen", at=2)
    assert run(job, tmp_path / "seen") == 2
    plain, seen = record_in(tmp_path / "plain"), record_in(tmp_path / "seen")
    assert (plain["hashes"], plain["counts"]) == (seen["hashes"], seen["counts"])
    before, trace = (pd.read_csv(own["folder"] / "trace.csv") for own in (plain, seen))
    pd.testing.assert_frame_equal(before, trace[before.columns])
    assert trace["ssm_cosine"].notna().tolist() == [True, False, True, False]
    assert seen["metrics"]["ssm_cosine"] == pytest.approx(trace["ssm_cosine"].mean(), 1e-4)
