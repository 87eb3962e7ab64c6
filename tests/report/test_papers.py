"""Table files, other metrics and quoted rows."""

import io
import re
import shutil
import subprocess
import sys
import unicodedata
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

from retta.report import render, tex
from tests.report.invented import record, swept, written

SCORES = {"source": [50, 51, 52], "tent": [60, 62, 64], "deyo": [61, 63.1, 65], "sar": [66, 58, 70]}


@pytest.fixture
def table(cli):
    """Two folders, with fog, snow ten points higher, and a held-out corruption."""
    mine = {"generated": True}
    for folder, methods in (("a", ["source", "tent"]), ("b", ["deyo", "sar"])):
        records = [
            record(score + gain, name, seed, method=method, changes=mine | {"top5_accuracy": 90})
            for method in methods
            for seed, score in enumerate(SCORES[method])
            for name, gain in (("fog", 0), ("snow", 10), ("spatter", -40))
        ]
        written(Path(folder), records)

    def report(text, form="csv", status=0, encoding="utf-8"):
        Path("t.yaml").write_text(text, encoding)
        done = cli(f"report a b --table t.yaml --format {form}", status=status)
        if status or form != "csv":
            return done.err if status else done.out
        return pd.read_csv(io.StringIO(done.out), keep_default_na=False).set_index("method")

    return report


def test_rows_are_chosen_ordered_grouped_and_renamed(table):
    text = "metric: error\ndecimals: 2\ncaption: Mine\nlabel: tab:a\nrows:\n- Old: [SAR, source]\n"
    lines = table(text + "- New:\n  - deyo: λ₁ & co", "latex", encoding="utf-16").splitlines()
    assert {r"\caption{Mine}", r"\label{tab:a}"} <= set(lines)
    body = [line.removesuffix(r" \\").split(" & ") for line in lines if line.endswith(r"\\")][2:]
    assert [(line[0], line[3:4]) for line in body] == [
        (r"\multicolumn{5}{l}{\emph{Old}}", []),
        ("sar", [r"\textbf{30.33}$\pm$6.11"]),
        ("source", [r"44.00$\pm$1.00"]),
        (r"\multicolumn{5}{l}{\emph{New}}", []),
        (r"\ensuremath{\lambda}\textsubscript{1} \& co", [r"\underline{31.97}$\pm$2.00"]),
    ]


def test_marks_agree_with_scipys_paired_test(table):
    flags = table("against: tent")["flags"]
    differs = {m: stats.ttest_rel(SCORES[m], SCORES["tent"]).pvalue < 0.05 for m in SCORES}
    assert {method: "average*" in flags[method] for method in SCORES} == differs
    assert differs == {"source": True, "tent": False, "deyo": True, "sar": False}


@pytest.mark.parametrize("kind", ["accuracy", "summary", "paired"])
def test_held_out_domains_enter_no_average(table, kind):
    row = table(f"table: {kind}\nagainst: tent").loc["source"]
    assert row["accuracy" if kind == "paired" else "average"] == 56


def test_other_metrics(table, cli):
    row = table("metric: [error, top5_error]\nwhere: {domain: snow, seed: [0, 1]}").loc["tent"]
    assert row[["error", "top5_error"]].tolist() == [29, 10]
    paired = cli("report a --metric error --against source --format csv").out
    row = pd.read_csv(io.StringIO(paired)).query("method == 'tent'").iloc[0]
    assert (row["difference"], row["better"]) == (-11, "6 of 6")


def test_sections_are_chosen_ordered_and_renamed(table):
    other = {"stream_length": 9, "settings.model.name": "vit", "settings.data": {"name": "mine"}}
    for folder, size, score in (("a/small", 8, 20), ("a/large", 16, 30)):
        changes = other | {"settings.batch_size": size, "settings.scenario.name": "odd"}
        written(Path(folder), [record(score, severity=3, method="tent", changes=changes)])
    text = "table: paired\nagainst: tent\nrows: [tent]\nsections: "
    shown = table(text + "['vit, batch 16': Mine, imagenet_c: Theirs]", "markdown")
    lines = [line.split("|")[1:3] for line in shown.replace(" ", "").splitlines()[4:8]]
    assert lines == [["*Mine*", ""], ["tent", "30.00"], ["*Theirs*", ""], ["tent", "67.00"]]
    assert shown.startswith("**Top-1 accuracy (%) paired with tent**\n") and "20.00" not in shown
    assert "Several sections fit 'vit'. The sections are: " in table(text + "[vit]", status=2)
    assert "Unknown section 'vat'" in table(text + "[vat]", status=2)
    assert "single section" in table("where: {data: imagenet_c}\nsections: [vit]", status=2)


def test_notes_name_only_the_chosen_sections_and_by_their_new_names(table):
    for size in (8, 16):
        changes = {"settings.batch_size": size, "collapsed": True}
        written(Path(f"a/batch{size}"), [record(size, method="tent", changes=changes)])
    text = "table: paired\nagainst: tent\nrows: [tent]\nsections: [batch 16: Mine, batch 64]"
    (note,) = (line for line in table(text, "markdown").splitlines() if "collapsed" in line)
    assert note == r"† collapsed to a few classes: tent on fog, seed 0 \[Mine\]."


def test_columns_are_chosen_and_what_they_hide_is_said(table):
    shown = table("columns: [average: Mean, Snow]\ndeviations: false", "markdown")
    assert (
        "|Method|Mean|Weather:<br>Snow|" in shown.replace(" ", "")
        and "The average also covers fog." in shown
    )
    assert "±" not in shown


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("method,source,metric,fog,snow\nCoTTA,Wang (2022),error,20.5,10.5±1\n", "utf-8"),
        ("Method;Source;Metric;Fog;Snow;\r\nCoTTA;Wang (2022);Error;20,5;10,5±1;\r\n;;", "cp1252"),
        (
            "method\tsource\tsnow\tfog\tfrost\tAvg.\nCoTTA\tWang (2022)\t89.5%\t79.5%\t1\t9",
            "utf-16",
        ),
    ],
)
def test_a_quoted_row_is_marked_converted_and_ranked(table, text, encoding):
    Path("q.csv").write_text(text, encoding, newline="")
    file = "quoted: q.csv\nagainst: tent\nrows: [CoTTA: Theirs, tent]"
    row = table(file).loc["Theirs (quoted)"]
    assert row[["fog", "snow", "average", "flags"]].tolist() == [79.5, 89.5, 84.5, ""]
    shown = table(file, "markdown")
    assert "**84.5**" in shown and "Theirs (quoted) from Wang (2022)" in shown


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rows: [tnet]", "The rows are: source; tent; sar; deyo"),
        ("against: x", "The rows are: source; tent; sar; deyo"),
        ("rows: [tent: A, sar: A]", "Two rows are named 'A'"),
        ("metric: auroc", "They have: accuracy, error, top5_accuracy"),
        ("where: {scenario: continual}", "They have: mild"),
        ("where: {colour: red}", "no setting 'colour'"),
        ("columns: [frost]", "The columns are: snow; fog; average"),
        ("captoin: x", "Did you mean 'caption'"),
        ("caption: a: b", "put quotes around"),
        ("label: a\nlabel: b", "gives label twice"),
        ("label: 'a}\\input{b'", "A label may hold only"),
        ("decimals: many", "decimals must be a whole number"),
        ("quoted: q.csv", "the column 'fgo'"),
        ("rows: [tent: {cite: 'a}b'}]", "cite of 'tent' may hold only"),
        ("rows: [tent: {math: 'a}{'}]", "needs matching braces"),
        ("rows: [tent: {math: 'a$ \\input x $'}]", "needs matching braces"),
        ("rows: [tent: {name: A, cit: b}]", "Did you mean 'cite'"),
        ("components: {A: method.colour}", "no setting 'method.colour'"),
    ],
)
def test_a_mistake_gets_one_message_with_what_is_there(table, text, message):
    Path("q.csv").write_text("method,source,fgo\nA,B,1")
    (line,) = table(text, status=2).splitlines()
    assert message in line


def test_a_quoted_average_over_other_domains_is_replaced(table):
    Path("q.csv").write_text("method,source,fog,snow,spatter,average\nA,B,10,20,90,40")
    with pytest.warns(UserWarning, match="not that of the table's columns"):
        assert table("quoted: q.csv").loc["A (quoted)", "average"] == 15


def test_rows_that_could_not_be_tested_are_named(table):
    written(Path("b/more"), [record(1, method="aea", changes={"generated": True})])
    assert "Not tested, for lack of two such seeds: aea." in table("against: tent", "markdown")
    assert "Nothing was tested against aea" in table("against: aea", "markdown")


def test_an_empty_folder_and_a_setting_that_was_not_swept(table, cli):
    Path("a/x/logs").mkdir(parents=True)
    assert "holds logs" in cli("report a/x", status=2).err
    assert "holds logs" in cli("status a/x --watch", status=2).err
    written(Path("c"), [record(1, changes={"settings.lr": rate}) for rate in (1, 2)])
    assert "These were: lr." in cli("report c --figures f --setting seed", status=2).err
    assert not Path("f").exists()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.filterwarnings("ignore:pdflatex has no letter")
@pytest.mark.slow
def test_every_character_compiles(tmp_path):
    named = (chr(code) for code in range(sys.maxunicode) if unicodedata.name(chr(code), ""))
    spellings = {text for text in map(tex.escaped, named) if "U+" not in text}
    assert len(spellings) > 900
    lines = [rf"x{each}x \textbf{{{each}}} \emph{{{each}}}\par" for each in sorted(spellings)]
    text = tex.escaped("λ₁² λ̂ x̄ v⃗ ≤ Ёж 模 🙂 þą Ångström")
    caption = rf"\begin{{table}}\caption{{{text}}}\end{{table}}"
    (tmp_path / "t.tex").write_text(
        render.standalone([]).replace(r"\end{", "\n".join([*lines, caption, r"\end{"])), "ascii"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "t.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Missing character" not in (tmp_path / "t.log").read_text("latin-1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("method,source,fog,snow\nA,B,849,80", "Line 2 of q.csv gives A '849' under fog"),
        ("method,source,fog,snow\nA,B,-1,80", "from 0 to 100"),
        ("method,source,fog,snow\nA,B,70±-1,80", "gives A '70±-1'"),
        ("method,source,metric,fog,snow\nA,B,error,0.151,17", "gives A '0.151'.*fraction"),
        ("method,source,fog,snow\nA,B,0.849,0.8", "gives A '0.849'.*fraction"),
        ("method,source,metric,fog\nA,B,error,15\nC,D,,15", "Line 3 .* metric of C empty"),
        ("method,source,metric,fog\nA,B,auroc,15", "gives the auroc of A"),
        ("method,source,fog\nA,B,inf", "Write a number"),
    ],
)
def test_an_impossible_figure_is_refused_with_its_row(table, text, message):
    Path("q.csv").write_text(text)
    assert re.search(message, table("quoted: q.csv", status=2))


def test_titles_remarks_and_small_percentages_are_read(table):
    lines = ["Table 2, copied", "", "method,source,remarks,year,fog,snow", "Older work"]
    lines += ['A,B,"uses 2 views, tuned",2022,0.4%,0.2%', "C,D,,,0.7,12"]
    Path("q.csv").write_text("\n".join(lines))
    with pytest.warns(UserWarning, match="no place for the quoted column 'year'"):
        rows = table("quoted: q.csv").loc[["A (quoted)", "C (quoted)"]]
    assert rows["average"].tolist() == pytest.approx([0.3, 6.35])


@pytest.mark.parametrize(
    ("row", "label", "fog"),
    [
        ("Ours", "Ours", 50),
        ("Ours: New", "New", 50),
        ("Ours plpd_threshold=0.1", "Ours plpd_threshold=0.1", 10),
        ("Ours method.plpd_threshold=1e-1 lr=2.5e-4: New", "New", 10),
        ("ours lr=0.5: {name: New}", "New", 20),
    ],
)
def test_a_row_is_chosen_by_its_method_and_settings(table, row, label, fog):
    records = [swept(50, method="Ours"), swept(10, method="Ours", method__plpd_threshold=0.1)]
    written(Path("a/ours"), [*records, swept(20, method="Ours", lr=0.5)])
    assert table(f"rows:\n- {row}")["fog"].to_dict() == {label: fog}


def test_a_method_is_found_as_its_paper_writes_it(table):
    written(Path("a/retta"), [swept(50, method="retta", method__title="ReTTA (DeYO, eq15)")])
    assert table("rows: [ReTTA]")["fog"].to_dict() == {"ReTTA (DeYO, eq15)": 50}


def test_a_tuned_row_is_the_main_one_and_equal_candidates_are_refused(table):
    rates = [swept(10 * lr, method="Ours", lr=lr) for lr in (1, 2)]
    written(Path("a/ours"), rates)
    assert "Several rows fit 'Ours': Ours lr=1; Ours lr=2." in table("rows: [Ours]", status=2)
    written(Path("a/tuned"), [replace(swept(30, method="Ours", lr=3), origin={"tuned": ["lr"]})])
    assert table("rows: [Ours]")["fog"].to_dict() == {"Ours": 30}


def test_fewer_seeds_are_marked_once_their_column_is_hidden(table):
    written(Path("a/once"), [swept(1, corruption=name, method="aea") for name in ("fog", "snow")])
    assert table("rows: [tent, aea]")["flags"].tolist() == ["", ""]
    assert table("rows: [tent, aea]\ncolumns: [average]")["flags"].tolist() == ["", "average‡"]


def test_ticks_citations_and_mathematics(table, cli):
    pairs = [(False, 0), (True, 0), (True, 2)]
    written(
        Path("a/ours"), [swept(a + b, method="Ours", method__a=a, method__b=b) for a, b in pairs]
    )
    text = r"""
caption: Costs $5
notes: false
where: {method: Ours}
components: {First: method.a, Second: method.b, Two: method.b=2}
columns: [fog: {name: Fog, math: \uparrow}]
rows:
  - Ours a=false: {name: $Base, cite: [wang2021, niu:22]}
  - Ours a=true b=0: {name: Half, math: '\lambda_1 = 0'}
  - Ours b=2: All
"""
    assert table(text)[["First", "Second", "Two"]].to_numpy().tolist() == [
        *(["", "", ""], ["✓", "", ""], ["✓", "✓", "✓"])
    ]
    assert "Half λ_1 = 0" in table(text, "terminal")
    done = cli("report a --table t.yaml --format latex")
    for part in (r"\$Base~\cite{wang2021,niu:22} &", r"Half $\lambda_1 = 0$ &", r"Fog $\uparrow$"):
        assert part in done.out
    assert r"Costs \$5" in done.out and "Generated" not in done.out and "Generated" in done.err
    done = cli("report a --format latex --no-notes")
    assert "Generated" not in done.out and "Generated" in done.err


@pytest.mark.parametrize(
    "name", ["l.csv", "l.settings.json", "link.csv", "t.yaml", "q.csv", "a/0/result.json"]
)
def test_no_input_is_written_over(table, cli, name):
    cells = Path(__file__).parents[2] / "results/cells"
    for suffix in (".csv", ".settings.json"):
        shutil.copy(cells / f"generated{suffix}", f"l{suffix}")
    Path("link.csv").symlink_to("l.csv")
    Path("q.csv").write_text("method,source,fog\nA,B,10")
    Path("t.yaml").write_text("quoted: q.csv")
    before = Path(name).read_bytes()
    assert (
        "write over"
        in cli(f"report a l.csv --table t.yaml --format csv --output {name}", status=2).err
    )
    assert Path(name).read_bytes() == before
