"""No table, in any format, hides what is wrong with a number."""

import re

import pytest

from retta.data.domain import FAMILIES
from retta.report import render
from retta.report.contents import tables_of
from retta.report.frame import frame_of, load_results
from retta.report.paired import paired_table
from retta.report.sheet import sheet_of
from tests.report.invented import accuracy_table, as_frame, natural, record, whole, written

FAILED = {"domain": "none", "samples": 300, "accuracy": 11.3, "chance": 10.0, "passed": False}
REVISED = {"versions.revision": "abc123"}
# For each: the changes to one record, its mark, and what must be said.
FAULTS = {
    "no updates": ({"counts.updates": 0}, "§", "0% of steps updated"),
    "few updates": ({"counts.steps": 200}, "§", "3% of steps updated"),
    "not finite": ({"counts.updates": 3, "counts.skipped_non_finite": 3}, "§", "3 not finite"),
    "collapsed": ({"collapsed": True}, "†", "collapsed to a few classes"),
    "constant": ({"constant": True}, "°", "predicts one class"),
    "chance": ({"chance_check": FAILED}, "¶", "11.3% on 300 inputs.* 10%.*input size.*class order"),
    "damaged": ({"damaged": 2}, "", r"2 damaged image\(s\) were skipped"),
    "rate": ({"default_lr": 0.5}, "", r"lr=0.00025 \(default 0.5\)"),
    "version": (REVISED, "", r"versions of retta.*0\.1\.0, 0\.1\.0\+abc123"),
    "torch": ({"versions.torch": "2.5"}, "", r"versions of torch.*2\.14\.1, 2\.5"),
    "code": ({"hashes.source": {"method": "abc"}}, "", "versions of your code"),
}


@pytest.fixture(scope="module")
def sound():
    return [
        r for s in range(1, 6) for m in ("deyo", "tent") for r in whole(50, severity=s, method=m)
    ]


def every_table(records):
    sheet = sheet_of(records)
    tables = [tables_of(sheet, name)[0] for name in ("accuracy", "summary", "mce")]
    return [*tables, paired_table(sheet, "tent")]


def marks_by_row(table):
    found = {}
    for row in (row for section in table.sections for row in section.rows):
        found[row.label] = found.get(row.label, set()) | {*"".join(c.marks for c in row.cells)}
    return found


def with_fog(sound, changes):
    others = [r for r in sound if (r["method"], r["domain"], r["severity"]) != ("deyo", "fog", 5)]
    return [*others, record(50, changes=changes)]


@pytest.mark.parametrize("fault", FAULTS)
def test_each_table_marks_the_row_and_says_why(sound, fault):
    changes, mark, said = FAULTS[fault]
    tables = every_table(with_fog(sound, changes))
    assert marks_by_row(tables[0])["deyo: difference"] == {*mark}
    for table in tables:
        assert (marks_by_row(table)["deyo"], marks_by_row(table)["tent"]) == ({*mark}, set())
        assert re.search(said, render.markdown(table), re.DOTALL)
        notes = as_frame(table)["notes"].dropna()
        assert list(notes.index) == ["deyo"] and re.search(said, notes.item())


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("form", ["terminal", "latex"])
def test_each_format_says_it(fault, form):
    changes, _, said = FAULTS[fault]
    text = render.document([accuracy_table([record(1, "snow"), record(1, changes=changes)])], form)
    assert re.search(said, " ".join(text.replace(r"\%", "%").split()))


def test_sound_runs_have_no_marks_and_no_notes(sound):
    passed = {"chance_check": FAILED | {"passed": True}, "default_lr": 2.5e-4, **REVISED}
    passed |= {"overrides": ["lr=2.5e-4"], "hashes.source": {"method": "abc"}}
    for table in [*every_table(sound), accuracy_table(whole(50, changes=passed))]:
        assert "notes" not in as_frame(table) and as_frame(table)["flags"].isna().all()


def test_a_difference_from_a_doubtful_row_is_marked(sound):
    table = paired_table(sheet_of(with_fog(sound, {"counts.updates": 0})), "deyo")
    assert as_frame(table)["flags"].dropna().to_dict() == {
        "deyo": "accuracy§",
        "tent": "difference§",
    }


def test_the_frame_says_it_too():
    changes = {
        "counts.steps": 200,
        "damaged": 2,
        "chance_check": FAILED,
        "assumptions": ["A.", "B."],
    }
    frame = frame_of([record(1, changes=changes | REVISED), record(1, "spatter")])
    columns = ["updated_share", "damaged", "held_out", "version", "assumptions"]
    assert frame[columns].values.tolist() == [
        [0.03, 2, False, "0.1.0+abc123", "A. B."],
        [1, 0, True, "0.1.0", ""],
    ]
    assert re.search("3% updated.*chance check.*2 damaged", frame["notes"][0])
    assert frame["notes"][1] == ""


@pytest.mark.parametrize(
    ("method", "changes", "share"),
    [
        ("norm", {"adapted": [], "counts.updates": 0, "default_lr": 0.5}, None),
        ("memo", {"counts.episodes": 48, "counts.updates": 48}, 1),
        ("roid", {"settings.batch_size": 1, "settings.method.window": 64, "counts.steps": 400}, 1),
    ],
)
def test_a_method_is_judged_by_the_updates_that_it_is_meant_to_make(method, changes, share):
    frame = frame_of([record(1, method=method, changes=changes)])
    assert frame["notes"].item() == "" and frame["updated_share"].fillna(-1).item() == (share or -1)


def test_one_bad_step_in_many_is_not_rounded_away():
    counts = {"counts.steps": 50_000, "counts.updates": 49_999, "counts.skipped_non_finite": 1}
    assert "99.9% of steps" in render.terminal(accuracy_table([record(1, changes=counts)]))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"overrides": ["lr=2.5e-4"]}, "lr=0.00025"),
        ({"overrides": ["model.lr=2.5e-4"], "default_lr": 2.5e-4}, "model.lr=2.5e-4"),
    ],
)
def test_a_rate_that_the_default_cannot_show_is_found_in_the_command(changes, said):
    assert f"The learning rate was changed: deyo with {said}." in (
        accuracy_table([record(1, changes=changes)]).notes
    )


def test_each_default_is_said_once():
    older = {"overrides": ["lr=2.5e-4"]}
    changes = [older, older | {"default_lr": 0.1}, older | {"default_lr": 0.2}]
    table = accuracy_table([record(1, seed=i, changes=own) for i, own in enumerate(changes)])
    assert (
        as_frame(table)
        .loc["deyo", "notes"]
        .endswith("changed with lr=0.00025 (default 0.1); with lr=0.00025 (default 0.2).")
    )


def test_source_is_never_collapsed_even_in_an_older_record(tmp_path):
    written(
        tmp_path, [record(1, method=m, changes={"collapsed": True}) for m in ("source", "tent")]
    )
    assert load_results(tmp_path)["collapsed"].tolist() == [False, True]


@pytest.mark.parametrize("tests", [15, 2])
def test_held_out_corruptions_stand_apart(tests):
    records = whole(40)[:tests] + whole(30, method="tent")[:tests]
    records += [record(90, name) for name in FAMILIES["Held out"]]
    records += [record(20, name, method="tent") for name in FAMILIES["Held out"]]
    sheet = sheet_of(records)
    accuracy, summary = (as_frame(*tables_of(sheet, name)) for name in ("accuracy", "summary"))
    assert accuracy.loc["deyo", ["average", "held_out_average"]].tolist() == [40, 90]
    assert summary.loc["deyo", ["average", "held-out corruptions"]].tolist() == [40, 90]
    paired = as_frame(paired_table(sheet, "tent")).loc["deyo"]
    is_held_out = paired["protocol"].str.contains("held-out")
    assert dict(zip(is_held_out, paired["difference"], strict=True)) == {False: 10, True: 70}


def test_the_paired_mean_leaves_out_the_clean_set_as_the_average_does():
    clean = {"domain": "none", "corruption": "none"}
    records = [natural(a, "art", method=m) for a, m in ((10, "tent"), (15, "deyo"))]
    records += [natural(a, "x", method=m, changes=clean) for a, m in ((90, "tent"), (10, "deyo"))]
    assert as_frame(paired_table(sheet_of(records), "tent")).loc["deyo", "difference"] == 5


def test_rows_that_a_table_cannot_hold_are_named(sound):
    records = [*sound, record(1, method="sar", changes={"settings.batch_size": 2})]
    _, _, mce, paired = every_table(records)
    assert all(re.match("Left out.*: sar .*batch 2", table.notes[-1]) for table in (mce, paired))


def test_unequal_seeds_are_said(sound):
    again = [own | {"seed": 1} for own in sound if own["method"] == "deyo"]
    accuracy, _, mce, _ = every_table(sound + again)
    assert marks_by_row(mce) == {"tent": {"‡"}, "deyo": set()}
    assert "different seeds" not in render.terminal(accuracy)
    apart = accuracy_table([record(1), record(2, seed=1, method="tent")])
    assert "different seeds" in render.terminal(apart)


def rows_of(records):
    table = accuracy_table(records)
    found = (row.cells[:2] for section in table.sections for row in section.rows)
    return sorted(sorted(cell.value or 0 for cell in cells) for cells in found)


@pytest.mark.parametrize("key", ["hashes.inputs", "hashes.contents"])
def test_equal_data_stays_together_beside_other_data(key):
    a, b = ({key: digest, "generated": True} for digest in "ab")
    records = [record(1, changes=a), record(2, "snow", changes=a), record(3, changes=b)]
    assert rows_of(records) == [[0, 3], [1, 2]]


def test_corruptions_of_different_images_share_no_average():
    a, b = ({"hashes.contents": digest, "on_the_fly": True, "generated": True} for digest in "ab")
    assert rows_of([record(1, changes=a), record(2, "snow", changes=b)]) == [[0, 1], [0, 2]]


def test_a_clash_in_one_section_splits_no_other():
    small = {"settings.batch_size": 2}
    records = [natural(1, "art"), natural(2, "art", changes={"hashes.inputs": "other"})]
    records += [natural(3, "art", changes=small), natural(4, "sketch", changes=small)]
    assert rows_of(records) == [[0, 1], [0, 2], [3, 4]]


def test_no_mce_is_made_from_two_versions_of_the_users_code(sound):
    records = [
        own | {"hashes": own["hashes"] | {"source": {"order": "ab"[own["severity"] > 2]}}}
        if own["method"] == "deyo"
        else own
        for own in sound
    ]
    assert list(as_frame(*tables_of(sheet_of(records), "mce")).index) == ["tent"]


def test_eata_on_other_clean_images_is_another_row():
    records = [record(i, seed=i, changes={"hashes.clean_contents": "ab"[i]}) for i in (0, 1)]
    assert frame_of(records)["label"].tolist() == ["deyo clean=a", "deyo clean=b"]
