"""Kills, races, a full disk and failing cells."""

import os
import random
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch

import retta
from retta.runs import method_inputs
from retta.runs.loop import Loop
from tests.runs.running import start, wait_for
from tests.support import outcomes_in, record_in, records_in, require_command

KILLS = 50
SWEEP = "method=tent corruption=noise batch_size=2 samples=6"


def last_write(folder):
    """Of the files that only a job that is streaming writes."""
    while True:
        try:
            return max((p.stat().st_mtime_ns for p in Path(folder).rglob("trace.csv")), default=0)
        except FileNotFoundError:
            continue


@pytest.mark.parametrize(
    "line",
    [
        "method=retta scenario=lifelong corruption=noise batch_size=8 samples=160",
        "method=sar model=pocket_gn scenario=label_shift corruption=blur batch_size=8 samples=320",
    ],
    ids=["lifelong", "label_shift"],
)
@pytest.mark.slow
def test_kills_at_random_moments(cli, line):
    """A checkpoint after every step puts many of the kills inside a write."""
    cli(f"{line} lr=0.01 output=whole")
    step = sum(r["seconds"] for r in records_in("whole")) / 140
    chance, kills, rounds = random.Random(0), 0, 0
    while kills < KILLS // 2:
        output = f"killed{rounds}"
        before, process = (
            last_write(output),
            start(f"{line} lr=0.01 output={output} checkpoint_seconds=0"),
        )
        wait_for(lambda: last_write(output) > before, process)  # noqa: B023
        time.sleep(chance.uniform(0, 8 * step))
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        kills += process.exitcode != 0
        rounds += len(records_in(output)) == len(records_in("whole"))
    for output in Path().glob("killed*"):
        cli(f"{line} lr=0.01 output={output}")
        assert outcomes_in(output) == outcomes_in("whole")
        assert not list(output.glob("*/*/**/.*.tmp"))


def test_status_follows_a_sweep_through_a_kill(cli, monkeypatch):
    line, step = "method=tent corruption=noise batch_size=2 samples=6 output=out", retta.Tent.step

    def pausing(self, inputs):
        if records_in("out") and self.learner.counts["steps"] == 2:
            os.kill(os.getpid(), signal.SIGSTOP)
        return step(self, inputs)

    with monkeypatch.context() as patch:
        patch.setattr(retta.Tent, "step", pausing)
        process = start(f"{line} checkpoint_seconds=0")
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    try:
        assert "1 done, 1 running, 0 failed, 1 waiting" in cli("status out").out
    finally:
        process.kill()
        process.join()
    killed = r"failed   tent shot_noise-5-seed0  Its process on .* \(saved at step 2/3\)"
    assert re.search(killed, cli("status out").out)
    assert cli(line).err.count("scored") == 2
    assert "3 done, 0 running, 0 failed, 0 waiting" in cli("status out").out


@pytest.mark.slow
def test_two_sweeps_racing_on_one_folder_run_each_cell_once(cli, monkeypatch):
    line = "-m method=eata,deyo method.fisher_samples=64 corruption=blur batch_size=8 samples=32"
    cli(f"{line} output=alone")

    def logged(name, function):
        def call(*args):
            with Path("calls").open("a") as file:
                print(name, file=file)
            return function(*args)

        return call

    monkeypatch.setattr(Loop, "run", logged("cell", Loop.run))
    fisher = logged("fisher", method_inputs.write_atomically)  # whoever computes it writes it
    monkeypatch.setattr(method_inputs, "write_atomically", fisher)
    racers = [start(f"{line} output=race") for _ in range(2)]
    for racer in racers:
        racer.join(300)
    assert [racer.exitcode for racer in racers] == [0, 0]
    assert outcomes_in("race") == outcomes_in("alone")
    assert sorted(Path("calls").read_text().split()) == ["cell"] * 8 + ["fisher"]


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ("mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk)
    require_command(*mount, reason="needs the right to mount a small file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("checkpoint_seconds", [0, 999])
def test_a_full_disk_loses_no_finished_result(cli, small_disk, monkeypatch, checkpoint_seconds):
    cli(f"{SWEEP} output=roomy")
    step, filler = retta.Tent.step, small_disk / "filler"

    def fill_during_the_second_cell(self, inputs):
        if len(records_in(small_disk)) == 1 and self.learner.counts["steps"] == 1:
            with pytest.raises(OSError, match="No space"):
                filler.write_bytes(bytes(2**23))
        return step(self, inputs)

    line = f"{SWEEP} output={small_disk} checkpoint_seconds={checkpoint_seconds}"
    with monkeypatch.context() as patch:
        patch.setattr(retta.Tent, "step", fill_during_the_second_cell)
        outcome = cli(line, status=1)
    assert "No space left" in outcome.err
    assert f"{records_in(small_disk)[0]['accuracy']:.1f}" in outcome.out
    assert checkpoint_seconds == 0 or "but could not be saved" in outcome.err
    filler.unlink()
    cli(line)
    assert outcomes_in(small_disk) == outcomes_in("roomy")


def test_a_full_disk_is_noticed_before_the_work(cli, small_disk):
    (small_disk / "filler").write_bytes(bytes(2**22 - 2**16))
    assert "is full" in cli(f"{SWEEP} output={small_disk}", status=2).err


def test_a_torn_record_is_run_again_and_the_others_are_not(cli):
    cli(f"{SWEEP} output=out")
    before, path = outcomes_in("out"), next(Path("out").rglob("result.json"))
    path.write_text(path.read_text()[:200])
    assert cli(f"{SWEEP} output=out").err.count("scored") == 1
    assert outcomes_in("out") == before


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (ZeroDivisionError("oops"), "ZeroDivisionError: oops"),
        (SystemExit(3), "SystemExit"),
        (torch.OutOfMemoryError("CUDA out of memory"), "never shrunk"),
    ],
)
def test_a_failing_job_spares_the_others(cli, monkeypatch, error, words):
    def fail(self, inputs):
        raise error

    monkeypatch.setattr(retta.Tent, "step", fail)
    outcome = cli("-m method=tent,source corruption=fog samples=8 output=out", status=1)
    assert record_in("out")["method"] == "source"
    assert "failed: tent fog-5-seed0" in outcome.err
    assert words in outcome.err
    assert words in cli("status out").out
