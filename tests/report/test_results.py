"""The results in the manual are those of the ledgers, and the ledgers those of the sweeps."""

import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import pytest

from retta.config.composer import ROOT, Composer
from retta.config.overrides import parse_axes
from retta.config.trees import omit
from retta.data.domain import TEST_CORRUPTIONS
from retta.records.ledger import Ledger
from retta.report import paper
from retta.system.hashing import without_nulls

REPORTS = re.findall(r"^retta (.*)", (ROOT / "results/build.sh").read_text(), re.MULTILINE)
LEDGERS = {path.stem for path in ROOT.glob("results/cells/*.csv")}
SWEEPS = sorted(name for name in LEDGERS - {"table1_generated"} if "tuning" not in name)


def output_of(line):
    words = shlex.split(line)
    return words[words.index("--output") + 1]


@pytest.mark.parametrize("line", REPORTS, ids=output_of)
@pytest.mark.slow
def test_a_committed_table_is_what_the_ledgers_give(cli, line):
    for folder in ("cells", "tables"):
        shutil.copytree(ROOT / "results" / folder, folder)
    cli(line.partition(" --figures")[0])
    table = output_of(line)
    assert Path(table).read_text() == (ROOT / "results" / table).read_text()


def row_of(settings):
    method = without_nulls(omit(settings["method"], ["default_lr", "corrections"])).items()
    own = sorted((key, value) for key, value in method if not isinstance(value, dict))
    return settings["model"]["name"], settings["scenario"]["name"], settings["lr"], *own


@pytest.mark.parametrize("name", SWEEPS)
@pytest.mark.filterwarnings("ignore:The settings in")
@pytest.mark.slow
def test_a_ledger_holds_the_rows_of_its_sweep(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    configs = [job.config for job in Composer(name).sweep(parse_axes(["seed=0"]))]
    records = list(Ledger(ROOT / configs[0]["ledger"]).records())
    assert {row_of(record["settings"]) for record in records} == set(map(row_of, configs))
    cells_by_seed = Counter(record["seed"] for record in records)
    assert len(set(cells_by_seed.values())) == 1


def test_the_readmes_table_is_the_ranking():
    def means(path):
        rows = re.findall(r"^\|.*?(\|.*\d\.\d.*)", (ROOT / path).read_text(), re.MULTILINE)
        return [re.findall(r"\|\s*(?:<ins>)?([*\d.]*)", row) for row in rows]

    assert len(ranking := means("results/ranking.md")) > 10
    assert means("README.md") == ranking


def test_the_manuals_part_of_table_1_is_its_ledgers_and_the_papers():
    records = list(Ledger(ROOT / "results/cells/table1_generated.csv").records())
    ours = {(r["settings"]["method"]["name"], r["corruption"]): r["accuracy"] for r in records}
    theirs = {row["method"]: row for row in paper.matching("imagenet_c", {"table": ["main-1"]})}
    theirs["retta"] = theirs["retta+deyo"]
    source = [ours["source", name] for name in TEST_CORRUPTIONS]
    methods = "source", "tent", "eata", "sar", "deyo", "retta"
    page = (ROOT / "docs/table1.md").read_text()
    for row in (
        [*source, sum(source) / len(source)],
        [theirs["source"][name] for name in (*TEST_CORRUPTIONS, "printed_average")],
        [ours[method, "gaussian_noise"] for method in methods],
        [theirs[method]["gaussian_noise"] for method in methods],
    ):
        assert f"| {' | '.join(f'{value:.1f}' for value in row)} |\n" in page
