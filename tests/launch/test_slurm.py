"""A real one-node Slurm. `make test-slurm` runs this in a network namespace of its own."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.launch.conftest import logs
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
KillWait=10
MaxArraySize=3
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000 Gres=gpu:2
PartitionName=usual Nodes=ALL Default=YES State=UP PriorityTier=1
PartitionName=urgent Nodes=ALL State=UP PriorityTier=2
"""
PLUGIN = """
import json, os, time
from pathlib import Path
import retta

class Slow(retta.ReTTA):
    def step(self, inputs):
        if "SLURM_JOB_ID" in os.environ and Path("slow").exists():
            seen = {k: v for k, v in os.environ.items() if k.startswith(("SLURM_", "CUDA_"))}
            Path(f"{os.getpid()}.part").write_text(json.dumps(seen))
            Path(f"{os.getpid()}.part").rename(f"{os.getpid()}.seen")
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
    for number, device in enumerate(["/dev/null", "/dev/zero"]):  # Slurm takes any for a GPU
        (home / f"gpu{number}").symlink_to(device)
    (home / "gres.conf").write_text(f"Name=gpu File={home}/gpu[0-1]\n")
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
        with suppress(AssertionError):
            wait_until(lambda: not queue(), 60)
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait(30)
        shell("ip link set lo down")


@pytest.fixture
def slow(cli):
    """The words for a method that is slow under Slurm, for as long as the file `slow` exists."""
    Path("mine/method").mkdir(parents=True)
    Path("mine/slow.py").write_text(PLUGIN)
    Path("mine/method/slow.yaml").write_text("defaults: [retta, _self_]\n_target_: slow.Slow")
    Path("slow").touch()
    return "--config-dir mine method=slow corruption=[fog,snow] batch_size=8"


def on_slurm(settings):
    """The GPUs are made up, so the jobs use the CPU."""
    words = f"cpus=2 memory_gb=2 {settings}".split()
    return " ".join(["launcher=slurm device=cpu", *(f"launcher.{word}" for word in words)])


def queue():
    return shell("squeue --noheader --array --format=%i").split()


def test_a_timeout_and_a_preemption_give_the_table_of_a_serial_run(cli, slurm, slow):
    """Two of the jobs are a pack, and the third is alone."""
    line = f"{slow} seed=0,1,2 samples=640"
    launcher = on_slurm("jobs_per_gpu=2 minutes=2 warning_seconds=40 poll_seconds=2")
    command = [sys.executable, "-m", "retta", *f"{line} {launcher} output=out".split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sweep:
        try:
            wait_until(lambda: logs().count("resumes after step") >= 3, 400)
            assert logs().count("Job has timed out") == 2
            shell(f"sbatch --partition=urgent --cpus-per-task=4 --output={os.devnull} --wrap=true")
            wait_until(lambda: logs().count("resumes after step") >= 6, 400)
            Path("slow").unlink()
            table, _ = sweep.communicate(timeout=400)
        finally:
            sweep.kill()
    assert sweep.returncode == 0
    assert logs().count("DUE TO PREEMPTION") >= 2
    # Each stop saved new work. On a slow machine a job may time out once more.
    resumed = re.findall(r"\w+-5-seed\d resumes after step \d+", logs())
    assert len(set(resumed)) == len(resumed)
    assert all(sum(f"seed{seed}" in line for line in resumed) >= 2 for seed in range(3))
    assert table == cli(f"{line} output=serial").out
    assert outcomes_in("out") == outcomes_in("serial")


def test_a_pack_is_queued_once_from_within_a_job_and_again_once_cancelled(cli, slurm, slow):
    line = f"{slow} samples=640"
    packed = f"{line} {on_slurm('split=true gpus=2 jobs_per_gpu=1')} output=out"
    unwaited = f"{packed} launcher.wait=false"
    within = ["srun", "--mem-per-cpu=100", sys.executable, "-m", "retta"]
    subprocess.run([*within, *unwaited.split()], check=True, timeout=300)
    wait_until(lambda: len(list(Path().glob("*.seen"))) == 2, 200)
    seen = [json.loads(path.read_text()) for path in Path().glob("*.seen")]
    assert sorted(each["CUDA_VISIBLE_DEVICES"] for each in seen) == ["0", "1"]
    assert not any("SLURM_MEM_PER_CPU" in each for each in seen)

    (first,) = queue()
    assert "not submitted again" in cli(unwaited).err and queue() == [first]
    assert cli("status out").out.count(f"[Slurm {first}]") == 2

    shell(f"scancel {first}")
    cli(unwaited)
    (second,) = queue()
    assert second != first
    Path("slow").unlink()
    waited = cli(f"{packed} launcher.poll_seconds=2")
    assert "Submitted" not in waited.err and logs().count("resumes after step") == 2
    assert waited.out == cli(f"{line} output=serial").out
    assert outcomes_in("out") == outcomes_in("serial")


def test_a_job_cancelled_in_the_queue_shows_as_failed(cli, slurm):
    held = "+hydra.launcher.additional_parameters.hold=true"
    cli(f"method=tent corruption=fog seed=0,1 {held} {on_slurm('wait=false')}")
    kept, cancelled = sorted(queue())
    shell(f"scancel {cancelled}")
    out = cli("status").out
    assert f"[Slurm {kept}]  job is pending" in out and "1 failed, 1 waiting" in out


def test_a_search_in_several_arrays_chooses_as_a_serial_one_does(cli, slurm):
    stream = "corruption=spatter samples=64 batch_size=8"
    line = f"tune method=tent lr=interval(0.01,9) trials=6 {stream}"
    there = cli(f"{line} {on_slurm('poll_seconds=2')} output=there")
    assert re.search(r"Submitted as Slurm job \d+ \d+\.", there.err)
    assert there.out.replace("there", "here") == cli(f"{line} output=here").out
    assert outcomes_in("there") == outcomes_in("here")
