import shutil
import subprocess

import pytest
from scipy import stats

from retta.errors import InputError
from retta.records.record import Traits
from retta.report import render
from retta.report.layout import Cell
from retta.report.report import Report
from retta.report.tables import ALEXNET_ERRORS
from tests.report.invented import as_frame, record, table_of, visit, whole


def test_mean_deviation_seeds_and_the_collapsed_one():
    accuracies = enumerate([62.4, 0.21, 33.2, 33.6, 63.5])
    table = table_of([record(a, seed=s, changes={"collapsed": a < 1}) for s, a in accuracies])
    row = as_frame(table).loc["deyo"]
    assert (row["fog"], row["fog_sd"], row["seeds"]) == pytest.approx((38.58, 26.05, 5), abs=0.01)
    assert "deyo on fog, seed 1" in render.terminal(table)


def test_collapses_are_counted_over_the_runs_that_a_number_covers():
    runs = {"fog": [1, 0, 0], "snow": [1, 1], "frost": [0, 0]}
    records = [
        record(10, corruption, seed, changes={"collapsed": bool(collapsed)})
        for corruption, marks in runs.items()
        for seed, collapsed in enumerate(marks)
    ]
    row = as_frame(table_of(records, metric=["collapsed"])).loc["deyo"]
    assert row[[*runs, "average"]].tolist() == ["1 of 3", "yes", "no", "3 of 6"]


def test_paired_collapses_are_rounded_shares():
    records = [
        record(10, seed=seed, method=method, changes={"collapsed": seed < collapses})
        for method, collapses in {"deyo": 2, "tent": 1}.items()
        for seed in range(3)
    ]
    text = render.terminal(table_of(records, "paired", metric=["collapsed"], against="deyo"))
    assert "-0.33 " in text and "0 of 3 1 of 3" in " ".join(text.split())


def test_no_partial_average_passes_as_whole():
    records = whole(40) + whole(50, seed=1)[:-1] + whole(30, method="tent")[1:]
    frame = as_frame(table := table_of(records))
    assert frame.loc["deyo", ["fog", "average"]].tolist() == [45, 40]
    assert frame.loc["deyo", "flags"] == "jpeg_compression‡ average‡"
    assert frame.loc["tent", ["gaussian_noise", "average"]].isna().all()
    assert "– missing" in render.terminal(table)
    assert "Avg. of 14" in render.terminal(table_of(whole(40)[1:]))


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"stream_length": 5000}, "5,000 samples"),
        ({"settings.scenario.name": "lifelong"}, "lifelong"),
        ({"settings.model.input.mean": [0.5] * 3}, "model.input.mean [0.5, 0.5, 0.5]"),
        ({"settings.model.weights": "abcdef0123"}, "weights abcdef01"),
        ({"hashes.inputs": "0012345e99"}, "files 0012345e"),
        ({"settings.precision": "bf16"}, "precision bf16"),
        ({"generated": True}, "generated corruptions"),
        ({"settings.lr": 0.5}, "deyo lr=0.5"),
        ({"settings.method.plpd_threshold": 0.9}, "deyo plpd_threshold=0.9"),
    ],
)
def test_runs_that_differ_are_never_averaged_and_the_difference_is_named(changes, named):
    text = render.terminal(table_of([record(10), record(30, seed=1, changes=changes)]))
    assert all(words in text for words in ("10.0", "30.0", named))
    assert "20.0" not in text


@pytest.mark.parametrize("changes", [{}, {"settings.samples": 50_000}], ids=str)
def test_a_copy_of_a_record_is_not_another_seed(changes):
    with pytest.warns(UserWarning, match="repeats"):
        assert "seeds" not in as_frame(table_of([record(10), record(10, changes=changes)]))


def test_the_published_row_and_the_difference_and_the_best_in_bold():
    table = table_of(whole(50) + whole(45, method="tent"))
    frame = as_frame(table)[["gaussian_noise", "average"]]
    assert frame.loc["deyo: published"].tolist() == [35.6, 48.6]
    assert frame.loc["deyo: difference"].tolist() == pytest.approx([14.4, 1.4])
    assert render.markdown(table).count("**50.0**") == render.latex(table).count("textbf") == 16


@pytest.mark.parametrize(
    "changes",
    [
        {"generated": True},
        {"partial": True},
        {"settings.samples": 5000},
        {"settings.batch_size": 32},
        {"settings.model.name": "resnet50.a1_in1k", "settings.model.weights": "abcdef0123"},
        {"settings.model.own_checkpoint": True, "settings.model.weights": "abcdef0123"},
        {"settings.model.weights": "abcdef0123"},
        {"settings.precision": "bf16"},
        {"settings.model.input.std": [0.5] * 3},
        {"settings.lr": 0.1},
        {"settings.method.plpd_threshold": 0.2},
        {"settings.method.learner.frozen": []},
        {"settings.method._target_": "mine.DeYO"},
        {"settings.method.destroy": {"_target_": "mine.blur", "_partial_": True}},
    ],
    ids=str,
)
def test_no_published_row_beside_another_protocol(changes):
    assert list(as_frame(table_of(whole(50, changes=changes))).index) == ["deyo"]


def test_paired_differences_agree_with_scipys_paired_test():
    ours, theirs = [41.0, 52.5, 63.0], [40.0, 50.0, 60.0]
    records = whole(99, seed=3, method="tent")  # it has no partner
    for seed, pair in enumerate(zip(ours, theirs, strict=True)):
        records += whole(pair[0], seed=seed, method="tent") + whole(pair[1], seed=seed)
    records += whole(10, seed=4) + whole(90, seed=4, method="tent")[1:]  # nor is this one whole
    row = as_frame(table_of(records, "paired", against="DEYO")).loc["tent"]
    interval = stats.ttest_rel(ours, theirs).confidence_interval()
    assert row[["difference", "low", "high"]].tolist() == pytest.approx([6.5 / 3, *interval])
    assert (row["better"], row["worse"], row["seeds"]) == ("45 of 45", "0 of 45", 3)
    with pytest.raises(InputError, match="The rows are: tent; deyo"):
        table_of(records, "paired", against="dejo")


def test_a_row_that_ties_everywhere_differs_by_zero():
    records = [record(50, seed=seed, method=name) for seed in (0, 1) for name in ("deyo", "tent")]
    row = as_frame(table_of(records, "paired", against="deyo")).loc["tent"]
    assert row[["difference", "low", "high"]].tolist() == [0, 0, 0]
    assert row["better"] == row["worse"] == "0 of 2"


def test_three_digits_end_in_no_point():
    cell = Cell(293.2, deviation=120.0, style="#.3g")
    assert (cell.text(), cell.deviation_text("±")) == ("293", "±120")


def test_the_summary_has_a_column_per_protocol_and_a_section_per_length():
    shifted, short = {"settings.scenario.name": "label_shift"}, {"stream_length": 32}
    records = whole(40) + whole(50, seed=1) + whole(99, seed=2)[1:] + whole(20, changes=shifted)
    records += whole(7, method="memo", changes=short) + whole(30, method="tent")[1:]
    frame = as_frame(table_of(records, "summary"))
    assert list(frame.index) == ["tent", "deyo", "memo"]
    assert frame.loc["deyo", ["mild", "mild_sd", "label_shift"]].tolist() == pytest.approx(
        [45, 50**0.5, 20]
    )
    assert frame.loc["memo", "mild"] == 7 and frame.loc["memo", "protocol"].endswith("32 samples")
    assert frame.loc["tent", ["mild", "label_shift"]].isna().all()


def test_the_summary_marks_collapses_and_averages_of_fewer_seeds():
    records = whole(40) + whole(50, seed=1) + whole(60, method="tent") + whole(1, method="sar")[1:]
    records[0] = record(40, "gaussian_noise", collapsed=True)
    table = table_of(records, "summary")
    marks = {row.label: row.cells[0].marks for row in table.sections[0].rows}
    assert marks == {"deyo": "†", "tent": "‡", "sar": ""}
    assert {"†", "‡", "–"} < {note[0] for note in table.footnotes}


def test_mce_is_100_for_alexnet_and_needs_all_severities():
    records = [
        record(100 - 100 * error + 2 * (severity - 3), name, severity=severity)
        for name, error in ALEXNET_ERRORS.items()
        for severity in range(1, 6)
    ]
    assert ALEXNET_ERRORS["fog"] == 0.819324
    assert as_frame(table_of(records, "mce")).loc["deyo", "mce"] == pytest.approx(100)
    with pytest.raises(InputError, match="all five severities"):
        table_of(records[1:], "mce")


HOSTILE = "=1|a_b & \\input{x} 5% $#^~ <b>\nß模"


def test_users_words_stay_text_in_column_heads():
    table = table_of([record(1), record(2, changes={"settings.data.name": HOSTILE})], "summary")
    assert "'" + HOSTILE in as_frame(table)
    assert render.markdown(table).splitlines()[2].replace("\\|", "").count("|") == 4
    assert "\\input" not in render.latex(table)


def test_users_words_stay_text():
    table = table_of([record(50, method=HOSTILE)])
    assert list(as_frame(table).index) == ["'" + HOSTILE]
    rows = [line for line in render.markdown(table).splitlines() if line.startswith("|")]
    assert [line.replace("\\|", "").count("|") for line in rows] == [3, 3, 3]
    assert "\\input" not in render.latex(table)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.filterwarnings("ignore:pdflatex has no letter")
def test_the_latex_compiles(tmp_path):
    check = {"domain": HOSTILE, "samples": 9, "accuracy": 0, "chance": 10, "passed": False}
    marked = {"collapsed": True, "constant": True, "counts.updates": 0, "chance_check": check}
    records = whole(50) + whole(51, seed=1)[1:] + whole(9, method=HOSTILE, changes=marked)
    records += [record(1, severity=3, damaged=1, finished_at=1.0, method_code={"retta.DeYO": "a"})]
    tables = [each.table for each in Report(records, {}).usual()]
    (tmp_path / "t.tex").write_text(render.standalone(tables))
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("bold", [False, True])
def test_a_narrow_terminal_cuts_nothing_and_reads_no_markup(monkeypatch, bold):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("TERM", "dumb")
    name = "[red]a :smile: [/b] " + "long " * 30 + "end"
    records = whole(50, method=name) + whole(52, seed=1, method=name) + whole(7, method="\x1b[2Jb")
    text = render.terminal(table_of(records), bold)
    (line,) = [line for line in text.splitlines() if line.startswith(name)]
    best = "\x1b[1m51.0\x1b[0m" if bold else "51.0"
    assert line.removeprefix(name).split() == [*[best] * 16, "2"]
    assert text.count("±1.4") == 16 and text.count("\x1b") == 32 * bold


def test_a_recurring_stream_has_a_column_for_each_round():
    cells = [(1, "fog", 10), (1, "snow", 20), (2, "fog", 40), (2, "snow", 70)]
    table = table_of([record(a, name, changes=visit(n)) for n, name, a in cells], "rounds")
    assert as_frame(table).loc["deyo", ["round_1", "round_2", "average"]].tolist() == [15, 55, 35]


def test_time_memory_and_the_rate_share_a_table_with_accuracy():
    gpu = {"peak_is_shared": False, "share": 0.5}
    records = [
        record(50, method="tent", seconds=4, peak_memory_bytes=2**30, **gpu),
        record(60, seconds=6, peak_memory_bytes=3 * 2**29, **gpu),
    ]
    names = ["accuracy", "seconds", "per_second", "peak_gib", "lr"]
    table = table_of(records, metric=names)
    assert as_frame(table)[names].to_numpy().tolist() == [
        *([50, 2, 24, 1, 2.5e-4], [60, 3, 16, 1.5, 2.5e-4])
    ]
    assert [cell.best for cell in table.sections[0].rows[0].cells] == [0, 1, 1, 1, 0]


def test_a_peak_that_other_work_may_have_set_is_not_shown():
    ours = record(1, peak_is_shared=False, peak_memory_bytes=2**31)
    table = table_of(
        [*(record(1, method=m, peak_is_shared=True) for m in ("source", "tent")), ours], "cost"
    )
    assert as_frame(table)["peak_gib"].fillna(0).tolist() == [0, 0, 2]
    assert "Peak memory is left out" in render.terminal(table)


@pytest.mark.parametrize("spec", [{"table": "cost"}, {"metric": ["accuracy", "seconds"]}])
def test_a_table_of_times_says_which_hardware_ran_each_row(spec):
    slow, fast = record(1, method="tent", hardware="A100"), record(1, hardware="H100")
    assert "Timed on H100." in table_of([fast], **spec).notes
    assert "A100 ran tent. H100 ran deyo." in " ".join(table_of([slow, fast], **spec).notes)
    assert "H100" not in " ".join(table_of([slow, fast]).notes)


def test_the_cost_table_takes_what_a_method_declared():
    mine = record(
        1, method="mine", share=0.5, online=False, traits=Traits("Mine", uses_source=True)
    )
    costs = as_frame(table_of([record(1), mine], "cost"))
    assert costs[["source_data", "online", "forward"]].to_numpy().tolist() == [
        *(["no", "yes", 78], ["yes", "no", 39])
    ]


def test_a_method_states_its_place_and_its_note():
    def declared(name, *rank):
        return record(1, method=name, traits=Traits(name, rank, notes=["Its settings are ours."]))

    table = table_of([declared("a"), declared("b", 20, 5), declared("c", 20, 1), declared("d", 3)])
    assert list(as_frame(table).index) == ["d", "c", "b", "a"]
    assert table.notes.count("Its settings are ours.") == 1


def test_open_set_results_and_the_probe_get_their_tables():
    metrics = {"auroc": None, "auroc_entropy": 80.0, "fpr95_entropy": 30.0, "clean_accuracy": 9.0}
    _, open_set, probe, _ = (
        each.table for each in Report([record(5, metrics=metrics)], {}).usual()
    )
    assert [family for family, _, _ in open_set.families()] == ["", "By energy", "By entropy"]
    assert as_frame(open_set).iloc[0][["accuracy", "auroc_entropy"]].tolist() == [5, 80]
    assert as_frame(probe).loc["deyo", "fog"] == 9
