"""The figures for a paper draw the numbers that the tables hold."""

import json

import numpy as np
import pytest
import torch

from retta.report.figures import of_protocols, of_settings
from retta.report.metric import ACCURACY, METRICS
from retta.report.sheet import sheet_of
from retta.runs.metrics import Calibration
from tests.report.invented import record, visit, written


def swept(accuracy, seed=0, corruption="fog", **settings):
    changes = {f"settings.{key.replace('__', '.')}": value for key, value in settings.items()}
    words = [f"{key.replace('__', '.')}={value}" for key, value in settings.items()]
    return record(accuracy, corruption, seed, changes=changes | {"overrides": words})


def panels(sketches):
    found = {" ".join(own.name.split()): own.figure for own in sketches}
    assert {figure.get_figwidth() for figure in found.values()} == {3.25}
    return {name: figure.axes[0] for name, figure in found.items()}


def test_sensitivity_has_the_mean_and_one_deviation_and_keeps_held_out_apart():
    scores = {1e-4: [10, 12, 14], 1e-2: [30, 31, 32]}
    records = [swept(a, s, lr=lr) for lr, own in scores.items() for s, a in enumerate(own)]
    records += [swept(99, corruption="spatter", lr=lr) for lr in scores]
    drawn = panels(of_settings(sheet_of(records), METRICS["error"], ["sensitivity"], []))
    panel = drawn["sensitivity lr"]
    assert panel.lines[0].get_xydata().tolist() == [[1e-4, 88], [1e-2, 69]]
    assert set(panel.collections[0].get_paths()[0].vertices[:, 1]) == {86, 90, 68, 70}
    assert panel.get_xscale() == "log" and len(drawn) == 2


def test_a_figure_has_one_protocol_and_the_domains_that_its_points_share():
    records = [swept(10 * lr, lr=lr) for lr in (1, 2)] + [swept(90, 0, "snow", lr=2)]
    source = {"settings.method._target_": "retta.Source"}
    records += [
        record(a, severity=s, method="source", changes=source) for a, s in ((75, 1), (5, 5))
    ]
    with pytest.warns(UserWarning, match="keeps those that all of them have: fog"):
        (panel,) = panels(
            of_settings(sheet_of(records), ACCURACY, ["sensitivity"], ["lr"])
        ).values()
    assert [list(line.get_ydata()) for line in panel.lines] == [[10, 20], [5, 5]]


def test_a_rate_that_follows_the_batch_size_splits_no_line():
    records = [swept(size, batch_size=size) for size in (4, 8, 16)]
    for own in records:
        own["settings"]["lr"] = own["accuracy"] / 100
    (panel,) = panels(of_settings(sheet_of(records), ACCURACY, ["sensitivity"], [])).values()
    assert [line.get_xydata().tolist() for line in panel.lines] == [[[4, 4], [8, 8], [16, 16]]]


def test_the_heat_map_has_each_pair_in_its_place():
    records = [swept(10 * a + b, lr=a, method__plpd_threshold=b) for a in (3, 1, 2) for b in (5, 4)]
    keys = ["lr", "method.plpd_threshold"]
    (panel,) = panels(of_settings(sheet_of(records), ACCURACY, ["heat_map"], keys)).values()
    assert panel.images[0].get_array().tolist() == [[14, 24, 34], [15, 25, 35]]
    assert [panel.get_xlabel(), panel.get_ylabel()] == keys


def test_along_a_stream_and_against_cost():
    stream = ("snow", "fog")
    records = [
        record(score + 10 * n + i, name, method=method, changes=visit(n, stream) | timed)
        for method, score, timed in (("tent", 0, {"seconds": 1}), ("deyo", 50, {"seconds": 3}))
        for n in (2, 1)
        for i, name in enumerate(stream)
    ]
    drawn = panels(of_protocols(sheet_of(records), ACCURACY, ["along_stream", "cost"]))
    assert drawn["along_stream"].lines[0].get_ydata().tolist() == [10, 11, 20, 21]
    each = 1000 / records[0]["samples"]
    points = [line.get_xydata()[0] for line in drawn["cost"].lines]
    assert np.allclose(points, [[each, 15.5], [3 * each, 65.5]])


def test_the_reliability_diagram_of_known_confidences(tmp_path):
    calibration = Calibration()
    for confidence, right in ((0.62, 5), (0.9, 20)):
        logits = torch.tensor([confidence, 1 - confidence]).double().log().repeat(20, 1)
        calibration.update(logits, (torch.arange(20) >= right).long())
    (own,) = written(tmp_path, [record(1)])
    (own["folder"] / "logits.json").write_text(json.dumps({"energy": [1]} | calibration.bins()))
    (panel,) = panels(of_protocols(sheet_of([own]), ACCURACY, ["reliability"])).values()
    assert panel.lines[1].get_xydata().ravel() == pytest.approx([62, 25, 90, 100])
    calibration.in_bin.zero_()  # as after a checkpoint that lacked the bins
    assert calibration.bins() == {}
