import shutil
import subprocess
import sys
from unittest.mock import MagicMock

import pytest

from tests.support import record_in, records_in, require_command

LINE = "method=tent corruption=fog batch_size=4 samples=4 output=out"


@pytest.fixture
def wandb(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", fake := MagicMock())
    return fake


def test_one_run_per_job_in_one_group_that_a_restart_continues(cli, wandb):
    cli(f"-m {LINE} logger=wandb seed=0,1")
    (records_in("out")[1]["folder"] / "result.json").unlink()
    cli(f"-m {LINE} logger=wandb seed=0,1")
    first, second, again = (call.kwargs for call in wandb.init.call_args_list)
    assert first["id"] != second["id"] == again["id"]
    assert first["group"] == second["group"] == again["group"]
    assert (again["resume"], again["config"]["seed"]) == ("allow", 1)
    run = wandb.init.return_value
    assert run.finish.call_count == 3
    assert {"fog/step", "fog/kept_share", "fog/accuracy"} <= run.log.call_args_list[0].args[
        0
    ].keys()
    assert wandb.Table.call_args.kwargs["data"][0][2] == records_in("out")[1]["accuracy"]


def test_cells_made_afresh_in_the_same_place_get_a_run_of_their_own(cli, wandb):
    cli(f"{LINE} logger=wandb")
    shutil.rmtree(record_in("out")["folder"])
    cli(f"{LINE} logger=wandb")
    first, second = (call.kwargs["id"] for call in wandb.init.call_args_list)
    assert first != second


def test_a_run_deleted_on_the_server_is_replaced_but_an_outage_keeps_the_id(cli, wandb):
    def again(*answers):
        (record_in("out")["folder"] / "result.json").unlink()
        wandb.init.side_effect = answers
        cli(f"{LINE} logger=wandb")
        return wandb.init.call_args.kwargs["id"]

    cli(f"{LINE} logger=wandb")
    deleted, run = wandb.init.call_args.kwargs["id"], MagicMock()
    replacement = again(RuntimeError("previously created and deleted"), run)
    assert replacement != deleted and run.log.called
    with pytest.warns(UserWarning, match="wandb has stopped: down"):
        again(OSError("down"), OSError("down"))
    assert again(run) == replacement


@pytest.mark.parametrize("where", ["init", "log", "finish"])
def test_a_logging_failure_never_costs_a_result(cli, wandb, where):
    getattr(wandb if where == "init" else wandb.init.return_value, where).side_effect = OSError(
        "down"
    )
    with pytest.warns(UserWarning, match="wandb has stopped: down"):
        cli(f"{LINE} logger=wandb")
    assert record_in("out")["samples"] == 4


@pytest.mark.slow
def test_the_real_client_offline_without_a_network(tmp_path, monkeypatch):
    # Older clients reach their own helper process through the namespace's loopback interface.
    with_loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    isolated = ["unshare", "--net", "--map-root-user", *with_loopback]
    require_command(*isolated, "true", reason="needs a network namespace and iproute2")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    words = f"{LINE} logger=wandb logger.mode=offline logger.system_stats=false".split()
    done = subprocess.run(
        [*isolated, sys.executable, "-m", "retta", *words],
        **{"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 300, "check": True},
    )
    assert "has stopped" not in done.stderr
    (log,) = tmp_path.glob("out/wandb/offline-run-*/*.wandb")
    assert all(word in log.read_bytes() for word in (b"fog/kept_share", b"pocket_bn", b"results"))
