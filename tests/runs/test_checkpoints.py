"""How a checkpoint is written, and which command may go on from it."""

import time

import pytest
import safetensors.torch
import torch

from retta.runs import checkpoints
from tests.runs.running import experiment_for, run, stopped


def test_safetensors_reads_whatever_a_learner_may_hold(tmp_path):
    x = torch.randn(2, 3, 4, 5)
    state = {
        "a flag": torch.tensor(True),
        "empty": torch.empty(0, 3),
        "half": x.bfloat16()[0, 0, 0],
        "layout": x.to(memory_format=torch.channels_last),
        "one strided": x[:1, 0, 0, 1],
        "same": x,
        "shared": x[1],
        "wide é": x.double().expand(2, *x.shape),
    }
    checkpoints.save(tmp_path, {"identity": "mine"}, {"step": 3}, state)
    ((facts, mapped),) = checkpoints.intact(tmp_path)
    assert facts == {"step": 3}
    for found in mapped, safetensors.torch.load((tmp_path / "checkpoint.safetensors").read_bytes()):
        torch.testing.assert_close(found, state, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("first", "then", "steps_left"),
    [({}, {"rerun": True}, 3), ({"rerun": True}, {}, 1), ({}, {"cosines": 2}, 3)],
)
def test_a_rerun_or_a_new_measure_starts_over(tmp_path, first, then, steps_left):
    job = experiment_for("method=tent samples=6 batch_size=2")
    stopped(job, tmp_path, at=2, **first)
    assert run(job, tmp_path, made_at=time.time(), **then) == steps_left


def test_a_rerun_that_is_requeued_goes_on(tmp_path):
    job = experiment_for("method=tent samples=6 batch_size=2")
    run(job, tmp_path)
    rerun = {"rerun": True, "made_at": time.time() + 60}  # by a clock that is ahead of this one
    stopped(job, tmp_path, at=2, **rerun)
    assert [run(job, tmp_path, **rerun), run(job, tmp_path, **rerun)] == [1, 0]
