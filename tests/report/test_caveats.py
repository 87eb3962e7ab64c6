"""No table, in any format, hides what is wrong with a number."""

import re
from dataclasses import replace

import pytest

from retta.data.domain import FAMILIES
from retta.report import render
from retta.report.frame import frame_of, load_results
from retta.report.layout import in_words
from retta.report.report import Report
from retta.report.spec import TableSpec
from tests.report.invented import as_frame, natural, record, swept, table_of, visit, whole, written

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
    "damaged": ({"damaged": 2}, "#", "2 damaged files were skipped"),
    "rate": ({"default_lr": 0.5}, "", r"lr=0.00025 \(default 0.5\)"),
    "version": (REVISED, "", r"versions of retta.*0\.1\.0, 0\.1\.0\+abc123"),
    "torch": ({"versions.torch": "2.5"}, "", r"versions of torch.*2\.14\.1, 2\.5"),
}


@pytest.fixture(scope="module")
def sound():
    return [
        r for s in range(1, 6) for m in ("deyo", "tent") for r in whole(50, severity=s, method=m)
    ]


def every_table(records):
    report = Report(records, {})
    specs = [*map(TableSpec, ("accuracy", "summary", "mce")), TableSpec("paired", against="tent")]
    return [report.tables(spec)[0].table for spec in specs]


def marks_by_row(table):
    found = {}
    for row in (row for section in table.sections for row in section.rows):
        found[row.label] = found.get(row.label, set()) | {*"".join(c.marks for c in row.cells)}
    return found


def with_fog(sound, changes):
    others = [r for r in sound if (r.method, r.domain, r.severity) != ("deyo", "fog", 5)]
    return [*others, record(50, changes=changes)]


@pytest.fixture(scope="module")
def faulty(sound):
    """The four tables of a sound row, and of a row for each fault that has it in one cell."""
    records = [each for each in sound if each.method == "tent"]
    for fault, (changes, _, _) in FAULTS.items():
        for severity in range(1, 6):
            records += whole(50, severity=severity, method=fault)
        records[-1] = record(50, "jpeg_compression", method=fault, changes=changes)
    return every_table(records)


@pytest.mark.parametrize("fault", FAULTS)
def test_each_table_marks_the_row_and_says_why_in_each_format(faulty, fault):
    _, mark, words = FAULTS[fault]
    for table in faulty:
        assert (marks_by_row(table)[fault], marks_by_row(table)["tent"]) == ({*mark}, set())
        (row,) = (
            row
            for part in table.sections
            for row in part.rows
            if row.label == fault and row.caveats
        )
        assert re.search(words, row.remark + in_words(row.caveats))
    for form in ("terminal", "markdown", "latex", "csv"):
        text = render.document([faulty[1]], form)
        assert re.search(words, " ".join(text.replace(r"\%", "%").split()))


def test_a_difference_from_the_published_row_keeps_the_marks():
    table = table_of([*whole(50)[1:], record(50, "gaussian_noise", collapsed=True)])
    assert marks_by_row(table) == {
        "deyo": {"†"},
        "deyo: published": set(),
        "deyo: difference": {"†"},
    }


def test_sound_runs_have_no_marks_and_no_notes(sound):
    passed = {"chance_check": FAILED | {"passed": True}, "default_lr": 2.5e-4, **REVISED}
    passed |= {"overrides": ["lr=2.5e-4"], "hashes.source": {"method": "abc"}}
    for table in [*every_table(sound), table_of(whole(50, changes=passed))]:
        assert "notes" not in as_frame(table) and as_frame(table)["flags"].isna().all()


def test_a_difference_from_a_doubtful_row_is_marked(sound):
    table = table_of(with_fog(sound, {"counts.updates": 0}), "paired", against="deyo")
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
    assert "99.9% of steps" in render.terminal(table_of([record(1, changes=counts)]))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"overrides": ["lr=2.5e-4"]}, "lr=2.5e-4"),
        ({"overrides": ["model.lr=2.5e-4"], "default_lr": 2.5e-4}, "model.lr=2.5e-4"),
    ],
)
def test_a_rate_that_the_default_cannot_show_is_found_in_the_command(changes, said):
    assert f"The learning rate was changed: deyo with {said}." in (
        table_of([record(1, changes=changes)]).footnotes
    )


def test_each_default_is_said_once():
    older = {"overrides": ["lr=2.5e-4"]}
    changes = [
        older | {"default_lr": 0.1},
        older | {"default_lr": 0.1},
        older | {"default_lr": 0.2},
    ]
    table = table_of([record(1, seed=i, changes=each) for i, each in enumerate(changes)])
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
    accuracy, summary = (as_frame(table_of(records, name)) for name in ("accuracy", "summary"))
    assert accuracy.loc["deyo", ["average", "held_out_average"]].tolist() == [40, 90]
    assert summary.loc["deyo", ["average", "held-out corruptions"]].tolist() == [40, 90]
    paired = as_frame(table_of(records, "paired", against="tent")).loc["deyo"]
    is_held_out = paired["protocol"].str.contains("held-out")
    assert dict(zip(is_held_out, paired["difference"], strict=True)) == {False: 10, True: 70}


def test_the_paired_mean_leaves_out_the_clean_set_as_the_average_does():
    clean = {"domain": "none", "corruption": "none"}
    records = [natural(a, "art", method=m) for a, m in ((10, "tent"), (15, "deyo"))]
    records += [natural(a, "x", method=m, changes=clean) for a, m in ((90, "tent"), (10, "deyo"))]
    assert as_frame(table_of(records, "paired", against="tent")).loc["deyo", "difference"] == 5


def test_rows_that_a_table_cannot_hold_are_named(sound):
    records = [*sound, record(1, method="sar", changes={"settings.batch_size": 2})]
    _, _, mce, paired = every_table(records)
    assert all(
        re.search("Left out.*: sar .*batch 2", " ".join(table.notes)) for table in (mce, paired)
    )


def test_unequal_seeds_are_said(sound):
    again = [replace(each, seed=1) for each in sound if each.method == "deyo"]
    accuracy, _, mce, _ = every_table(sound + again)
    assert marks_by_row(mce) == {"tent": {"‡"}, "deyo": set()}
    assert "different seeds" not in render.terminal(accuracy)
    apart = table_of([record(1), record(2, seed=1, method="tent")])
    assert "different seeds" in render.terminal(apart)


def rows_of(records):
    table = table_of(records)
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
        replace(each, hashes=each.hashes | {"source": {"order": "ab"[each.severity > 2]}})
        if each.method == "deyo"
        else each
        for each in sound
    ]
    assert list(as_frame(table_of(records, "mce")).index) == ["tent"]


def test_eata_on_other_clean_images_is_another_row():
    records = [
        record(i, seed=i, changes={"hashes.contents": "c", "hashes.clean_contents": "ab"[i]})
        for i in (0, 1)
    ]
    assert frame_of(records)["label"].tolist() == ["deyo clean=a", "deyo clean=b"]


def test_one_damaged_file_is_counted_once_and_marks_its_cells():
    damaged = {"damaged": 1, "damaged_named": ["cat/3.jpg"]}
    records = [natural(1, "art", seed=seed, **damaged) for seed in (0, 1)]
    records += [natural(1, "photo", seed=seed) for seed in (0, 1)]
    table = table_of(records)
    assert "# 1 damaged file was skipped (cat/3.jpg): deyo on art." in table.footnotes
    assert as_frame(table).loc["deyo", "flags"] == "art# average#"


def test_a_search_goes_by_what_it_varied_and_says_if_its_winner_is_tied():
    def tried(accuracy, entropy, threshold):
        made = swept(accuracy, method__entropy=entropy, method__plpd_threshold=threshold)
        return replace(made, origin={"search": ["method.entropy"]})

    scores = [(1, "shannon", 1), (2, "come", 1), (5, "shannon", 2), (5, "come", 2)]
    table = table_of([tried(*each) for each in scores])
    chosen = {row.label for row in table.sections[0].rows if row.remark == " (chosen)"}
    assert chosen == {"deyo + COME plpd_threshold=1", "deyo plpd_threshold=2"}
    assert "scored the same" in table.footnotes[-1] and "COME" not in table.footnotes[-1]


def test_rows_from_older_code_are_named():
    def ran(time, code, threshold):
        changes = {"settings.method.plpd_threshold": threshold, "generated": True}
        return record(1, changes=changes, finished_at=time, method_code={"mine.Mine": code})

    other = record(1, method="tent", generated=True, method_code={"retta.Tent": "v0"})
    table = table_of([ran(1.0, "b", 0.1), ran(2.0, "a", 0.2), other])
    assert marks_by_row(table) == {
        "tent": set(),
        "deyo plpd_threshold=0.1": {"◊"},
        "deyo plpd_threshold=0.2": set(),
    }
    assert re.search("◊ .*older code.*: deyo plpd_threshold=0.1.$", table.footnotes[0])


def test_an_edited_built_in_method_shares_no_row_with_the_shipped_one():
    edited = record(30, seed=1, changes={"hashes.source": {"method": "abc"}})
    assert frame_of([record(10), edited])["label"].tolist() == ["deyo", "deyo code=abc"]


def test_two_streams_share_no_row():
    def stream(history, names, accuracy):
        changes = visit(1, names) | {"hashes.inputs": "same"}
        made = [record(accuracy, name, changes=changes) for name in ("fog", "snow")]
        return [replace(each, hashes=each.hashes | {"history": history}) for each in made]

    first = stream("a", ["fog", "snow", "fog"], 1)
    assert rows_of(first + stream("b", ["fog", "snow", "snow"], 2)) == [[1, 1], [2, 2]]
    assert rows_of(first + stream("b", ["fog", "snow", "fog"], 2)) == [[1, 1], [2, 2]]


def test_a_metric_that_was_added_later_splits_no_row(recwarn):
    def measured(seed, code):
        added = {"settings.metrics": {"margin": {"_target_": code}}, "metrics": {"margin": seed}}
        return record(10, seed=seed, changes=added | {"generated": True})

    records = [record(10, seed=seed, generated=True) for seed in (0, 1, 2)]
    records += [measured(0, "m.A"), measured(1, "m.A")]
    row = as_frame(table_of(records, metric=["accuracy", "margin"])).loc["deyo"]
    assert row[["accuracy", "margin", "flags"]].tolist() == [10, 0.5, "margin‡"] and not recwarn
    table = table_of([measured(0, "m.A"), measured(1, "m.B")], metric=["margin"])
    assert "A row mixes versions of metrics.margin: deyo" in " ".join(table.footnotes)
