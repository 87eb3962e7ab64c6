"""What the first release wrote must open whole. Never regenerate tests/released/."""

import csv
import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from tests.conftest import ROOT
from tests.support import record_in, records_in

RELEASED = Path(__file__).parent / "released"
FOLDERS = json.loads((RELEASED / "folders.json").read_text())
LINE = "corruption=fog samples=48 batch_size=8 lr=0.001"
# Their results were wrong, so they keep their streams but must not find their old cells.
CORRECTED = re.compile(r"((?:cotta|lame|roid)/.*-)\w+")


def unhashed(streams):
    return {CORRECTED.sub(r"\1", folder): stream for folder, stream in streams.items()}


@pytest.fixture(autouse=True)
def _copied(cli):
    shutil.copytree(RELEASED / "format1", "old")


@pytest.mark.parametrize("line", FOLDERS)
@pytest.mark.filterwarnings("ignore:BatchNorm takes", "ignore:method.entropy does not reach")
def test_a_command_keeps_its_folders_and_its_streams(cli, line):
    for label in range(10):
        Path(f"images/{label}").mkdir(parents=True)
        for i in range(2):
            Image.new("RGB", (32, 32), (20 * label, 100 * i, 50)).save(f"images/{label}/{i}.bmp")
    Path("some.txt").write_text("3/1.bmp\n0/0.bmp\n9/1.bmp\n5/0.bmp\n")
    words = [word.replace("EXAMPLE", str(ROOT / "docs/example")) for word in line.split()]
    cli("corruption=fog samples=4 batch_size=2 save_predictions=true output=out", *words)
    streams = {
        str(path.parent.relative_to("out")): csv.DictReader(path.read_text().splitlines())
        for path in Path("out").rglob("predictions.csv")
    }
    found = {key: " ".join(row["path"] for row in rows) for key, rows in streams.items()}
    assert not any(CORRECTED.match(key) for key in found.keys() & FOLDERS[line].keys())
    assert unhashed(found) == unhashed(FOLDERS[line])


def test_a_format_1_record_is_reported_and_counts_as_finished(cli):
    assert f"{record_in('old')['accuracy']:.1f}" in cli("report old --figures figures").out
    before = (record_in("old")["folder"] / "result.json").read_bytes()
    line = f"{LINE} method=deyo method.plpd_threshold=0.2 output=old"
    assert "scored" not in cli(line).err
    assert (record_in("old")["folder"] / "result.json").read_bytes() == before
    assert "scored" not in cli(f"{line} method.title=Renamed").err
    assert "Renamed" in cli("report old").out


def test_a_format_1_checkpoint_resumes(cli):
    line = f"{LINE} method=retta base=sar"
    assert "resumes after step 3" in cli(f"{line} output=old").err
    cli(f"{line} output=new")
    resumed, fresh = records_in("old/retta")[0], record_in("new")
    assert (resumed["hashes"], resumed["counts"]) == (fresh["hashes"], fresh["counts"])


def test_format_1_streams_of_several_cells_resume_to_the_same_table(cli):
    shutil.copytree(RELEASED / "format1_streams", "streams")
    line = f"{LINE} method=tent scenario=lifelong,mixed corruption=[fog,snow] samples=24"
    resumed, fresh = (cli(f"{line} save_predictions=true output={to}") for to in ("streams", "new"))
    assert resumed.err.count("resumes after step") == 2
    assert re.sub("A row mixes versions of .*\n", "", resumed.out) == fresh.out != resumed.out
    for one, other in zip(records_in("streams"), records_in("new"), strict=True):
        assert one["hashes"]["predictions"] == other["hashes"]["predictions"]
        ours, theirs = (pd.read_csv(own["folder"] / "predictions.csv") for own in (one, other))
        # The mixed stream met snow on another machine, where a few pixels can differ.
        slack = 1e-3 if one["settings"]["scenario"]["name"] == "mixed" else 1e-5
        assert (ours["confidence"] - theirs["confidence"]).abs().max() < slack
        gaps = ours["label"].eq(ours["prediction"]) - ours["confidence"]
        error = 100 * gaps.groupby(ours["confidence"] * 15 // 1).sum().abs().sum() / len(ours)
        assert one["calibration_error"] == pytest.approx(error, abs=1e-4)


def test_a_scenario_file_may_name_the_class_where_it_was(cli):
    Path("scenario").mkdir()
    Path("scenario/mine.yaml").write_text(
        "name: mild\n_target_: retta.data.scenario.Scenario\n"
        "batch_size: 8\nwild: no\norder: shuffled"
    )
    line = f"--config-dir . scenario=mine {LINE} method=deyo method.plpd_threshold=0.2 output=old"
    assert "finished already" in cli(line).err
