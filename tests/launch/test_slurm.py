"""A real one-node Slurm. `make test-slurm` runs this in a network namespace of its own."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import outcomes_in

pytestmark = pytest.mark.slurm

CONFIGURATION = """
ClusterName=retta
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=5
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
KillWait=3
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=usual Nodes=ALL Default=YES State=UP PriorityTier=1
PartitionName=urgent Nodes=ALL State=UP PriorityTier=2
"""
# Under Slurm a step is slow until the job has been restarted twice, on a machine of any speed.
PLUGIN = """
import os, time
import retta

class Slow(retta.ReTTA):
    def step(self, inputs):
        if "SLURM_JOB_ID" in os.environ and int(os.environ.get("SLURM_RESTART_COUNT", 0)) < 2:
            time.sleep(1)
        return super().step(inputs)
"""


def shell(line):
    return subprocess.run(line.split(), capture_output=True, text=True, timeout=60).stdout


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    links = shell("ip -oneline link show up").strip()
    assert not links, "Slurm listens on every interface, so run this through `make test-slurm`"
    shell("ip link set lo up")
    shell("ip address add 127.0.0.2/8 dev lo")
    home = tmp_path_factory.mktemp("slurm")
    for name in ("state", "spool"):
        (home / name).mkdir()
    host = socket.gethostname().partition(".")[0]
    (home / "slurm.conf").write_text(CONFIGURATION.format(host=host, home=home))
    monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
    shell(f"mungekey --create --keyfile={home}/munge.key")
    files = " ".join(f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed"))
    munge = f"munged --foreground --force --socket={home}/munge.socket {files}"
    daemons = []
    try:
        with (home / "daemons.log").open("w") as log:
            for line in (munge, "slurmctld -D", "slurmd -D"):
                daemons.append(subprocess.Popen(line.split(), stdout=log, stderr=log))
                time.sleep(1)
        wait_until(lambda: "idle" in shell("sinfo"), 60)
        yield
    finally:
        shell("scancel --me")
        time.sleep(5)
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait(30)


def test_a_timeout_and_a_preemption_give_the_table_of_a_serial_run(cli, slurm):
    Path("mine/method").mkdir(parents=True)
    Path("mine/slow.py").write_text(PLUGIN)
    Path("mine/method/slow.yaml").write_text("defaults: [retta, _self_]\n_target_: slow.Slow")
    line = "--config-dir mine method=slow seed=0,1 corruption=[fog,snow] samples=640 batch_size=8"
    resources = "gpus=0 cpus=1 memory_gb=2 minutes=2 warning_seconds=40 poll_seconds=2"
    words = [*line.split(), "launcher=slurm", *(f"launcher.{r}" for r in resources.split())]

    def logs():
        return "".join(path.read_text() for path in Path("out/.jobs").rglob("*_log.*"))

    command = [sys.executable, "-m", "retta", *words, "output=out"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sweep:
        try:
            wait_until(lambda: logs().count("resumes after step") >= 2, 400)
            assert "timed-out" in logs()
            shell(f"sbatch --partition=urgent --cpus-per-task=2 --output={os.devnull} --wrap=true")
            table, _ = sweep.communicate(timeout=400)
        finally:
            sweep.kill()
    assert sweep.returncode == 0
    assert logs().count("DUE TO PREEMPTION") >= 2
    assert logs().count("resumes after step") == 4
    assert table == cli(f"{line} output=serial").out
    assert outcomes_in("out") == outcomes_in("serial")
