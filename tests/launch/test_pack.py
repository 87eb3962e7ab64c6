"""Several jobs in one allocation of a mock Slurm."""

import signal
import subprocess
import time
from pathlib import Path

import pytest

from retta.launch.pack import Pack
from retta.launch.task import Task
from retta.system.signals import STOP_SIGNALS
from tests.support import outcomes_in, records_in

QUEUE = "launcher=slurm launcher.wait=false device=cpu output=out"


@pytest.mark.slow
def test_a_killed_job_spares_its_neighbour(cli, troubled, mock_slurm):
    line = f"{troubled} seed=0,1 {QUEUE} launcher.gpus=2 launcher.jobs_per_gpu=1"
    cli(line)
    assert mock_slurm.start(TROUBLE="SIGKILL", CUDA_VISIBLE_DEVICES="91,92").wait() == 0
    assert {path.read_text() for path in Path().glob("*.gpu")} == {"91", "92"}
    assert len(records_in("out")) == 2
    mock_slurm.holds("77 RUNNING")
    assert "2 done, 0 running, 2 failed" in cli("status out").out


@pytest.mark.slow
def test_all_save_before_the_pack_is_requeued(cli, troubled, mock_slurm):
    line = f"{troubled} seed=0,1"
    cli(f"{line} {QUEUE} launcher.jobs_per_gpu=2")
    mock_slurm.command("scontrol", f'echo "$@"  out/*/*/*.safetensors > {Path.cwd()}/requeued')
    with mock_slurm.start(TROUBLE="wait") as job:
        while len(list(Path().glob("*.waits"))) < 2:
            assert job.poll() is None
            time.sleep(0.05)
        job.send_signal(signal.SIGUSR2)
    assert Path("requeued").read_text().startswith("requeue 77 ")
    assert Path("requeued").read_text().count("safetensors") == 2
    assert mock_slurm.start().wait() == 0
    cli(f"{line} output=serial")
    assert outcomes_in("out") == outcomes_in("serial")


def test_a_stuck_job_does_not_hold_up_the_requeue(monkeypatch, tmp_path):
    class Stuck:
        def poll(self):
            signal.raise_signal(signal.SIGUSR2)

        def send_signal(self, number):
            pass

    requeues = []
    usual = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: Stuck())
    signal.signal(signal.SIGUSR2, lambda *_: requeues.append(1))
    try:
        Pack([Task(tmp_path / "experiment.pkl", {}, "", ())] * 2, warning_seconds=0)()
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
    assert requeues == [1]
