"""deterministic=true, as far as a CPU can show it."""

import os
from pathlib import Path

import pytest
import torch
from torch.backends import cudnn

import retta
from retta.errors import InputError
from retta.runs.repeatable import repeatable_kernels
from tests.runs.running import METHODS, experiment_for, quickly, run, stopped
from tests.support import record_in, records_in, slow_but

LINE = "method=tent corruption=fog samples=2 output=out"


def switches():
    workspace = os.environ.get("CUBLAS_WORKSPACE_CONFIG")
    return torch.are_deterministic_algorithms_enabled(), cudnn.benchmark, workspace


def test_it_holds_in_each_step_and_leaves_the_caller_and_the_cell_as_they_were(cli, monkeypatch):
    seen, step = [], retta.Tent.step
    monkeypatch.setattr(retta.Tent, "step", lambda *args: seen.append(switches()) or step(*args))
    monkeypatch.setattr(cudnn, "benchmark", True)
    monkeypatch.delenv("CUBLAS_WORKSPACE_CONFIG", raising=False)
    cli(LINE, "deterministic=true", "ledger=cells.csv")
    assert seen == [(True, False, ":4096:8")]
    assert switches() == (False, True, None)
    assert record_in("out")["deterministic"]
    assert "deterministic" in Path("cells.csv").read_text()
    assert "scored" not in cli(LINE).err


@pytest.mark.parametrize("at_first", [False, True])
def test_a_record_claims_it_only_for_all_the_steps_that_led_to_it(tmp_path, at_first):
    job = experiment_for(
        "method=tent scenario=continual corruption=[fog,snow] batch_size=2 samples=4"
    )
    stopped(job, tmp_path, at=1, deterministic=at_first)
    run(job, tmp_path, deterministic=True)
    assert [record["deterministic"] for record in records_in(tmp_path)] == [at_first] * 2


def test_an_operation_without_a_repeatable_kernel_is_named(cli, monkeypatch):
    def put(self, inputs):
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))

    monkeypatch.setattr(retta.Tent, "step", put)
    said = cli(LINE, "deterministic=true", status=1).err
    assert "needs put_, for which torch has no repeatable kernel" in said
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("method", slow_but([*METHODS, "retta fuse=true"], "retta"))
def test_every_method_runs_under_it_to_the_same_result(tmp_path, method):
    """It also fills fresh memory with NaN, which shows any that is read before it is written."""
    job = experiment_for(f"model=pocket_bn {quickly(method)} batch_size=8 samples=16")
    for deterministic in (True, False):
        run(job, tmp_path / str(deterministic), deterministic=deterministic)
    ours, usual = (record_in(tmp_path / name) for name in ("True", "False"))
    assert (ours["hashes"], ours["counts"]) == (usual["hashes"], usual["counts"])


def test_a_workspace_that_was_set_too_late_is_explained():
    complaint = "it uses CuBLAS. You must set CUBLAS_WORKSPACE_CONFIG=:4096:8 before running"
    with pytest.raises(InputError, match="Start Python with"), repeatable_kernels(True):
        raise RuntimeError(complaint)
