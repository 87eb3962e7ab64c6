import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from retta.errors import InputError
from retta.report.frame import frame_of, load_results
from tests.report.invented import FORMAT_1, natural, record, visit, written

RELEASED = {
    **{"method": "deyo", "label": "DeYO", "domain": "fog", "corruption": "fog", "severity": 5},
    **{"seed": 0, "visit": 1, "held_out": False, "accuracy": pytest.approx(1900 / 48)},
    **{"top5_accuracy": pytest.approx(4400 / 48), "calibration_error": pytest.approx(30.94848)},
    **{"collapsed": False, "constant": False, "samples": 48, "damaged": 0, "updates": 6},
    **{"updated_share": 1, "seconds": pytest.approx(0.3480435), "model": "pocket_bn"},
    **{"per_second": pytest.approx(48 / 0.3480435), "data": "pocket", "scenario": "mild"},
    **{"lr": 0.001, "version": "0.1.0", "notes": "The learning rate was changed with lr=0.001."},
    "lacks": "predictions, balanced_accuracy, worst_class_accuracy, confidence, "
    "classes_used, agreement",
    **{"assumptions": "", "folder": str(FORMAT_1.resolve() / "deyo" / "fog-5-seed0-2648eafe5d")},
}
FIXED = list(frame_of([]))


def test_a_released_record_opens_and_says_what_it_lacks():
    frame = load_results(str(FORMAT_1))
    assert list(frame) == FIXED and {"after", "peak_gib", "balanced_accuracy"} < set(FIXED)
    assert frame.iloc[0].drop(["peak_gib", "peak_memory_bytes"]).dropna().to_dict() == RELEASED


@pytest.mark.slow
def test_a_report_needs_no_torch(tmp_path):
    code = "import sys, retta, retta.cli; retta.load_results(sys.argv[1]); retta.load_predictions; "
    code += "assert not retta.cli.run(['report', sys.argv[1], '--format', 'html']); "
    command = [sys.executable, "-c", code + "assert 'torch' not in sys.modules", FORMAT_1]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def test_no_records_give_the_fixed_columns():
    frame = frame_of([])
    assert frame.empty and frame["severity"].dtype == "Int64"


def test_rows_come_in_a_natural_order_whatever_the_order_of_the_records(tmp_path, monkeypatch):
    stream = ("sketch", "cartoon")
    records = [
        natural(0, d, method="tent", changes=visit(v, stream)) for v in (1, 2) for d in stream
    ]
    records += [
        record(0, name, seed, changes={"settings.batch_size": size, "settings.lr": lr})
        for lr in (0.002, 0.01)
        for size in (8, 16)
        for seed in (2, 10)
        for name in ("snow", "fog")
    ]
    records = [replace(each, accuracy=number) for number, each in enumerate(records)]
    random.Random(0).shuffle(records)
    monkeypatch.chdir(tmp_path)
    located = written(Path("out"), records)
    frame = load_results("out")
    assert frame["accuracy"].tolist() == list(range(20))
    assert frame["severity"].isna().tolist() == [True] * 4 + [False] * 16
    pd.testing.assert_frame_equal(frame, frame_of(located[::-1]))
    bare = frame_of(records[::-1])
    pd.testing.assert_frame_equal(frame.drop(columns="folder"), bare.drop(columns="folder"))


def test_a_stream_with_repeats_is_listed_as_it_ran():
    stream = ["snow", "fog", "snow", "frost"]
    cells = [("snow", 1), ("fog", 1), ("snow", 2), ("frost", 1)]
    frame = frame_of([record(1, name, changes=visit(n, stream)) for name, n in sorted(cells)])
    assert frame["domain"].tolist() == stream


def test_settings_that_vary_have_their_command_line_keys():
    def composed(base, estimator, frozen):
        method = {"name": "retta", "title": "ReTTA", "estimator": estimator}
        method |= {"learner": {"frozen": frozen}, "base": {"name": base, "radius": len(base)}}
        return record(1, method="retta", changes={"settings.method": method})

    frame = frame_of([composed("deyo", "sm", ["a"]), composed("sar", "ssm", ["a", "b"])])
    assert frame.drop(columns=FIXED).to_dict("list") == {
        "base": ["sar", "deyo"],
        "base.radius": [3, 4],
        "method.estimator": ["ssm", "sm"],
        "method.learner.frozen": [("a", "b"), ("a",)],
    }
    assert frame["label"].tolist() == ["ReTTA (sar)", "ReTTA (deyo, sm)"]


def test_users_metrics_are_columns_that_displace_no_other():
    frame = frame_of(
        [record(1, changes={"metrics": {"margin": 0.5, "seed": 7}}), record(2, seed=1)]
    )
    assert frame.loc[0, ["margin", "metrics.seed", "seed"]].tolist() == [0.5, 7, 0]
    assert pd.isna(frame.loc[1, "margin"])


def test_overlapping_folders_count_once(tmp_path, monkeypatch, recwarn):
    written(tmp_path / "out", [record(1), record(2, seed=1)])
    (tmp_path / "link").symlink_to(tmp_path / "out")
    monkeypatch.setenv("HOME", str(tmp_path))
    frame = load_results("~/out", tmp_path, tmp_path / "out" / "1", tmp_path / "link")
    assert frame["accuracy"].tolist() == [1, 2] and not recwarn


def test_a_missing_or_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="no folder"):
        load_results(tmp_path / "absent")
    with pytest.raises(InputError, match="no records"):
        load_results(FORMAT_1, tmp_path)
