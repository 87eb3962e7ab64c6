"""Reports over natural domains, repeated visits and users' own code."""

import re

import pandas as pd
import pytest

from retta.errors import InputError
from retta.report import render
from retta.report.contents import tables_of
from retta.report.figures import KINDS, of_protocols
from retta.report.frame import frame_of
from retta.report.metric import ACCURACY
from retta.report.paired import paired_table
from retta.report.sheet import sheet_of
from tests.report.invented import accuracy_table, as_frame, natural, record, visit, whole, written


def heads(table):
    return [column.head for column in table.columns]


def labels(table):
    return [[row.label for row in section.rows] for section in table.sections]


def test_domains_of_different_sizes_share_a_row_in_alphabetical_order():
    records = [natural(10, "sketch"), natural(20, "Real World"), natural(60, "art")]
    table = accuracy_table(records)
    assert heads(table) == ["art", "Real World", "sketch", "Avg. of 3"]
    assert as_frame(table).loc["deyo", "average"] == 30
    unfinished = accuracy_table(records, ["art", "fog"])
    assert as_frame(unfinished).loc["deyo", ["fog", "average"]].isna().all()
    assert "every one of its domains" in render.terminal(unfinished)
    short = natural(10, "art", changes={"settings.samples": 500})
    assert [s.caption for s in accuracy_table([*records, short]).sections] == ["500 samples", ""]


def test_each_visit_has_a_column_in_the_streams_order():
    stream = ("sketch", "art")
    cells = [(1, "art", 20), (2, "art", 50), (1, "sketch", 10), (2, "sketch", 40)]
    table = accuracy_table([natural(a, name, changes=visit(n, stream)) for n, name, a in cells])
    assert heads(table) == ["sketch", "art", "sketch (2)", "art (2)", "Avg. of 4"]
    assert [cell.value for cell in table.sections[0].rows[0].cells] == [10, 20, 40, 50, 30]
    assert "no reset between domains in recurring runs" in render.terminal(table)


def test_a_protocol_without_second_visits_keeps_its_average():
    records = [record(10 * n, name, changes=visit(n)) for n in (1, 2) for name in ("fog", "snow")]
    table = accuracy_table([*records, record(1), record(3, "snow")])
    assert heads(table) == ["Snow", "Fog", "Snow (2)", "Fog (2)", "Avg."]
    assert as_frame(table).loc["deyo", "average"].tolist() == [2, 15]


def test_a_clean_pass_stands_under_the_natural_domain_that_it_follows():
    clean = {"domain": "none", "corruption": "none", "after": "art", "stream_length": 7}
    table = accuracy_table([natural(10, "art"), natural(90, "art", changes=clean)])
    assert as_frame(table)["art"].to_dict() == {"deyo": 10, "deyo, clean after": 90}
    assert len(table.sections) == 1


def test_data_sets_are_averaged_apart_even_if_their_domains_have_our_names():
    own = [natural(10, "fog"), natural(20, "average"), natural(60, "seeds")]
    sheet = sheet_of(whole(50, method="tent") + own)
    (one,) = tables_of(sheet, "accuracy", apart=False)
    frame = as_frame(one)
    assert frame.loc["tent", ["fog", "average"]].tolist() == [50, 50]
    keys = ["fog (domain)", "average (domain)", "seeds (domain)", "average"]
    assert frame.loc["deyo", keys].tolist() == [10, 20, 60, 30]
    assert "–" not in render.terminal(one)
    assert [len(table.columns) for table in tables_of(sheet, "accuracy")] == [16, 4]
    (summary,) = tables_of(sheet, "summary")
    assert as_frame(summary).select_dtypes(float).sum(axis=1).to_dict() == {"deyo": 30, "tent": 50}
    assert labels(*tables_of(sheet, "cost")) == [["tent"], ["deyo"]]


def test_visits_are_paired_with_each_other():
    records = [natural(10 * n, "art", changes=visit(n, ["art"])) for n in (1, 2)]
    records += [natural(n**4, "art", method="tent", changes=visit(n, ["art"])) for n in (1, 2)]
    table = paired_table(sheet_of(records), "tent")
    assert as_frame(table).loc["deyo", ["difference", "better"]].tolist() == [6.5, "2 of 2"]
    assert "over the domains" in table.notes[0]


def test_no_mce_for_natural_domains_or_a_recurring_stream():
    again = [r for n in (1, 2) for s in range(1, 6) for r in whole(5, severity=s, changes=visit(n))]
    for records in (again, [natural(1, "fog")]):
        with pytest.raises(InputError, match="mCE needs"):
            tables_of(sheet_of(records), "mce")


def test_the_figure_of_lambda1_has_a_point_for_each_visit(tmp_path):
    stream = ("sketch", "$art")
    records = [natural(1, name, changes=visit(n, stream)) for n in (1, 2) for name in stream]
    records = written(tmp_path / "out", records)
    for number, own in enumerate(records):
        trace = {"step": [1, 2], "samples": 8, "accuracy": 1, "entropy": 1, "lambda1": number / 4}
        pd.DataFrame(trace).to_csv(own["folder"] / "trace.csv")
    figures = {
        own.name.strip(): own.figure for own in of_protocols(sheet_of(records), ACCURACY, KINDS)
    }
    assert set(figures) == {"along_stream", "lambda1", "stream"}
    (panel,) = figures["lambda1"].axes
    assert [t.get_text() for t in panel.get_xticklabels()] == [*stream, "sketch (2)", "$art (2)"]
    assert list(panel.lines[0].get_ydata()) == [0, 0.25, 0.5, 0.75]


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("hashes.source", lambda digest: {"method": digest}, "deyo code=bbbbbbbb "),
        ("hashes.source", lambda digest: {"order": digest}, "code.order bbbbbbbb\n"),
        ("hashes.contents", str, "contents bbbbbbbb\n"),
    ],
)
def test_digests_set_records_apart_only_in_a_conflict(key, value, named):
    first = record(10, changes={key: value("a" * 64)})
    edited = record(30, changes={key: value("b" * 64)})
    assert named in render.terminal(accuracy_table([first, edited]))
    assert len(frame_of([first, edited]).drop(columns="accuracy").drop_duplicates()) == 2
    with_old = accuracy_table([first, record(30, seed=1)])
    assert as_frame(with_old).loc["deyo", "fog"] == 20 and "aaaa" not in render.terminal(with_old)


def test_each_domain_may_have_its_own_contents():
    records = [record(1, name, changes={"hashes.contents": name}) for name in ("fog", "snow")]
    assert len(accuracy_table(records).sections) == 1


def test_a_retitled_method_is_one_row():
    table = accuracy_table([record(10), record(30, seed=1, changes={"settings.method.title": "A"})])
    assert as_frame(table).loc["A", "fog"] == 20


@pytest.mark.parametrize(
    "method",
    [
        {"name": "retta", "title": "Mine", "_target_": "retta.ReTTA"},
        {"name": "mine", "title": "Mine", "_target_": "m.Mine", "base": 2, "estimator": "x"},
        {"name": "retta", "title": "Mine", "_target_": "retta.ReTTA", "base": {"_target_": "m.B"}},
    ],
)
def test_live_objects_need_none_of_the_built_in_keys(method):
    parts = {"order": {"_target_": "m.order", "k": 2}, "schedule": {"_target_": "m.twice"}}
    live = {"settings.scenario": {"name": "mild", **parts}, "settings.stream": ["fog"]}
    live |= {"settings.model.input": {"shape": [3]}, "settings.lr": None}
    records = [record(1, changes={"settings.method": method} | own) for own in ({}, live)]
    text = render.document(tables_of(sheet_of(records)), "terminal")
    assert len(re.findall(r"^Mine +\w", text, re.MULTILINE)) == 4 and "in m.twice runs" in text
    assert frame_of(records)["scenario.order.k"].max() == 2
