"""The figures draw the numbers that the tables hold, and only what can be read."""

import json
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest

from retta.report.figures import figures_of
from retta.report.report import Report
from retta.report.spec import TableSpec
from tests.report.invented import natural, record, swept, visit, written

Drawn = namedtuple("Drawn", ["figure", "caption"])


def figures(records, kinds=(), keys=(), **spec):
    report = Report(records, {})
    found = figures_of(report.frame, report.tables(TableSpec(**spec)), kinds, keys)
    return {" ".join(name.split()): Drawn(*each) for name, each in found}


def panels(*arguments, **spec):
    return {name: each.figure.axes[0] for name, each in figures(*arguments, **spec).items()}


def test_sensitivity_has_the_mean_and_one_deviation_and_keeps_held_out_apart():
    scores = {1e-4: [10, 12, 14], 1e-2: [30, 31, 32]}
    records = [swept(a, s, lr=lr) for lr, some in scores.items() for s, a in enumerate(some)]
    records += [swept(lr, corruption="spatter", lr=lr) for lr in scores]
    drawn = figures(records, ["sensitivity"], metric=["error"])
    tested, held_out = drawn["sensitivity lr"], drawn["sensitivity lr held-out corruptions"]
    (panel,) = tested.figure.axes
    assert panel.lines[0].get_xydata().tolist() == [[1e-4, 88], [1e-2, 69]]
    assert set(panel.collections[0].get_paths()[0].vertices[:, 1]) == {86, 90, 68, 70}
    assert (panel.get_xscale(), panel.get_xlabel()) == ("log", "Learning rate")
    assert tested.figure.get_figwidth() == 3.25
    assert "deviation" in tested.caption and "ring" not in tested.caption
    assert "deviation" not in held_out.caption and "ring" in held_out.caption
    assert held_out.figure.axes[0].collections[-1].get_offsets().tolist() == [[1e-2, 99.99]]


def test_a_figure_has_one_protocol_and_the_domains_that_its_points_share():
    records = [swept(10 * lr, lr=lr) for lr in (1, 2)] + [swept(90, 0, "snow", lr=2)]
    source = {"settings.method._target_": "retta.Source", "generated": True}
    records += [
        record(a, severity=s, method="source", changes=source) for a, s in ((75, 1), (5, 5))
    ]
    with pytest.warns(UserWarning, match="keeps those that all of them have: fog"):
        (panel,) = panels(records, ["sensitivity"], ["lr"]).values()
    assert [list(line.get_ydata()) for line in panel.lines] == [[5, 5], [10, 20]]


def test_a_rate_that_follows_the_batch_size_splits_no_line():
    records = [swept(size, batch_size=size) for size in (4, 8, 16)]
    for each in records:
        each.settings["lr"] = each.accuracy / 100
    (panel,) = panels(records).values()
    assert [line.get_xydata().tolist() for line in panel.lines] == [[[4, 4], [8, 8], [16, 16]]]


def test_the_heat_map_has_each_pair_in_its_place():
    records = [swept(10 * a + b, lr=a, method__plpd_threshold=b) for a in (3, 1, 2) for b in (5, 4)]
    (panel,) = panels(records, ["heat_map"], ["lr", "method.plpd_threshold"]).values()
    assert panel.images[0].get_array().tolist() == [[14, 24, 34], [15, 25, 35]]
    assert [panel.get_xlabel(), panel.get_ylabel()] == ["Learning rate", "Plpd threshold"]


def test_many_methods_get_a_named_panel_each_and_an_axis_has_two_ticks():
    records = [swept(lr, method=name, lr=lr) for name in "abcdefghi" for lr in (2, 9, 25)]
    (drawn,) = figures(records, ["sensitivity"]).values()
    assert [(p.get_title(), len(p.lines)) for p in drawn.figure.axes] == [
        (n, 1) for n in "abcdefghi"
    ]
    assert sum(2 <= tick <= 25 for tick in drawn.figure.axes[-1].get_xticks()) >= 2


def test_a_switch_and_the_papers_plots_are_drawn_only_on_request(tmp_path):
    records = written(tmp_path, [swept(1 + on, method__tcc=on) for on in (False, True)])
    for each in records:
        summary = {"energy": [-3, -4], "entropy": [1, 2], "mean_by_rank": [3, 1, 0]}
        (each.folder / "logits.json").write_text(json.dumps(summary))
    assert set(figures(records)) == {"cost"}
    assert set(figures(records, ["all"])) == {
        *("cost", "sensitivity method.tcc", "energy_entropy", "top_logits")
    }


def test_along_a_stream_and_against_cost():
    stream = ("snow", "fog")
    records = [
        record(score + 10 * n + i, name, method=method, changes=visit(n, stream), seconds=seconds)
        for method, score, seconds in (("tent", 0, 1), ("deyo", 50, 3))
        for n in (2, 1)
        for i, name in enumerate(stream)
    ]
    drawn = panels(records)
    assert drawn["along_stream"].lines[0].get_ydata().tolist() == [10, 11, 20, 21]
    points = [line.get_xydata()[0] for line in drawn["cost"].lines]
    assert np.allclose(points, [[1000 / 48, 15.5], [3000 / 48, 65.5]])


def test_the_differences_figure_shows_the_paired_table():
    records = [record(a, seed=seed) for seed, a in enumerate([40, 50, 60])]
    records += [record(a, seed=seed, method="tent") for seed, a in enumerate([41, 52, 63])]
    (panel,) = panels(records, ["differences"], table="paired", against="deyo").values()
    _, interval, point = panel.lines
    assert [*interval.get_xdata(), *point.get_xdata()] == pytest.approx([-0.484, 4.484, 2], 1e-3)
    assert panel.get_yticklabels()[point.get_ydata()[0]].get_text() == "tent"


def test_the_reliability_diagram_pools_the_cells_that_all_methods_have(tmp_path):
    cells = [record(1), record(1, "snow"), record(1, "frost"), record(1, method="tent")]
    for each in written(tmp_path, [*cells, record(1, "snow", method="tent")]):
        right = {"fog": 2, "snow": 8, "frost": 0}[each.domain]
        bins = {"inputs": [4, 20, 20], "confidence": [1, 12.4, 18], "correct": [0, right, 20]}
        (each.folder / "logits.json").write_text(json.dumps({"energy": [1], "bins": bins}))
        cells.append(each)
    (panel,) = panels(cells[4:], ["reliability"]).values()
    for line in panel.lines[1:]:
        assert line.get_xydata().ravel() == pytest.approx([62, 25, 90, 100])
    assert len(panel.lines) == 3


def test_the_figure_of_lambda1_has_a_point_for_each_visit(tmp_path):
    stream = ("sketch", "$art")
    records = [natural(1, name, changes=visit(n, stream)) for n in (1, 2) for name in stream]
    records = written(tmp_path, records)
    for number, each in enumerate(records):
        trace = {"step": [1, 2], "samples": 8, "accuracy": 1, "entropy": 1, "lambda1": number / 4}
        pd.DataFrame(trace).to_csv(each.folder / "trace.csv")
    drawn = panels(records, ["all"])
    assert set(drawn) == {"along_stream", "balance", "lambda1", "stream"}
    ticks = drawn["lambda1"].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == [*stream, "sketch (2)", "$art (2)"]
    assert list(drawn["lambda1"].lines[0].get_ydata()) == [0, 0.25, 0.5, 0.75]


@pytest.mark.parametrize(
    ("is_reset", "points"),
    [(False, [[1, 0], [2, 1], [3, 10], [4, 11]]), (True, [[1, 5], [2, 6]])],
)
def test_the_balance_is_drawn_against_the_steps_since_the_reset(is_reset, points, tmp_path):
    stream = ("sketch", "art")
    records = [natural(1, name, changes={} if is_reset else visit(1, stream)) for name in stream]
    for number, each in enumerate(records := written(tmp_path, records)):
        trace = {"step": [1, 2], "samples": 8, "ssm_share": [10 * number, 10 * number + 1]}
        pd.DataFrame(trace).to_csv(each.folder / "trace.csv")
    (panel,) = panels(records, ["balance"]).values()
    assert panel.lines[0].get_xydata().tolist() == points


def test_the_severity_can_be_plotted_against():
    records = [record(90 - 10 * level, severity=level) for level in (1, 3, 5)]
    (panel,) = panels(records, keys=["severity"]).values()
    assert panel.lines[0].get_xydata().tolist() == [[1, 80], [3, 60], [5, 40]]
