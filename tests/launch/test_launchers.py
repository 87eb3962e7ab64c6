"""Jobs in processes of their own: submitit's local executor, and a mock of Slurm's commands."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from retta.launch import local, start
from tests.support import outcomes_in, record_in, records_in

pytestmark = pytest.mark.slow

SWEEP = "corruption=[fog,snow] samples=32 batch_size=8"
PLUGIN = '''
import os, signal, time
from pathlib import Path
import retta

class Troubled(retta.Tent):
    """Tent, but once, in its third step, something happens to its process."""

    def step(self, inputs):
        note = Path(f"{self.learner.seed}.gpu")
        note.write_text(os.environ.get("CUDA_VISIBLE_DEVICES", ""))
        if self.learner.counts["steps"] == 2 and not Path("happened").exists():
            Path("happened").touch()
            if os.environ["TROUBLE"] == "linger":
                time.sleep(3)
            else:
                os.kill(os.getpid(), getattr(signal, os.environ["TROUBLE"]))
        return super().step(inputs)
'''


@pytest.fixture
def troubled(cli, monkeypatch):
    """The words for a method from the user's folder, which the jobs must be able to import."""
    Path("mine/method").mkdir(parents=True)
    Path("mine/troubled.py").write_text(PLUGIN)
    Path("mine/method/troubled.yaml").write_text("name: troubled\n_target_: troubled.Troubled")
    monkeypatch.delitem(sys.modules, "troubled", raising=False)
    return f"{SWEEP} --config-dir mine method=troubled"


def logs():
    return "".join(path.read_text() for path in Path("out/.jobs").rglob("*_log.*"))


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


@pytest.fixture
def mock_slurm(tmp_path, monkeypatch):
    """An sbatch that only notes its script. Returns a function that runs the queued job."""
    (programs := tmp_path / "bin").mkdir()
    scripts = {
        "sbatch": f'cp "$1" {tmp_path}/script; echo Submitted batch job 77',
        "squeue": "true",
    }
    for name, body in (scripts | {"srun": "true", "sacct": "true"}).items():
        (programs / name).write_text(f"#!/bin/sh\n{body}\n")
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")

    def run_queued():
        words = shlex.split((tmp_path / "script").read_text().strip().splitlines()[-1])
        slurm = {"SLURM_JOB_ID": "77", "SUBMITIT_EXECUTOR": "slurm", "SLURM_NTASKS": "1"}
        subprocess.run(words[words.index(sys.executable) :], env=os.environ | slurm, check=True)

    return run_queued


def submit(line, *words, status=0):
    """In a process of its own, since submitit's watcher would outlive the mock."""
    command = [sys.executable, "-m", "retta", *f"{SWEEP} launcher=slurm {line}".split(), *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stderr
    return done.stderr


def test_submission_can_return_at_once_with_the_options_as_typed(cli, mock_slurm):
    options = "launcher.partition=gpu-long launcher.minutes=90 launcher.gpus=0 launcher.wait=false"
    setup = r"launcher.setup=['module load cuda','export A=\${B}:$C']"
    submit(f"method=tent corruption=fog {options}", "output=my runs; $x", setup)
    assert "1 waiting" in cli("status", "my runs; $x").out
    script = Path("script").read_text()
    assert all(word in script for word in ("--partition=gpu-long", "--time=90", "--requeue"))
    assert "gpus" not in script
    assert "\nmodule load cuda\nexport A=${B}:$C\n" in script
    assert "--cpus-per-task=8" in script.partition("\nsrun ")[2]
    mock_slurm()
    assert record_in("my runs; $x")["samples"] == 32
    assert not Path("multirun").exists()


def test_a_method_that_was_edited_while_its_job_waited_is_not_run(cli, troubled, mock_slurm):
    submit(f"{troubled} corruption=fog launcher.gpus=0 launcher.wait=false output=out")
    Path("mine/troubled.py").write_text(PLUGIN.replace("== 2", "== 99"))
    mock_slurm()
    assert "changed while the job was waiting" in cli("status out").out
    assert not records_in("out")


def test_an_array_that_vanishes_is_reported(cli, mock_slurm):
    assert "6 of 6 failed" in submit("method=tent seed=0,1,2 launcher.array_width=2", status=1)
    script = Path("script").read_text()
    assert all(word in script for word in ("--array=0-2%2", "--gpus-per-node=1"))


def test_sbatchs_refusal_is_passed_on(cli, mock_slurm):
    Path("bin/sbatch").write_text("#!/bin/sh\necho 'invalid partition' >&2; exit 1")
    assert "invalid partition" in submit("", status=1)
