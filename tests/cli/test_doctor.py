"""`retta doctor`. Its timings are never asserted."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from retta.diagnostics.doctor import checks, speed
from retta.diagnostics.subprocesses import Call, Failed, run_apart
from retta.runs import checkpoints
from retta.score.rules import activations
from tests.conftest import ROOT


def crash():
    os.kill(os.getpid(), signal.SIGSEGV)


def hang():
    time.sleep(3600)


def answer():
    return 42


@pytest.mark.slow
def test_a_crash_a_hang_or_an_error_hides_no_other_check():
    calls = [Call(name, f"{__name__}:{name}") for name in ("crash", "missing", "answer")]
    ended = [*run_apart(calls), *run_apart([Call("hang", f"{__name__}:hang")], 0.1)]
    crashed, missing, answered, hung = (outcome for _, outcome in ended)
    assert "Segmentation fault" in crashed.cause and "AttributeError" in missing.cause
    assert (crashed.status, missing.status, hung.status) == ("failed", "failed", "timed out")
    assert (answered.status, answered.value) == ("ok", 42)


@pytest.mark.slow
def test_a_failure_is_reported_with_all_the_rest(tmp_path):
    """With a pocket model in place of the paper's, and compilation switched off."""
    program = (
        "from pathlib import Path; from retta.diagnostics.doctor.run import Doctor; "
        "assert not Doctor('cpu', True, Path('out.json'), ['pocket_gn']).run()"
    )
    ended = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | {"TORCHDYNAMO_DISABLE": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    report = json.loads((tmp_path / "out.json").read_text())
    assert (ended.returncode, report["finished"]) == (0, True)
    assert sorted(report["failed"]) == ["fused rules, pocket_bn", "fused rules, pocket_ln"], (
        ended.stdout
    )
    assert "switched off" in ended.stdout and "Traceback" not in ended.stdout + ended.stderr
    methods = {f"method {path.stem}" for path in (ROOT / "conf" / "method").glob("*.yaml")}
    others = {"versions", "devices", "resume", "pocket_gn, batch 2", "hours per table"}
    assert {each["name"] for each in report["checks"]} >= (methods - {"method wrap"}) | others
    assert [path.name for path in tmp_path.iterdir()] == ["out.json"]


def test_the_json_file_replaces_nothing_else(cli):
    Path("notes.json").write_text("{}")
    assert "holds something else" in cli("doctor --json notes.json", status=2).err


def test_a_wrong_derivative_fails_the_score_check(monkeypatch):
    wrong = replace(activations._GELU, third=torch.zeros_like)
    monkeypatch.setattr(activations, "_GELU", wrong)
    with pytest.raises(Failed, match="off by"):
        checks.score_gradient("pocket_ln", "cpu")


def test_a_lost_checkpoint_fails_the_resume_check(monkeypatch):
    monkeypatch.setattr(checkpoints, "save", lambda *_: None)
    with pytest.raises(Failed, match="did not continue"):
        checks.resume("cpu")


@pytest.mark.slow
def test_the_hours_of_a_table_by_hand():
    """ReTTA's passes cover 7 inputs for a batch of 2, 4 without SSM, and 9 by Eq. 15."""
    per_image = {"source": 0.001, "deyo": 0.002, "retta": 0.009}
    timed = dict.fromkeys(("resnet50_gn", "vit_b_ln"), per_image)
    hours = speed.tables(timed, timed, ("table3", "appendix7")).figures
    # Three seeds, two models, 15 streams of 100,000; DeYO, no SSM, and each estimator twice.
    assert hours["table3"] == pytest.approx(3 * 2 * 1500 * (2 + 4 + 2 * 7 + 2 * 9) / 3600)
    assert hours["appendix7"] is None


def test_fused_rules_are_timed_against_eager_ones(monkeypatch):
    def time_step(setting, contender):
        fused = contender.overrides == ["method=retta"] and setting.fuse is not False
        seconds = 2 if fused else 5
        return {"seconds": seconds, "images_per_second": 1, "peak_bytes": 0, "fused": fused}

    monkeypatch.setattr(speed, "time_step", time_step)
    line, seconds = speed.methods("resnet50_bn", "cpu", 10, quick=False)
    assert "2.50 times as fast as eager" in line
    assert (seconds["retta"], seconds["retta_eager"]) == (0.2, 0.5)
    assert "(eager;" in speed.methods("resnet50_bn", "cpu", 10, quick=True)[0]
