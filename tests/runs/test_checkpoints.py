"""How a checkpoint is written, and how often."""

import time
from unittest.mock import Mock

import pytest
import safetensors.torch
import torch

import retta
from retta.runs import checkpoints, loop
from retta.runs.budget import SaveBudget
from tests.runs.test_resume import experiment_for, run, stopped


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


@pytest.mark.parametrize("bytes_a_second", [100e6, 2e9])
def test_a_state_that_grows_to_6_gb_never_takes_more_than_its_share(bytes_a_second):
    budget, now, costs = SaveBudget(0), 0, []
    while now < 20_000:
        now += 120
        if now >= budget.affords_at(size := min(now * 20e6, 6e9)):
            costs.append(size / bytes_a_second)
            budget.spend(costs[-1], size)
            now += costs[-1]
        assert sum(costs) <= 0.05 * now
    assert sum(costs) > 0.02 * now


@pytest.fixture
def saves(monkeypatch):
    """The step of each, by a clock on which a step takes a second and a save half of one."""
    steps, saves, step, save = [], [], retta.Source.step, checkpoints.save
    monkeypatch.setattr(retta.Source, "step", lambda *args: steps.append(1) or step(*args))
    monkeypatch.setattr(checkpoints, "save", lambda *args: saves.append(len(steps)) or save(*args))
    clock = Mock(wraps=time, monotonic=lambda: len(steps) + len(saves) / 2)
    monkeypatch.setattr(loop, "time", clock)
    return saves


LINE = "method=source corruption=noise batch_size=1 samples=16"


@pytest.mark.parametrize("scenario", ["mild", "continual"])
def test_saves_are_spaced_by_their_cost_across_legs_and_episodes(tmp_path, saves, scenario):
    run(experiment_for(f"{LINE} scenario={scenario}"), tmp_path, checkpoint_seconds=1)
    assert saves == [1, 19, 29, 38, 48]  # 9.5 steps pay for a save


def test_zero_seconds_saves_every_step_and_a_signal_always_saves(tmp_path, saves):
    job = experiment_for(f"{LINE} samples=4")
    stopped(job, tmp_path / "stopped", at=3, checkpoint_seconds=1)
    run(job, tmp_path / "whole", checkpoint_seconds=0)
    assert saves == [1, 3, *range(4, 16)]
