"""`retta doctor`. Its timings are never asserted."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch

from retta.diagnostics.doctor import checks, speed
from retta.diagnostics.subprocesses import Failed, Task, run_apart
from retta.runs import checkpoints
from retta.score.rules import activations
from tests.conftest import ROOT


def crash():
    os.kill(os.getpid(), signal.SIGSEGV)


def hang():
    time.sleep(3600)


def answer():
    return "fine", {"figure": 1}


def test_a_crash_a_hang_or_an_error_hides_no_other_check():
    tasks = [Task(name, f"{__name__}:{name}") for name in ("crash", "missing", "answer")]
    outcomes = [*run_apart(tasks, 300), *run_apart([Task("hang", f"{__name__}:hang")], 0.1)]
    assert [each["status"] for each in outcomes] == ["failed", "failed", "ok", "timed out"]
    assert "Segmentation fault" in outcomes[0]["detail"]
    assert outcomes[2]["figures"] == {"figure": 1}


@pytest.mark.slow
def test_the_command_reports_a_failure_and_all_the_rest(tmp_path):
    """With the pocket models in place of the paper's, and compilation switched off."""
    program = (
        "from retta.diagnostics.doctor import visit; visit._PAPER = ('pocket_gn',); "
        "from retta.cli import main; main()"
    )
    ended = subprocess.run(
        [sys.executable, "-c", program, "doctor", "--quick", "--device=cpu", "--json=out.json"],
        env=os.environ | {"TORCHDYNAMO_DISABLE": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    report = json.loads((tmp_path / "out.json").read_text())
    assert (ended.returncode, report["finished"]) == (1, True)
    assert sorted(report["failed"]) == ["fused rules, pocket_bn", "fused rules, pocket_ln"]
    assert "switched off" in ended.stdout and "Traceback" not in ended.stdout + ended.stderr
    methods = {f"method {path.stem}" for path in (ROOT / "conf" / "method").glob("*.yaml")}
    others = {"versions", "devices", "resume", "pocket_gn, batch 2", "hours per table"}
    assert {each["name"] for each in report["checks"]} >= methods | others
    assert [path.name for path in tmp_path.iterdir()] == ["out.json"]


def test_a_wrong_derivative_fails_the_score_check(monkeypatch):
    wrong = replace(activations._GELU, third=torch.zeros_like)
    monkeypatch.setattr(activations, "_GELU", wrong)
    with pytest.raises(Failed, match="off by"):
        checks.score_gradient("pocket_ln", "cpu")


def test_a_lost_checkpoint_fails_the_resume_check(monkeypatch):
    monkeypatch.setattr(checkpoints, "save", lambda *_: None)
    with pytest.raises(Failed, match="did not continue"):
        checks.resume("cpu")


def test_the_hours_of_a_table_by_hand():
    each = {"source": 0.001, "deyo": 0.0025, "retta": 0.006}  # a millisecond a pass
    timed = dict.fromkeys(("resnet50_bn", "resnet50_gn", "vit_b_ln"), each)
    _, hours = speed.tables(timed, timed)
    # Three seeds, two models, 15 streams of 100,000; DeYO twice, and each estimator twice.
    assert hours["table3"] == pytest.approx(3 * 2 * 1500 * 2 * (2.5 + 6 + 7) / 3600)
    assert [name for name, own in hours.items() if own is None] == ["appendix7"]


def test_fused_rules_are_timed_against_eager_ones(monkeypatch):
    def time_step(setting, name):
        fused = name == "retta" and setting.fuse is not False
        seconds = 2 if fused else 5
        return {"seconds": seconds, "images_per_second": 1, "peak_bytes": 0, "fused": fused}

    monkeypatch.setattr(speed, "time_step", time_step)
    line, seconds = speed.methods("resnet50_bn", "cpu", 10, quick=False)
    assert "2.50 times as fast as eager" in line
    assert (seconds["retta"], seconds["retta_eager"]) == (0.2, 0.5)
    assert "(eager;" in speed.methods("resnet50_bn", "cpu", 10, quick=True)[0]
