"""What releases wrote must open whole. Never regenerate tests/released/.

`format1` and `format1_streams` are of the first release, and `format1_study` and `format1_wrong`
of the second. Their corruptions draw no noise, but for one stream that says so.
"""

import csv
import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import retta
from retta.records.folders import find_records
from retta.runs.code import shipped
from tests.conftest import ROOT
from tests.support import record_in, records_in, slow_but, user_modules

RELEASED = Path(__file__).parent / "released"
FOLDERS = json.loads((RELEASED / "folders.json").read_text())
LINE = "corruption=fog samples=48 batch_size=8 lr=0.001"
OLD_SIGN = "method.estimator=ssm"  # CHANGELOG.md's step to go on with ReTTA's cells
# Their results were wrong, so they keep their streams but must not find their old cells.
CORRECTED = re.compile(r"((?:cotta|lame|roid)/.*-)\w+")


def unhashed(streams):
    return {CORRECTED.sub(r"\1", folder): stream for folder, stream in streams.items()}


@pytest.fixture(scope="module", autouse=True)
def _as_if_shipped(tmp_path_factory):
    """While a method is being edited, only the test of the shipped digests fails."""
    path = tmp_path_factory.mktemp("shipped") / "digests.json"
    path.write_text(json.dumps(shipped.present_digests()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shipped, "DIGESTS", path)
        yield


@pytest.fixture
def copied(cli):
    def copy(name, to):
        return shutil.copytree(RELEASED / name, Path(to))

    return copy


@pytest.fixture
def modules(cli):
    with user_modules(Path.cwd()) as write:
        yield write


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if path.suffix != ".lock"}


def numbers(folder):
    return [(r.hashes["predictions"], r.counts) for r in find_records(folder)]


@pytest.mark.parametrize(
    "line", slow_but(FOLDERS, *(line for line in FOLDERS if "gradual" in line))
)
@pytest.mark.filterwarnings("ignore:BatchNorm takes", "ignore:method.entropy does not reach")
def test_a_command_keeps_its_folders_and_its_streams(cli, line):
    for label in range(10):
        Path(f"images/{label}").mkdir(parents=True)
        for i in range(2):
            Image.new("RGB", (32, 32), (20 * label, 100 * i, 50)).save(f"images/{label}/{i}.bmp")
    Path("some.txt").write_text("3/1.bmp\n0/0.bmp\n9/1.bmp\n5/0.bmp\n")
    words = [word.replace("EXAMPLE", str(ROOT / "docs/example")) for word in line.split()]
    names_its_sign = "estimator" in line or "table4" in line
    if not names_its_sign and any(folder.startswith("retta/") for folder in FOLDERS[line]):
        words.append(OLD_SIGN)
    cli("corruption=fog samples=4 batch_size=2 save_predictions=true output=out", *words)
    streams = {
        str(path.parent.relative_to("out")): csv.DictReader(path.read_text().splitlines())
        for path in Path("out").rglob("predictions.csv")
    }
    found = {key: " ".join(row["path"] for row in rows) for key, rows in streams.items()}
    assert not any(CORRECTED.match(key) for key in found.keys() & FOLDERS[line].keys())
    assert unhashed(found) == unhashed(FOLDERS[line])


def test_a_format_1_record_is_reported_and_counts_as_finished(cli, copied):
    copied("format1", "old")
    assert f"{record_in('old')['accuracy']:.1f}" in cli("report old").out
    before = (record_in("old")["folder"] / "result.json").read_bytes()
    line = f"{LINE} method=deyo method.plpd_threshold=0.2 output=old"
    assert "scored" not in cli(line).err
    assert (record_in("old")["folder"] / "result.json").read_bytes() == before
    assert "scored" not in cli(f"{line} method.title=Renamed").err
    assert "Renamed" in cli("report old").out


@pytest.mark.slow
def test_a_format_1_record_has_figures(cli):
    cli("report", RELEASED / "format1", "--figures", "figures", "--draw", "top_logits,stream")
    assert list(Path("figures").iterdir())


def test_a_format_1_checkpoint_resumes(cli, copied):
    copied("format1", "old")
    line = f"{LINE} method=retta base=sar {OLD_SIGN}"
    assert "resumes after step 3" in cli(f"{line} output=old").err
    cli(f"{line} output=new")
    assert numbers("old/retta") == numbers("new")


def test_format_1_streams_of_several_cells_resume_to_the_same_table(cli, copied):
    copied("format1_streams", "streams")
    line = f"{LINE} method=tent scenario=lifelong,mixed corruption=[fog,snow] samples=24"
    resumed, fresh = (cli(f"{line} save_predictions=true output={to}") for to in ("streams", "new"))
    assert resumed.err.count("resumes after step") == 2
    tables = [outcome.out.rpartition("─")[0] for outcome in (resumed, fresh)]  # without the notes
    assert tables[0] == tables[1] != "" and "A row mixes versions" in resumed.out
    for one, other in zip(records_in("streams"), records_in("new"), strict=True):
        assert one["hashes"]["predictions"] == other["hashes"]["predictions"]
        ours, theirs = (pd.read_csv(own["folder"] / "predictions.csv") for own in (one, other))
        # The mixed stream met snow on another machine, where a few pixels can differ.
        slack = 1e-3 if one["settings"]["scenario"]["name"] == "mixed" else 1e-5
        assert (ours["confidence"] - theirs["confidence"]).abs().max() < slack
        gaps = ours["label"].eq(ours["prediction"]) - ours["confidence"]
        error = 100 * gaps.groupby(ours["confidence"] * 15 // 1).sum().abs().sum() / len(ours)
        assert one["calibration_error"] == pytest.approx(error, abs=1e-4)


SHORT = "samples=16 batch_size=8"
STUDY = [
    f"method=source,tent,roid,retta,eata method.fisher_samples=8 {OLD_SIGN} corruption=contrast",
    "method=deyo cosines=1 probe=8 corruption=contrast",
    "method=tent scenario=recurring scenario.rounds=2 corruption=[brightness,contrast]",
    "method=tent tuned=study/tuned.yaml corruption=pixelate",
]


@pytest.mark.parametrize("place", ["runs", "cells.csv"])
def test_a_studys_folders_and_ledger_give_the_numbers_that_they_gave(place):
    expected = pd.read_csv(RELEASED / "format1_study/expected.csv")
    found = retta.load_results(RELEASED / "format1_study" / place)[expected.columns]
    in_order = (f.sort_values(list(f.columns[:4]), ignore_index=True) for f in (found, expected))
    pd.testing.assert_frame_equal(*in_order, check_dtype=False, rtol=1e-8)


@pytest.mark.parametrize(
    "gone", slow_but(["study/runs", "study/cells.csv", "nothing"], "study/runs")
)
def test_a_studys_cells_are_reused_and_left_as_they_are(cli, copied, gone):
    copied("format1_study", "study")
    if gone != "nothing":
        Path(gone).rename("gone")
    before = contents("study")
    ledger = "" if gone == "study/cells.csv" else "ledger=study/cells.csv"
    for line in STUDY:
        err = cli(f"{line} {SHORT} output=study/runs {ledger}").err
        assert "finished already" in err and "scored" not in err
    assert contents("study").items() >= before.items()


@pytest.mark.slow
def test_an_older_record_gets_the_traits_that_its_method_declares_today(cli):
    cli(f"{STUDY[0]} {SHORT} output=new")
    released = {record.key.name: record for record in find_records(RELEASED / "format1_study/runs")}
    for record in find_records("new"):
        older = released[record.key.name]
        assert json.dumps(older.traits) == json.dumps(record.traits)
        for name in ("updates_due", "online", "adapted_tensors", "method_code", "accuracy"):
            assert getattr(older, name) == getattr(record, name)
        assert older.peak_is_shared and not record.peak_is_shared


def test_a_studys_cell_is_found_without_the_measures_that_it_was_run_with(cli, copied):
    copied("format1_study", "study")
    assert "scored" not in cli(f"method=deyo corruption=contrast {SHORT} output=study/runs").err


def test_a_stream_that_was_stopped_in_its_second_domain_resumes(cli, copied):
    copied("format1_study/stopped", "old")
    line = "method=tent scenario=continual corruption=[brightness,contrast] lr=0.01"
    line += " samples=24 batch_size=8"
    err = cli(f"{line} output=old").err
    assert "resumes after step 1" in err and err.count("scored") == 1
    cli(f"{line} output=new")
    assert numbers("old") == numbers("new")


@pytest.mark.parametrize(
    "domains",
    ["[brightness,contrast,brightness,pixelate]", "[brightness,contrast,pixelate]"],
)
def test_streams_that_wrote_to_each_others_cells_run_again(cli, copied, domains):
    copied("format1_wrong", "old")
    line = f"method=tent scenario=continual lr=0.3 domain={domains} {SHORT}"
    err = cli(f"{line} output=old/runs ledger=old/cells.csv").err
    assert err.count("scored") == domains.count(",") + 1


def test_a_stream_whose_first_domain_changed_is_trusted_in_its_folder_and_not_in_a_ledger(
    cli, copied
):
    copied("format1_wrong", "old")
    for name, shade in (("a", 200), ("b", 100)):
        for label in range(10):
            Path(f"data/{name}/{label}").mkdir(parents=True)
            image = Image.new("RGB", (32, 32), (20 * label, shade, 50))
            image.save(f"data/{name}/{label}/0.bmp")
    line = "method=tent lr=0.3 scenario=continual data=domains data.root=data model=pocket_bn"
    line += " batch_size=5"
    assert "scored" not in cli(f"{line} output=old/runs").err
    assert cli(f"{line} output=new ledger=old/cells.csv").err.count("scored") == 2
    assert "scored" not in cli(f"{line} output=newer ledger=old/cells.csv").err


def test_a_cell_of_a_users_code_runs_again_since_its_digest_missed_edits(cli, copied, modules):
    copied("format1_wrong", "old")
    modules(mine="import retta\n\n\nclass Mine(retta.Tent):\n    pass\n")
    line = f"method=mine.Mine corruption=contrast {SHORT} output=old/runs ledger=old/cells.csv"
    assert "scored" in cli(line).err
