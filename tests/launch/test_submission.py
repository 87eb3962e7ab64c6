"""What is submitted to a mock of Slurm, and what is said of it afterwards."""

import os
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from retta.launch import slurm
from retta.runs.status import note_failure, note_running
from tests.launch.conftest import PLUGIN, SWEEP
from tests.support import record_in, records_in

SLURM = f"{SWEEP} method=tent launcher=slurm"
QUEUE = f"{SLURM} launcher.wait=false output=out"


@pytest.mark.slow
def test_submission_can_return_at_once_with_the_options_as_typed(cli, mock_slurm, wrapped):
    options = "launcher.partition=gpu-long launcher.minutes=90 launcher.gpus=0 launcher.wait=false"
    setup = r"launcher.setup=['module load cuda','export A=\${B}:$C']"
    mock_slurm.holds("77 PENDING")
    cli(
        f"{wrapped} corruption=fog samples=32 launcher=slurm {options}",
        "output=my runs; $x",
        setup,
    )
    assert "1 waiting" in cli("status", "my runs; $x").out
    (script,) = mock_slurm.scripts()
    assert all(word in script for word in ("--partition=gpu-long", "--time=90", "--requeue"))
    assert "gpus" not in script
    assert "\nmodule load cuda\nexport A=${B}:$C\n" in script
    assert "--cpus-per-task=8" in script.partition("\nsrun ")[2]
    assert mock_slurm.start().wait() == 0
    assert record_in("my runs; $x")["samples"] == 32
    assert not Path("multirun").exists()


@pytest.mark.slow
def test_a_method_that_was_edited_while_its_job_waited_is_not_run(cli, troubled, mock_slurm):
    cli(f"{troubled} launcher=slurm launcher.gpus=0 launcher.wait=false output=out")
    Path("mine/troubled.py").write_text(PLUGIN.replace("== 2", "== 99"))
    assert mock_slurm.start().wait() == 0
    assert "changed while the job was waiting" in cli("status out").out
    assert not records_in("out")


def test_an_array_that_vanishes_is_reported(cli, mock_slurm):
    assert "6 of 6 failed" in cli(f"{SLURM} seed=0,1,2 launcher.array_width=2", status=1).err
    (script,) = mock_slurm.scripts()
    assert all(word in script for word in ("--array=0-2%2", "--gpus-per-node=1"))


def test_sbatchs_refusal_is_passed_on(cli, mock_slurm):
    mock_slurm.command("sbatch", "echo 'invalid partition' >&2; exit 1")
    assert "invalid partition" in cli(SLURM, status=1).err


def test_the_dry_run_shows_what_sbatch_is_then_given(cli, mock_slurm):
    line = f"{QUEUE} launcher.gpu_type=a100 launcher.qos=low launcher.jobs_per_gpu=3 seed=0,1"
    words = ["launcher.split=true", "launcher.constraint='ib&nvme'", "device=cpu"]
    out = cli(line, *words, "dry_run=true").out
    assert "4 job(s) will be packed into 2 Slurm job(s)" in out
    cli(line, *words)
    given = set(re.findall("#SBATCH (.*)", *mock_slurm.scripts()))
    of_submitit = {
        each for each in given if re.match("--(array|output|error|open-mode|wckey)=", each)
    }
    assert set(re.findall("asks for: (.*)", out)[0].split()) == given - of_submitit
    assert "--array=0-1%2" in of_submitit


def test_a_job_inherits_nothing_of_the_callers_allocation(cli, mock_slurm, monkeypatch):
    names = {"SLURM_JOB_ID", "SLURM_CPU_BIND", "SLURM_MEM_PER_CPU", "SLURM_CONF", "SBATCH_QOS"}
    for name in names:
        monkeypatch.setenv(name, "1")
    cli(QUEUE)
    passed = re.findall(r"^(S(?:LURM|BATCH)_\w+)=", (mock_slurm.home / "77.env").read_text(), re.M)
    assert set(passed) == {"SLURM_CONF", "SBATCH_QOS"}
    assert names <= os.environ.keys()


def test_a_sweep_too_large_for_one_array_takes_several(cli, mock_slurm):
    mock_slurm.command("scontrol", "echo 'MaxArraySize            = 4'")
    cli(f"{QUEUE} seed=0,1,2 launcher.split=true launcher.array_width=4")
    assert re.findall("--array=(.*)", "".join(mock_slurm.scripts())) == ["0-2%2", "0-2%2"]
    jobs = re.findall(r"Slurm (\w+)", cli("status out").out)
    assert sorted(jobs) == ["77_0", "77_1", "77_2", "78_0", "78_1", "78_2"]


def test_a_stream_with_no_reset_is_not_split(cli, mock_slurm):
    cli(f"{QUEUE} scenario=continual launcher.split=true")
    assert "--array" not in mock_slurm.scripts()[0]


def test_only_what_has_failed_or_left_the_queue_is_submitted_again(cli, mock_slurm):
    line = f"{QUEUE.replace('[fog,snow]', 'fog')} seed=0,1,2,3"
    cli(line)
    _, preempted, _, failed = sorted(Path("out/tent").iterdir())
    note_running(preempted)
    note_failure(failed, "Out of memory.")
    mock_slurm.holds("77_0 PENDING", "77_1 PENDING", "77_3 RUNNING", "5 RUNNING")

    def states():
        found = re.findall(r"^(\w+) .*seed(\d) \[Slurm (\w+)", cli("status out").out, re.M)
        return [f"{state} {job}" for state, _, job in sorted(found, key=lambda match: match[1])]

    assert states() == ["waiting 77_0", "waiting 77_1", "failed 77_2", "failed 77_3"]
    assert "2 Slurm job(s) of 77 are still queued" in cli(line).err
    mock_slurm.holds("77_0 PENDING", "77_1 PENDING", "78_0 PENDING", "78_1 PENDING")
    assert states() == ["waiting 77_0", "waiting 77_1", "waiting 78_0", "waiting 78_1"]
    cli(line)
    assert len(mock_slurm.scripts()) == 2


def test_a_repeated_command_waits_for_the_earlier_job(cli, mock_slurm, monkeypatch):
    def meanwhile(seconds):
        tables.append(cli(f"{SWEEP} method=tent output=out").out)
        mock_slurm.holds()

    tables = []
    cli(QUEUE)
    mock_slurm.holds("77 RUNNING")
    monkeypatch.setattr(slurm, "time", SimpleNamespace(sleep=meanwhile, monotonic=lambda: 0))
    assert [cli(f"{SLURM} output=out").out] == tables
    assert len(mock_slurm.scripts()) == 1


@pytest.mark.parametrize(("then", "submissions"), [([], 2), (["77 PENDING"], 1)])
def test_a_job_that_is_ending_may_be_cancelled_or_requeued(
    cli, mock_slurm, monkeypatch, then, submissions
):
    cli(QUEUE)
    mock_slurm.holds("77 COMPLETING")
    clock = SimpleNamespace(sleep=lambda _: mock_slurm.holds(*then), monotonic=lambda: 0)
    monkeypatch.setattr(slurm, "time", clock)
    cli(QUEUE)
    assert len(mock_slurm.scripts()) == submissions


def test_a_queued_job_does_not_stand_in_for_edited_code(cli, troubled, mock_slurm, monkeypatch):
    line = f"{troubled} launcher=slurm launcher.wait=false"
    cli(line)
    mock_slurm.holds("77 PENDING")
    Path("mine/troubled.py").write_text(PLUGIN.replace("== 2", "== 99"))
    monkeypatch.delitem(sys.modules, "troubled")
    cli(line)
    assert len(mock_slurm.scripts()) == 2


def test_nothing_is_concluded_from_a_busy_controller(cli, mock_slurm):
    cli(QUEUE)
    mock_slurm.command("squeue", "echo 'Socket timed out' >&2; exit 1")
    assert "0 failed, 2 waiting" in cli("status out").out
    assert "when squeue answers" in cli(QUEUE, status=2).err
    mock_slurm.command("squeue", "echo 'Invalid job id specified' >&2; exit 1")
    assert "2 failed, 0 waiting" in cli("status out --watch").out
    assert len(mock_slurm.scripts()) == 1
