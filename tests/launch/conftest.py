"""A method that meets trouble, and a mock of Slurm's commands."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

SWEEP = "corruption=[fog,snow] samples=32 batch_size=8"
PLUGIN = '''
import os, select, signal, time
from pathlib import Path
import retta

def is_first():
    try:
        Path("happened").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True

class Troubled(retta.Tent):
    """Tent, but once, in its third step, something happens to its process."""

    def step(self, inputs):
        note = Path(f"{os.getpid()}.gpu")
        note.write_text(os.environ.get("CUDA_VISIBLE_DEVICES", ""))
        trouble = os.environ.get("TROUBLE") if self.learner.counts["steps"] == 2 else None
        if trouble == "wait":  # in every job, until its time is up
            reader, writer = os.pipe()
            os.set_blocking(writer, False)
            signal.set_wakeup_fd(writer)
            note.with_suffix(".waits").touch()
            select.select([reader], [], [], 60)
        elif trouble and is_first():
            if trouble == "linger":
                time.sleep(3)
            else:
                os.kill(os.getpid(), getattr(signal, trouble))
        return super().step(inputs)
'''
THEIRS = """
import torch

def setup(model, lr=1e-3, sign=0.5):
    optimizer = torch.optim.SGD(model.train().requires_grad_().parameters(), lr)

    def adapt(inputs):
        logits = model(inputs)
        optimizer.zero_grad()
        (-sign * logits.softmax(1) * logits.log_softmax(1)).sum(1).mean().backward()
        optimizer.step()
        return logits

    return adapt
"""


@pytest.fixture
def wrapped(cli, monkeypatch):
    """The words for another repository's method, in the current folder."""
    Path("their_tent.py").write_text(THEIRS)
    monkeypatch.delitem(sys.modules, "their_tent", raising=False)
    return "method=wrap method.factory=their_tent.setup"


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


class MockSlurm:
    """Its sbatch numbers the arrays from 77, and only notes each one's script and environment."""

    def __init__(self, home):
        self.home = home
        (home / "bin").mkdir(parents=True)
        self.command(
            "sbatch",
            f'n=$((77 + $(ls {home} | grep -c script))); cp "$1" {home}/$n.script; '
            f"env > {home}/$n.env; echo Submitted batch job $n",
        )
        for name in ("squeue", "srun", "sacct"):
            self.command(name, "true")
        self.command("scontrol", f'echo "$@" >> {home}/scontrol')

    def command(self, name, body):
        (self.home / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.home / "bin" / name).chmod(0o755)

    def holds(self, *lines):
        self.command("squeue", "\n".join(f"echo {line}" for line in lines))

    def scripts(self):
        return [path.read_text() for path in sorted(self.home.glob("*.script"))]

    def start(self, job="77", **environment):
        """The process of a job that is not part of an array."""
        words = shlex.split((self.home / f"{job}.script").read_text().strip().splitlines()[-1])
        environment |= {"SLURM_JOB_ID": job, "SUBMITIT_EXECUTOR": "slurm", "SLURM_NTASKS": "1"}
        return subprocess.Popen(words[words.index(sys.executable) :], env=os.environ | environment)


@pytest.fixture
def mock_slurm(tmp_path_factory, monkeypatch):
    slurm = MockSlurm(tmp_path_factory.mktemp("slurm"))
    monkeypatch.setenv("PATH", f"{slurm.home / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return slurm
