"""Reports over natural domains, repeated visits and users' each code."""

import re

import pytest

from retta.data.domain import Domain
from retta.errors import InputError
from retta.report import render
from retta.report.frame import frame_of
from retta.report.report import Report, results
from tests.report.invented import (
    as_frame,
    natural,
    record,
    table_of,
    visit,
    whole,
)


def heads(table):
    return [column.head for column in table.columns]


def labels(table):
    return [[row.label for row in section.rows] for section in table.sections]


def test_domains_of_different_sizes_share_a_row_in_alphabetical_order():
    records = [natural(10, "sketch"), natural(20, "Real World"), natural(60, "art")]
    table = table_of(records)
    assert heads(table) == ["art", "Real World", "sketch", "Avg. of 3"]
    assert as_frame(table).loc["deyo", "average"] == 30
    unfinished = results(records, [Domain("art"), Domain("fog")])[0]
    assert as_frame(unfinished).loc["deyo", ["fog", "average"]].isna().all()
    assert "every one of its domains" in render.terminal(unfinished)
    short = natural(10, "art", changes={"settings.samples": 500})
    assert [s.caption for s in table_of([*records, short]).sections] == ["", "500 samples"]


def test_each_visit_has_a_column_in_the_streams_order():
    stream = ("sketch", "art")
    cells = [(1, "art", 20), (2, "art", 50), (1, "sketch", 10), (2, "sketch", 40)]
    table = table_of([natural(a, name, changes=visit(n, stream)) for n, name, a in cells])
    assert heads(table) == ["sketch", "art", "sketch (2)", "art (2)", "Avg. of 4"]
    assert [cell.value for cell in table.sections[0].rows[0].cells] == [10, 20, 40, 50, 30]
    assert "no reset between domains in recurring runs" in render.terminal(table)


def test_a_protocol_without_second_visits_keeps_its_average():
    records = [record(10 * n, name, changes=visit(n)) for n in (1, 2) for name in ("fog", "snow")]
    table = table_of([*records, record(1), record(3, "snow")])
    assert heads(table) == ["Snow", "Fog", "Snow (2)", "Fog (2)", "Avg."]
    assert as_frame(table).loc["deyo", "average"].tolist() == [2, 15]


def test_a_clean_pass_stands_under_the_natural_domain_that_it_follows():
    clean = {"domain": "none", "corruption": "none", "after": "art", "stream_length": 7}
    table = table_of([natural(10, "art"), natural(90, "art", changes=clean)])
    assert as_frame(table)["art"].to_dict() == {"deyo": 10, "deyo, clean after": 90}
    assert len(table.sections) == 1


def test_data_sets_are_averaged_apart_even_if_their_domains_have_our_names():
    ours = [natural(10, "fog"), natural(20, "average"), natural(60, "seeds")]
    records = whole(50, method="tent") + ours
    one = table_of(records)
    frame = as_frame(one)
    assert frame.loc["tent", ["fog", "average"]].tolist() == [50, 50]
    keys = ["fog (domain)", "average (domain)", "seeds (domain)", "average"]
    assert frame.loc["deyo", keys].tolist() == [10, 20, 60, 30]
    assert "–" not in render.terminal(one)
    assert [len(table.columns) for table in results(records)] == [16, 4]
    summary = table_of(records, "summary")
    assert as_frame(summary).select_dtypes(float).sum(axis=1).to_dict() == {"deyo": 30, "tent": 50}
    assert labels(table_of(records, "cost")) == [["tent"], ["deyo"]]


def test_visits_are_paired_with_each_other():
    records = [natural(10 * n, "art", changes=visit(n, ["art"])) for n in (1, 2)]
    records += [natural(n**4, "art", method="tent", changes=visit(n, ["art"])) for n in (1, 2)]
    table = table_of(records, "paired", against="tent")
    assert as_frame(table).loc["deyo", ["difference", "better"]].tolist() == [6.5, "2 of 2"]
    assert "over the domains" in table.notes[0]


def test_no_mce_for_natural_domains_or_a_recurring_stream():
    again = [r for n in (1, 2) for s in range(1, 6) for r in whole(5, severity=s, changes=visit(n))]
    for records in (again, [natural(1, "fog")]):
        with pytest.raises(InputError, match="mce needs"):
            table_of(records, "mce")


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
    assert named in render.terminal(table_of([first, edited]))
    assert len(frame_of([first, edited]).drop(columns="accuracy").drop_duplicates()) == 2
    alike = table_of([first, record(30, seed=1, changes={key: value("a" * 64)})])
    assert as_frame(alike).loc["deyo", "fog"] == 20 and "aaaa" not in render.terminal(alike)


def test_a_record_without_a_digest_of_contents_causes_no_split():
    records = [record(10, changes={"hashes.contents": "a"}), record(30, seed=1)]
    assert as_frame(table_of(records)).loc["deyo", "fog"] == 20


def test_each_domain_may_have_its_own_contents():
    records = [record(1, name, changes={"hashes.contents": name}) for name in ("fog", "snow")]
    assert len(table_of(records).sections) == 1


def test_a_retitled_method_is_one_row():
    table = table_of([record(10), record(30, seed=1, changes={"settings.method.title": "A"})])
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
    records = [record(1, changes={"settings.method": method} | each) for each in ({}, live)]
    text = render.document([each.table for each in Report(records, {}).usual()], "terminal")
    assert len(re.findall(r"^Mine +\w", text, re.MULTILINE)) == 4 and "no reset" in text
    assert frame_of(records)["scenario.order.k"].max() == 2
