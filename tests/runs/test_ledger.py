"""A ledger stands in for the folders of finished cells."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import retta
from tests.support import write_garments

LINE = "method=source,tent seed=0,1 samples=16 batch_size=8 ledger=cells.csv output=out"


@pytest.mark.parametrize(
    "words",
    [
        "corruption=[fog,spatter] scenario=lifelong",
        "data=domains model=pocket_bn data.root={data} scenario=recurring scenario.rounds=2",
    ],
)
def test_its_cells_are_skipped_and_give_the_same_reports(cli, words):
    for name in ("=sum", "Küche, 2"):
        write_garments(Path("data", name), 24)
    line = f"{LINE} {words.format(data=Path('data').absolute())}"
    first, from_folders = cli(line), retta.load_results("out")
    tables = cli("report out --table accuracy --table summary").out
    shutil.rmtree("out")
    again = cli(line)
    assert again.out == first.out and "scored" not in again.err and not Path("out").exists()
    assert cli("report cells.csv --table accuracy --table summary").out == tables
    frames = (
        own.drop(columns=["folder", "seconds"])
        for own in (retta.load_results("cells.csv"), from_folders)
    )
    pd.testing.assert_frame_equal(*frames)
    text = Path("cells.csv").read_text() + Path("cells.settings.json").read_text()
    assert str(Path.cwd()) not in text and ",=sum" not in text


def test_it_takes_earlier_cells_and_hides_no_other_work(cli):
    line = "method=tent corruption=fog samples=8 output=out"
    cli(line)
    assert "scored" not in cli(line, "ledger=cells.csv").err
    shutil.rmtree("out")
    for other in ("lr=0.5", "save_predictions=true"):
        assert "scored" in cli(line, "ledger=cells.csv", other).err
    assert len(pd.read_csv("cells.csv")) == 2


def test_a_file_that_is_no_whole_ledger_is_refused_and_left_alone(cli):
    line = "method=source corruption=fog samples=8 output=out"
    Path("mine.csv").write_text("a,b\n1,2\n")
    assert "is not a ledger" in cli(line, "ledger=mine.csv", status=2).err
    assert Path("mine.csv").read_text() == "a,b\n1,2\n"
    cli(line, "ledger=cells.csv")
    whole = Path("cells.csv").read_text()
    Path("cells.csv").write_text(whole.rstrip() + ",a remark")
    assert "more values than there are columns" in cli(line, "ledger=cells.csv", status=2).err
    Path("cells.csv").write_text(whole[:-40])
    assert "is damaged" in cli("report cells.csv", status=2).err
    Path("cells.settings.json").unlink()
    assert "needs cells.settings.json" in cli("report cells.csv", status=2).err
