"""Jobs side by side on this machine."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from retta.config.tuned_file import read_entries
from retta.launch import local
from retta.launch.launcher import Launcher
from retta.system import hardware
from tests.launch.conftest import logs
from tests.support import outcomes_in, record_in, records_in


def pretend_gpus(monkeypatch, names):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(names))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(names))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This machine has a GPU")
def test_split_jobs_each_have_a_gpu_and_a_timeout_is_requeued(cli, troubled, monkeypatch):
    monkeypatch.setenv("TROUBLE", "SIGUSR2")
    pretend_gpus(monkeypatch, ["91", "92"])
    split = cli(f"{troubled} launcher=local launcher.split=true device=auto output=out")
    assert "2 job(s), with logs" in split.err
    assert "resumes after step 3" in logs()
    assert {path.read_text() for path in Path().glob("*.gpu")} == {"91", "92"}
    assert {path.name for path in Path().iterdir() if path.is_dir()} == {"mine", "out"}
    assert split.out == cli(f"{troubled} output=serial").out
    assert outcomes_in("out") == outcomes_in("serial")


@pytest.mark.slow
def test_a_killed_job_spares_the_next_and_the_same_command_retries_it(cli, troubled, monkeypatch):
    monkeypatch.setenv("TROUBLE", "SIGKILL")
    line = f"{troubled} seed=0,1 output=out"
    err = cli(f"{line} launcher=local launcher.jobs=1", status=1).err
    assert "2 of 4 failed" in err and "was killed" in err
    assert [record["seed"] for record in records_in("out")] == [1, 1]
    assert "2 done, 0 running, 2 failed" in cli("status out").out
    assert cli(line).err.count("scored") == 2


@pytest.mark.slow
def test_local_jobs_stop_and_save_when_the_launcher_is_ended(cli, troubled, monkeypatch):
    monkeypatch.setenv("TROUBLE", "linger")
    line = f"{troubled} output=out"
    with subprocess.Popen(
        [sys.executable, "-m", "retta", *line.split(), "launcher=local"]
    ) as parent:
        while not Path("happened").exists():
            assert parent.poll() is None
            time.sleep(0.02)
        parent.terminate()
    deadline = time.monotonic() + 120
    while "0 running" not in cli("status out").out:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert "resumes after step 3" in cli(line).err


@pytest.mark.parametrize(
    ("gpus", "options", "slots", "threads", "workers"),
    [
        ("ab", {}, "ab", 8, 7),
        ("ab", {"jobs_per_gpu": 2}, "abab", 4, 3),
        ("ab", {"jobs": 4}, "abab", 4, 3),
        ("ab", {"jobs_per_gpu": 2, "jobs": 3}, "aba", 5, 4),
        ("a", {"jobs_per_gpu": 2, "jobs": 3}, "aa", 8, 7),
        ("a", {"jobs_per_gpu": 20}, "a" * 20, 1, 0),
        ("", {"jobs_per_gpu": 2}, ["", ""], 8, 7),
    ],
)
def test_jobs_at_once_share_the_gpus_and_16_cores(
    gpus, options, slots, threads, workers, monkeypatch
):
    pretend_gpus(monkeypatch, gpus)
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(hardware, "usable_cores", lambda: 16)
    environments = local.slots(Launcher("local", **options), {"auto"}, jobs=30)
    assert [each["CUDA_VISIBLE_DEVICES"] for each in environments] == list(slots)
    assert {each["OMP_NUM_THREADS"] for each in environments} == {str(threads)}
    for name, value in environments[0].items():
        monkeypatch.setenv(name, value)
    assert hardware.choose_workers(None, torch.device("cuda"), 1) == workers
    assert hardware.choose_workers(5, torch.device("cuda"), 1) == 5


def test_a_numbered_device_is_the_same_gpu_in_every_job(monkeypatch):
    pretend_gpus(monkeypatch, ["91", "92", "93"])
    environments = local.slots(Launcher("local", jobs=2), {"cuda:1"}, jobs=2)
    assert [each["CUDA_VISIBLE_DEVICES"] for each in environments] == ["91,92,93"] * 2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The best")
def test_a_wrapped_factorys_arguments_are_searched_alike_on_another_launcher(cli, wrapped):
    line = f"tune {wrapped} lr=0.01 method.sign=-100,1 corruption=spatter samples=48 batch_size=8"
    cli(line, "output=here")
    cli(line, "output=there", "launcher=local")
    here, there = (read_entries(Path(name, "tuned.yaml"))[0] for name in ("here", "there"))
    assert here.chosen == there.chosen == {"method.sign": "1"}
    assert outcomes_in("here") == outcomes_in("there")
    cli("tuned=here/tuned.yaml corruption=fog samples=8 output=test")
    assert record_in("test")["settings"]["method"]["sign"] == 1
