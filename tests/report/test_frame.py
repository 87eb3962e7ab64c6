import random
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from retta.errors import InputError
from retta.report.frame import frame_of, load_results
from tests.report.invented import FORMAT_1, natural, record, visit, written

FIXED = [
    *("method", "label", "domain", "corruption", "severity", "seed", "visit", "after", "held_out"),
    *("accuracy", "top5_accuracy", "calibration_error", "collapsed", "constant", "samples"),
    *("damaged", "updates", "updated_share", "seconds", "model", "data", "scenario", "version"),
    *("notes", "assumptions", "folder"),
]


def test_a_released_record_opens_without_torch():
    code = "import sys; from retta.report.frame import load_results; load_results(sys.argv[1]); "
    subprocess.run(
        [sys.executable, "-c", code + "assert 'torch' not in sys.modules", FORMAT_1], check=True
    )
    frame = load_results(str(FORMAT_1))
    assert list(frame) == FIXED
    row = frame.drop(columns=["after", "seconds", "calibration_error"]).iloc[0].tolist()
    assert row == [
        *(
            "deyo",
            "DeYO",
            "fog",
            "fog",
            5,
            0,
            1,
            False,
            pytest.approx(1900 / 48),
            pytest.approx(4400 / 48),
        ),
        *(False, False, 48, 0, 6, 1, "pocket_bn", "pocket", "mild", "0.1.0"),
        *("The learning rate was changed with lr=0.001.", ""),
        str(FORMAT_1.resolve() / "deyo" / "fog-5-seed0-2648eafe5d"),
    ]


def test_no_records_give_the_fixed_columns():
    frame = frame_of([])
    assert list(frame) == FIXED and frame.empty and frame["severity"].dtype == "Int64"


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
    records = [own | {"accuracy": number} for number, own in enumerate(records)]
    random.Random(0).shuffle(records)
    monkeypatch.chdir(tmp_path)
    located = written(Path("out"), records)
    frame = load_results("out")
    assert frame["accuracy"].tolist() == list(range(20))
    assert frame["severity"].isna().tolist() == [True] * 4 + [False] * 16
    pd.testing.assert_frame_equal(frame, frame_of(located[::-1]))
    bare = frame_of(records[::-1])
    pd.testing.assert_frame_equal(frame.drop(columns="folder"), bare.drop(columns="folder"))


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
