"""The results in the manual are those of the ledgers, and the ledgers those of the sweeps."""

import json
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from retta.config.composer import Composer
from retta.config.overrides import parse_axes
from retta.records.folders import find_records
from retta.report.naming import flat
from retta.report.report import Report

ROOT = Path(__file__).parents[2]
REPORTS = re.findall(r"^retta (.*)", (ROOT / "results/build.sh").read_text(), re.MULTILINE)
LEDGERS = {path.stem for path in ROOT.glob("results/cells/*.csv")}
SWEEPS = sorted(name for name in LEDGERS - {"generated"} if "tuning" not in name)
UNFINISHED = "vit_tiny_continual"  # docs/results.md names the rows that it lacks
ARCHIVES = sorted(ROOT.glob("results/answers/*.tar.xz"))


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
    for archive in ARCHIVES:
        shutil.unpack_archive(archive, "runs/kept")
    cli(*shlex.split(line.partition(" --figures")[0]))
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
    held, rows = {row_of(record.settings) for record in records}, set(map(row_of, configs))
    assert held < rows if name == UNFINISHED else held == rows
    adapting = [record for record in records if record.method != "source"]  # it may have one seed
    assert len(set(Counter(record.seed for record in adapting).values())) == 1


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_the_kept_answers_are_those_of_the_ledgers_cells(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    ledger = {each.key.name: each.accuracy for each in records_of(archive.name.partition(".")[0])}
    kept = {
        each.key.name: 100 * np.mean(answers["label"] == answers["prediction"])
        for each in find_records(tmp_path)
        for answers in [np.load(each.folder / "predictions.npy")]
    }
    assert kept == pytest.approx(ledger)


def test_the_readmes_table_is_the_ranking():
    def numbers(path):
        rows = re.findall(r"^\|.*?(\|.*\d\.\d.*)", (ROOT / path).read_text(), re.MULTILINE)
        return [re.findall(r"\d[\d.]*", row.replace(",", "")) for row in rows]

    ranking = numbers("results/vit_tiny.md")
    assert len(ranking) == len({each.traits.title for each in records_of("vit_tiny_continual")})
    assert numbers("README.md") == ranking


def test_the_manuals_check_of_the_corruptions_is_its_ledgers_and_the_papers():
    ours = pd.Series({each.corruption: each.accuracy for each in records_of("generated")})
    published = pd.read_csv(ROOT / "retta/report/benchmarks/imagenet.csv")
    theirs = published.query("table == 'main-1' and method == 'source'").squeeze()
    page, jpeg = (ROOT / "docs/data.md").read_text(), "jpeg_compression"
    assert f"averages {ours.mean():.1f}%" in page and f"gives {theirs['average']:.1f}%" in page
    assert f"JPEG's {ours[jpeg]:.1f} against the published {theirs[jpeg]:.1f}" in page
