"""Jobs side by side on this machine."""

import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from retta.launch import local, start
from retta.launch.launcher import Launcher
from retta.launch.task import Task
from retta.system import hardware
from tests.launch.conftest import SWEEP, logs
from tests.support import outcomes_in, records_in

pytestmark = pytest.mark.slow


def test_a_timeout_is_requeued_and_each_job_has_its_own_gpu(cli, troubled, monkeypatch):
    monkeypatch.setenv("TROUBLE", "SIGUSR2")
    monkeypatch.setattr(local, "_visible_gpus", lambda: ["91", "92"])
    cli(f"{troubled} seed=0,1 launcher=local device=auto output=out")
    assert "resumes after step 3" in logs()
    assert {path.read_text() for path in Path().glob("*.gpu")} == {"91", "92"}
    assert {path.name for path in Path().iterdir() if path.is_dir()} == {"mine", "out"}
    cli(f"{troubled} seed=0,1 output=serial")
    assert outcomes_in("out") == outcomes_in("serial")


def test_a_numbered_device_is_the_same_gpu_in_every_local_job(cli, monkeypatch):
    seen = []

    def note(executor, task, threads):
        seen.append(task.environment["CUDA_VISIBLE_DEVICES"].split(","))
        return SimpleNamespace(done=lambda: True, paths=SimpleNamespace(result_pickle=Path("no")))

    monkeypatch.setattr(local, "_visible_gpus", lambda: ["91", "92", "93"])
    monkeypatch.setattr(start, "resolve_device", lambda name: None)
    monkeypatch.setattr(local, "_submit", note)
    cli(f"{SWEEP} method=source seed=0,1 launcher=local device=cuda:1", status=1)
    assert [visible[1:2] for visible in seen] == [["92"], ["92"]]


def test_a_killed_job_spares_the_next_and_the_same_command_retries_it(cli, troubled, monkeypatch):
    monkeypatch.setenv("TROUBLE", "SIGKILL")
    line = f"{troubled} seed=0,1 output=out"
    err = cli(f"{line} launcher=local launcher.jobs=1", status=1).err
    assert "2 of 4 failed" in err and "was killed" in err
    assert [record["seed"] for record in records_in("out")] == [1, 1]
    assert "2 done, 0 running, 2 failed" in cli("status out").out
    assert cli(line).err.count("scored") == 2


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
    gpus, options, slots, threads, workers, monkeypatch, tmp_path
):
    started = []

    def note(executor, task, threads):
        started.append((task.environment, int(threads)))
        return SimpleNamespace(done=lambda: False)

    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(hardware, "usable_cores", lambda: 16)
    monkeypatch.setattr(local, "_visible_gpus", lambda: list(gpus))
    monkeypatch.setattr(local, "_submit", note)
    monkeypatch.setattr(local, "time", SimpleNamespace(sleep=sys.exit))
    tasks = [Task(tmp_path / "experiment.pkl", {}, "", ())] * 30
    with pytest.raises(SystemExit):
        local.run_locally(Launcher("local", options=options), tasks, {"auto"})
    assert [(own["CUDA_VISIBLE_DEVICES"], n) for own, n in started] == [(g, threads) for g in slots]
    for name, value in started[0][0].items():
        monkeypatch.setenv(name, value)
    assert hardware.choose_workers(None, torch.device("cuda"), 1) == workers
    assert hardware.choose_workers(5, torch.device("cuda"), 1) == 5


def test_a_split_sweep_gives_the_same_cells_and_one_fisher_term(cli):
    line = f"{SWEEP} method=eata method.fisher_samples=16"
    split = cli(f"{line} launcher=local launcher.split=true launcher.jobs_per_gpu=2 output=out")
    assert "2 job(s), with logs" in split.err
    assert split.out == cli(f"{line} output=whole").out
    assert outcomes_in("out") == outcomes_in("whole")
    assert len(list(Path("out/.cache").glob("fisher-*.safetensors"))) == 1
