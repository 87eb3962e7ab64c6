"""The results in the manual are those of the ledgers, and the ledgers those of the sweeps."""

import json
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import yaml

from retta.config.composer import Composer
from retta.config.overrides import parse_axes
from retta.data.domain import TEST_CORRUPTIONS
from retta.records.folders import find_records
from retta.report.naming import flat
from retta.report.report import Report

ROOT = Path(__file__).parents[2]
REPORTS = re.findall(r"^retta (.*)", (ROOT / "results/build.sh").read_text(), re.MULTILINE)
LEDGERS = {path.stem for path in ROOT.glob("results/cells/*.csv")}
SWEEPS = sorted(name for name in LEDGERS - {"table1_generated"} if "tuning" not in name)


def output_of(line):
    words = shlex.split(line)
    return words[words.index("--output") + 1]


def records_of(name):
    return list(find_records(ROOT / f"results/cells/{name}.csv"))


@pytest.mark.parametrize("line", REPORTS, ids=output_of)
@pytest.mark.slow
def test_a_committed_table_is_what_the_ledgers_give(cli, line):
    for folder in ("cells", "tables"):
        shutil.copytree(ROOT / "results" / folder, folder)
    cli(line.partition(" --figures")[0])
    table = output_of(line)
    assert Path(table).read_text() == (ROOT / "results" / table).read_text()


def test_the_committed_tables_have_the_numbers_that_were_released():
    for name, released in json.loads(Path(__file__).with_name("released.json").read_text()).items():
        lines = re.findall(r"^\| .*", (ROOT / "results" / name).read_text(), re.MULTILINE)
        assert [re.sub(" +", " ", line) for line in lines] == released


@pytest.mark.parametrize("name", ["cifar10", "group_norm", "pacs"])
def test_a_searchs_ledger_gives_the_choices_of_its_tuned_file(name):
    frame = Report(records_of(f"{name}_tuning"), {}).frame
    scores = frame[frame["is_chosen"]].groupby(["protocol", "label"])["accuracy"].mean()
    found = [(label.split()[-1], round(score, 2)) for (_, label), score in scores.items()]
    tuned = yaml.safe_load((ROOT / f"results/tuned/{name}.yaml").read_text())["methods"]
    chosen = [
        (w.removeprefix("method."), each["accuracy"]) for each in tuned for w in each["chosen"]
    ]
    assert sorted(found) == sorted(chosen)


def row_of(settings):
    left_out = ("default_lr", "corrections", "table_rank", "table_note", "quick_settings")
    method = {
        k: v for k, v in flat(settings["method"]).items() if "." not in k and k not in left_out
    }
    return (
        settings["model"]["name"],
        settings["scenario"]["name"],
        settings["lr"],
        *sorted(method.items()),
    )


@pytest.mark.parametrize("name", SWEEPS)
@pytest.mark.filterwarnings("ignore:The settings in")
@pytest.mark.slow
def test_a_ledger_holds_the_rows_of_its_sweep(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    configs = [job.config for job in Composer(name).sweep(parse_axes(["seed=0"]))]
    records = records_of(name)
    assert {row_of(record.settings) for record in records} == set(map(row_of, configs))
    assert len(set(Counter(record.seed for record in records).values())) == 1


def test_the_readmes_table_is_the_ranking():
    def means(path):
        rows = re.findall(r"^\|.*?(\|.*\d\.\d.*)", (ROOT / path).read_text(), re.MULTILINE)
        return [re.findall(r"\|\s*(?:<ins>)?([*\d.]*)", row) for row in rows]

    assert len(ranking := means("results/ranking.md")) > 10
    assert means("README.md") == ranking


def test_the_manuals_part_of_table_1_is_its_ledgers_and_the_papers():
    ours = {
        (each.method, each.corruption): each.accuracy for each in records_of("table1_generated")
    }
    theirs = pd.read_csv(ROOT / "retta/report/benchmarks/imagenet.csv").query("table == 'main-1'")
    theirs = theirs.replace("retta+deyo", "retta").set_index("method")
    source = [ours["source", name] for name in TEST_CORRUPTIONS]
    methods = ["source", "tent", "eata", "sar", "deyo", "retta"]
    page = (ROOT / "docs/table1.md").read_text()
    for row in (
        [*source, sum(source) / len(source)],
        theirs.loc["source", [*TEST_CORRUPTIONS, "average"]],
        [ours[method, "gaussian_noise"] for method in methods],
        theirs.loc[methods, "gaussian_noise"],
    ):
        assert f"| {' | '.join(f'{value:.1f}' for value in row)} |\n" in page
