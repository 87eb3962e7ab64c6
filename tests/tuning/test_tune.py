"""`retta tune` on real runs, and the tutorial from its first file to its compiled table."""

import re
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import yaml

import retta
from tests.conftest import ROOT
from tests.manual import blocks_in, write_files_of
from tests.support import record_in, records_in, write_garments

SMALL = "samples=16 batch_size=8"
MINE = """
from dataclasses import dataclass
import retta

@dataclass(frozen=True)
class Mine(retta.Tent):
    scale: float = 1.0

    def step(self, inputs):
        return super().step(self.scale * inputs)
"""
pytestmark = pytest.mark.filterwarnings("ignore:The best|Every candidate")


def entries(path="results/tuning/tuned.yaml"):
    return yaml.safe_load(Path(path).read_text())["methods"]


def test_it_selects_on_held_out_corruptions_with_one_budget_and_resumes(cli):
    line = "tune method=source,tent,deyo lr=interval(0.01,100) method.plpd_threshold=0,0.2"
    line += " samples=8 batch_size=8"
    first = cli(line, "trials=5")
    frame = retta.load_results("results/tuning")
    assert frame["held_out"].all() and frame["domain"].nunique() == 4
    assert frame.groupby("method")["label"].nunique().to_dict() == {
        "source": 1,
        "tent": 5,
        "deyo": 5,
    }
    for entry, method in zip(entries()[1:], ("tent", "deyo"), strict=True):
        means = frame[frame["method"] == method].groupby("lr")["accuracy"].mean()
        assert means[float(entry["chosen"][0].removeprefix("lr="))] == pytest.approx(means.max())
    assert first.err.count("Running on") == 1
    assert re.search(r"deyo spatter-5-seed0 lr=[\d.]+ method.plpd_threshold=0.2 scored", first.err)

    Path("results/tuning/tuned.yaml").unlink()
    next(Path("results/tuning/deyo").glob("*/result.json")).unlink()
    again = cli(line, "trials=5")
    assert again.out == first.out and len(re.findall(r"scored \d", again.err)) == 1

    cli(f"tuned=results/tuning/tuned.yaml corruption=fog {SMALL} output=test")
    ran = {record["method"]: record["settings"] for record in records_in("test")}
    rate, threshold = (float(word.partition("=")[2]) for word in entries()[2]["chosen"])
    assert (ran["deyo"]["lr"], ran["deyo"]["method"]["plpd_threshold"]) == (rate, threshold)
    assert set(ran) == {"source", "tent", "deyo"} and ran["tent"]["batch_size"] == 8


def test_the_best_at_an_edge_is_warned_of(cli):
    with pytest.warns(UserWarning, match="lr of method=tent, 0.001, lies at the lower edge"):
        cli(f"tune method=tent lr=1e-3,1e3,1e4 corruption=spatter {SMALL}")
    assert entries()[0]["at_edge"] == ["lr"]


def test_a_second_search_joins_the_file_and_a_class_takes_its_own_entry(cli, monkeypatch):
    Path("mine.py").write_text(MINE)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    stream = f"corruption=spatter {SMALL}"
    cli(f"tune method=tent lr=1,2 {stream}")
    cli(f"tune method=mine.Mine lr=0.01 method.scale=-1,0.9 {stream}")
    cli(f"tune method=tent lr=0.3,0.4 {stream}")
    mine, tent = entries()
    assert mine["chosen"] == ["method.scale=0.9"] and "mine.Mine" in mine["command"]
    assert tent["chosen"] in (["lr=0.3"], ["lr=0.4"])
    words = ["tuned=results/tuning/tuned.yaml", "corruption=fog", "samples=8", "output=test"]
    retta.evaluate(*words, method=import_module("mine").Mine)
    settings = record_in("test")["settings"]
    assert (settings["lr"], settings["method"]["scale"]) == (0.01, 0.9)
    del sys.modules["mine"]


def test_settings_chosen_on_the_clean_set_are_not_scored_there(cli):
    cli(f"tune method=tent lr=0.1,0.2 corruption=none {SMALL}")
    err = cli("tuned=results/tuning/tuned.yaml corruption=none", status=2).err
    assert "add oracle=true" in err
    cli(f"tune method=tent lr=0.1,0.2 corruption=none oracle=true {SMALL}")
    (entry,) = entries()
    assert "oracle=true" in entry["chosen"]


def test_an_oracle_is_marked_wherever_it_is_shown(cli):
    words = f"corruption=fog {SMALL} output=out"
    cli(f"method=tent lr=1e-3,1e3 {words}")  # these cells must not pass for the oracle's
    assert "(oracle)" in cli(f"tune method=source,tent lr=1e-3,1e3 oracle=true {words}").out
    shown = cli(f"tuned=out/tuned.yaml {words}").out
    assert "Tent (oracle)" in shown and "Source (oracle)" not in shown
    Path("t.yaml").write_text("rows: {Tent (oracle) lr=0.001: Mine}")
    assert "Mine (oracle)" in cli("report out --table t.yaml --format latex").out


def test_a_natural_domain_that_was_selected_on_stays_out_of_the_average(cli):
    for count, name in enumerate(("art", "photo", "sketch"), 12):
        write_garments(Path("data", name), 2 * count)
    words = "data=domains data.root=data model=pocket_bn method=source,tent batch_size=8"
    assert (
        "as in domain=art; it has art, photo, sketch" in cli(f"tune {words} lr=1,2", status=2).err
    )
    cli(f"tune {words} lr=0.1,0.2 domain=art")
    assert "Use fewer domains" in cli(f"tune {words} lr=1,2 domain=all", status=2).err
    cli(f"{words} lr=0.1,0.2 output=test ledger=cells.csv")  # the next command finds these done
    cli("tuned=results/tuning/tuned.yaml output=test ledger=cells.csv")
    assert retta.load_results("cells.csv")["held_out"].sum() == 3
    frame = retta.load_results("test")
    assert set(frame.loc[frame["held_out"], "domain"]) == {"art"} and frame["held_out"].sum() == 3
    heads, source = (
        line.split(",")
        for line in cli("report test --where method=source --format csv").out.splitlines()
    )
    tested = frame.query("method == 'source' and not held_out")["accuracy"]
    assert float(source[heads.index("average") - len(heads)]) == pytest.approx(tested.mean())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("method=tent", "nothing to search"),
        ("method=source lr=1,2", "nothing to search"),
        ("method=tent lr=1,2 corruption=fog", "add oracle=true"),
        ("method=tent lr=1,2 domain=[spatter,snow]", "Selecting on snow"),
        ("method=tent,deyo lr=1,2 method.plpd_threshold=0,1", "trials=2 to let each"),
        ("method=tent lr=1,2 method.plpd_threshold=0,1", "has no effect with this method"),
        ("method=tent lr=interval(-1,1)", "lr must be a number from 0"),
        ("method=tent batch_size=interval(1,8)", "Only lr and the settings of a method"),
        ("method=tent lr=1,2 trials=0", "trials must be a whole number"),
        ("method=tent lr=1,2 tuned=mine.txt", "holds something else"),
        ("method=tent lr=1,2 tuned=mine.txt/tuned.yaml", "mine.txt"),
        ("method=tent lr=1,2 tuned=a.csv ledger=a.csv", "keeps its results in a.csv"),
    ],
)
def test_a_mistake_is_refused_before_any_work(cli, words, message):
    Path("mine.txt").write_text("notes")
    assert message in cli(f"tune {words}", status=2).err
    assert not Path("results").exists() and Path("mine.txt").read_text() == "notes"


def test_what_a_sweep_file_sets_is_handed_on_and_a_dry_run_shows_the_next_round(cli):
    Path("search.yaml").write_text(
        "defaults: [config, {override /model: pocket_gn}, _self_]\nbatch_size: 4\nsamples: 8\n"
        "rows: ['method=tent lr=interval(0.1,10) corruption=spatter']"
    )
    cli("tune --config-dir . -cn search trials=4")
    assert (entries()[0]["with"], entries()[0]["defaults"]) == (
        ["model=pocket_gn", "batch_size=4", "method=tent"],
        ["data=pocket", "scenario=mild"],
    )
    out = cli("tune --config-dir . -cn search trials=6 dry_run=true estimate=false").out
    assert out.count("0/1 cells done") == 2 and "4 of 6 candidates" in out
    line = "tuned=results/tuning/tuned.yaml scenario=batch_size_1 transfer=true"
    with pytest.warns(UserWarning, match="were chosen with scenario=mild"):
        out = cli(f"{line} --cfg job --resolve").out
    assert "\nbatch_size: 1\n" in out and "name: pocket_gn" in out


def test_a_run_refuses_an_interval(cli):
    assert "is for `retta tune`" in cli("method=tent lr=interval(0,1)", status=2).err


@pytest.mark.slow
def test_the_tutorial_ends_in_a_compiled_table_and_a_plot(cli):
    write_files_of(page := ROOT / "docs/tutorial.md")
    script = "".join(blocks_in(page, "sh")).replace("\\\n", "").replace("samples=640", SMALL)
    commands = [shlex.split(line) for line in script.replace("trials=8", "trials=5").splitlines()]
    try:
        for words in (words[1:] for words in commands if words[0] == "retta"):
            cli("", *words, *["--draw", "cost"] * ("html" in words))
    finally:
        sys.modules.pop("mine", None)
    frame = retta.load_results("test")
    assert frame.groupby("label").size().to_dict() == {"SelfTraining": 9, "Source": 9, "Tent": 9}
    error = 100 - frame.query("label == 'SelfTraining'")["accuracy"].mean()
    (row,) = re.findall(r"Self-training \(\\ensuremath{\\tau}\) &.*", Path("table.tex").read_text())
    assert f"{error:.1f}" in row.split("&")[4]
    assert Path("figures/sensitivity-lr-held-out-corruptions.pdf").read_bytes().startswith(b"%PDF")
    assert "method=mine.SelfTraining" in Path("report.html").read_text()
    if not shutil.which("pdflatex"):
        pytest.skip("the last step needs pdflatex")
    (compile_it,) = (words for words in commands if words[0] == "pdflatex")
    subprocess.run(compile_it, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    assert Path("table.pdf").read_bytes().startswith(b"%PDF")
