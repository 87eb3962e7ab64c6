"""Table files, other metrics, quoted rows, and the page."""

import io
import shutil
import subprocess
import sys
import unicodedata
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

from retta.report import render, tex
from tests.report.invented import record, written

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
    assert "**84.5**" in shown and "Theirs from Wang (2022)" in shown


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


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for key, value in attributes if key in ("src", "href", "onerror")]

    def handle_data(self, data):
        self.text += data


def test_the_page_needs_no_other_file_and_users_text_stays_text(cli):
    evil = "\"'><script>alert(1)</script><img src=x onerror=y>"
    changes = {"overrides": ["method=tent", f"method.title={evil}"], "assumptions": [evil]}
    changes |= {"settings.data.name": evil}
    records = [record(50, seed=s, method=m, changes=changes) for m in (evil, "b") for s in (0, 1)]
    written(Path("a"), records)
    Path("a/result.json").write_text("{}")
    with pytest.warns(UserWarning, match="not a whole record"):
        page = Page(cli("report a --format html --draw cost").out)
    assert "script" not in page.tags and page.text.count(evil) >= 4
    assert {link[:14] for link in page.links if link[0] != "#"} == {"data:image/png"}
    assert "not a whole record" in page.text and "plpd_threshold" in page.text
    assert "retta method=tent 'method.title=\"'\"'\"'><script>" in page.text
    assert "seed=0,1" in page.text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.filterwarnings("ignore:pdflatex has no letter")
@pytest.mark.slow
def test_every_character_compiles(tmp_path):
    named = (chr(code) for code in range(sys.maxunicode) if unicodedata.name(chr(code), ""))
    spellings = {tex._spelled(character) for character in named} - {None}
    assert len(spellings) > 900
    lines = [rf"x{own}x \textbf{{{own}}} \emph{{{own}}}\par" for own in sorted(spellings)]
    text = tex.escaped("λ₁² λ̂ x̄ v⃗ ≤ Ёж 模 🙂 þą Ångström")
    caption = rf"\begin{{table}}\caption{{{text}}}\end{{table}}"
    (tmp_path / "t.tex").write_text(render.standalone("\n".join([*lines, caption, ""])), "ascii")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "t.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Missing character" not in (tmp_path / "t.log").read_text("latin-1")
