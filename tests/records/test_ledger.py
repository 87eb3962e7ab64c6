"""A ledger gives back the records that it was given, however it was saved in between."""

import csv
import io
import math
import os
import shutil
from dataclasses import fields, replace
from pathlib import Path

import pytest

from retta.errors import InputError
from retta.records.folders import find_records, read_record, save_record
from retta.records.ledger import Ledger
from retta.records.record import COUNTS, Measure, Record, Traits
from retta.system.files import refuse_overwriting

RELEASED = Path(__file__).parent.parent / "released" / "format1_study"
ONLY_IN_FOLDERS = {"adapted", "label_of", "file_sizes", "effective_classes", "folder"}


def full(seed=0, domain="=sum", **changes):
    """A record in which no field has its default."""
    cell = {"corruption": domain, "severity": 3, "after": "fog", "visit": 2, "seed": seed}
    method = {"name": "mine", "title": "Mine", "_target_": "mine.Mine"}
    record = Record(
        method="mine",
        domain=domain,
        **cell,
        settings={"method": method, "lr": 0.5, "batch_size": 4, "domain": None, **cell},
        hashes={"files": "f", "source": {"method": "m"}, "history": "h"},
        traits=Traits("Mine", [10, 20], False, True, ["A note."]),
        samples=64,
        accuracy=56.25,
        top5_accuracy=93.75,
        calibration_error=12.5,
        summary={"balanced_accuracy": 50.5},
        metrics={"brier": 0.25, "loss": math.inf, "none": None},
        measures={"metrics.mine": Measure("d", ["brier", "loss", "none"])},
        collapsed=True,
        constant=True,
        effective_classes=2.5,
        non_finite=1,
        stream_length=65,
        generated=True,
        on_the_fly=True,
        partial=True,
        damaged=1,
        damaged_named=["cats/Küche, 2.jpg"],
        assumptions=["Something."],
        label_of={"cats": 0},
        chance_check={"passed": True},
        counts=dict.fromkeys(COUNTS, 16) | {"recoveries": 2},
        updates_due=16,
        online=True,
        adapted=["norm.weight"],
        adapted_tensors=1,
        seconds=1.5,
        share=0.5,
        peak_memory_bytes=3 * 2**20,
        peak_is_shared=True,
        hardware="A100",
        fused=True,
        deterministic=True,
        held_out=["photo"],
        default_lr=0.25,
        overrides=["method=mine"],
        origin={"sweep": "table1"},
        versions={"retta": "0.1.0", "revision": "r0123"},
        method_code={"mine.Mine": "c"},
        finished_at=1.8e9,
        reusable=False,
        file_sizes={"trace.csv": 9},
    )
    return replace(record, **changes)


def kept_by_a_ledger(record):
    return {
        f.name: getattr(record, f.name) for f in fields(Record) if f.name not in ONLY_IN_FOLDERS
    }


@pytest.fixture
def path(tmp_path):
    Ledger(tmp_path / "cells.csv").add([full(0), full(1, "Küche, 2")])
    return tmp_path / "cells.csv"


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def save(path, rows, encoding="utf-8", **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    path.write_bytes(text.getvalue().encode(encoding))


def test_both_encodings_give_back_every_field(tmp_path, path):
    record, blank = full(), Record(method="", domain="", settings={})
    assert [
        f.name for f in fields(Record) if getattr(record, f.name) == getattr(blank, f.name)
    ] == ["seed", "folder"]
    save_record(tmp_path, record)
    assert read_record(tmp_path) == replace(record, folder=tmp_path)
    found = Ledger(path).records
    assert list(map(kept_by_a_ledger, found)) == list(
        map(kept_by_a_ledger, [record, full(1, "Küche, 2")])
    )
    assert ",=sum" not in path.read_text()


def test_it_holds_no_absolute_path(tmp_path):
    overrides = ["data.root='/home/me/pacs'", "seed=3"]
    origin = {"config_dir": "/home/me/conf", "words": ["model.checkpoint=/home/me/w.pt"]}
    (ledger := Ledger(tmp_path / "cells.csv")).add([full(overrides=overrides, origin=origin)])
    assert ledger.records[0].overrides == ["data.root='pacs'"]
    assert not any("/home" in file.read_text() for file in ledger.files)


def test_no_digest_that_it_writes_can_be_taken_for_a_number(tmp_path):
    records = [full(settings=full().settings | {"batch_size": size}) for size in range(300)]
    Ledger(tmp_path / "cells.csv").add(records)
    rows = rows_of(tmp_path / "cells.csv")
    assert len(rows) == 300
    assert all(row[key][0].isalpha() for row in rows for key in ("cell", "settings", "setup"))


@pytest.mark.parametrize(
    ("delimiter", "mark", "encoding"),
    [(",", ".", "utf-8-sig"), (";", ",", "cp1252"), (";", ".", "utf-8"), ("\t", ",", "utf-16")],
)
def test_it_is_read_and_added_to_as_a_spreadsheet_saves_it(path, delimiter, mark, encoding):
    before, rows = Ledger(path).records, rows_of(path)
    for row in rows:
        for key in ("seed", "visit", "samples", "steps", "peak_mib", "accuracy", "seconds"):
            row[key] = str(float(row[key])).replace(".", mark)
        row |= {"domain": row["domain"].lstrip("'"), "remark": "look; again"}
    save(path, [*rows, dict.fromkeys(rows[0], "")], encoding, delimiter=delimiter)
    assert Ledger(path).records == before
    Ledger(path).add([full(2), full(0, finished_at=1.9e9)])
    assert [row["remark"] for row in rows_of(path)] == ["look; again", "look; again", ""]
    assert Ledger(path).records[1] == before[1]


def test_an_older_cell_is_found_though_a_spreadsheet_made_a_number_of_its_digest(tmp_path):
    path = tmp_path / "cells.csv"
    shutil.copy(RELEASED / "cells.settings.json", tmp_path)
    save(path, [row | {"cell": "0.00E+00"} for row in rows_of(RELEASED / "cells.csv")])
    found, released = (list(find_records(each)) for each in (path, RELEASED / "cells.csv"))
    assert list(map(kept_by_a_ledger, found)) == list(map(kept_by_a_ledger, released))
    assert Ledger(path).find([released[0].key])


@pytest.mark.parametrize("change", [{"accuracy": "57"}, {"samples": "63"}, {"seed": "7"}])
def test_two_lines_of_one_cell_that_disagree_are_refused_by_their_numbers(path, change):
    rows = rows_of(path)
    save(path, [*rows, rows[0] | change])
    with pytest.raises(InputError, match=r"Lines 2 and 4 of .* disagree"):
        Ledger(path)


def test_two_lines_that_differ_only_in_their_cost_are_one_cell(path):
    rows = rows_of(path)
    save(path, [*rows, rows[0] | {"seconds": "9"}])
    assert len(Ledger(path).records) == 2


@pytest.mark.parametrize(
    ("column", "value"),
    [
        *(("accuracy", value) for value in ("inf", "nan", "101", "-1", "#VALUE!")),
        *(("seconds", "inf"), ("samples", "6.5"), ("seed", "1.2E+11"), ("steps", "")),
    ],
)
def test_a_number_that_no_run_gives_is_refused_by_its_line(path, column, value):
    first, second = rows_of(path)
    save(path, [first, second | {column: value}])
    with pytest.raises(InputError, match=f"Line 3 of .* its {column} cannot be"):
        Ledger(path)


def test_a_file_that_is_no_whole_ledger_is_refused(path):
    whole = path.read_text()
    for text, complaint in {
        "a,b\n1,2\n": "is not a ledger",
        whole.rstrip() + ",a remark": "Line 3 .* more values than there are columns",
        whole[:-40]: "Line 3 .* is damaged",
    }.items():
        path.write_text(text)
        with pytest.raises(InputError, match=complaint):
            Ledger(path)
    path.write_text(whole)
    shared = path.with_suffix(".settings.json")
    shared.write_text(shared.read_text().replace('"format":2', '"format":99'))
    with pytest.raises(InputError, match="format 99"):
        Ledger(path)
    shared.unlink()
    with pytest.raises(InputError, match=r"needs cells\.settings\.json"):
        Ledger(path)


def test_a_line_gives_way_to_a_later_run_or_a_new_title_and_to_nothing_else(path):
    def first_after(**changes):
        Ledger(path).add([full(**changes)])
        first, _ = Ledger(path).records
        return first

    assert first_after(accuracy=1.0, finished_at=1.7e9).accuracy == 56.25
    assert first_after(traits=full().traits._replace(title="New")).traits.title == "New"
    assert first_after(accuracy=2.0, finished_at=1.9e9).accuracy == 2


def test_two_writers_keep_each_others_lines(path):
    one, other = Ledger(path), Ledger(path)
    one.add([full(2)])
    other.add([full(3)])
    assert [record.seed for record in Ledger(path).records] == [0, 1, 2, 3]


def test_a_symbolic_link_is_followed_and_the_file_keeps_its_permissions(tmp_path, path):
    link = tmp_path / "elsewhere" / "link.csv"
    link.parent.mkdir()
    link.symlink_to(path)
    path.chmod(0o664)
    Ledger(link).add([full(2)])
    assert link.is_symlink() and list(link.parent.iterdir()) == [link]
    assert len(Ledger(path).records) == 3 and path.stat().st_mode & 0o777 == 0o664


def test_an_output_may_be_no_input_under_any_name(tmp_path, path):
    (tmp_path / "link.csv").symlink_to(path)
    (tmp_path / "hard.csv").hardlink_to(path)
    for name in ("link.csv", "hard.csv", "cells.settings.json"):
        with pytest.raises(InputError, match="would write over it"):
            refuse_overwriting(tmp_path / name, Ledger(path).files)
    refuse_overwriting(tmp_path / "new.csv", Ledger(path).files)


def test_a_ledger_that_cannot_be_written_is_refused_before_any_work(cli):
    Path("file").touch()
    places = [Path("file")]
    if os.geteuid():  # root may write anywhere
        places.append(Path("read-only"))
        places[-1].mkdir(0o555)
    for place in places:
        line = f"method=source corruption=contrast samples=4 output=out ledger={place}/cells.csv"
        assert "give another file as ledger=FILE" in cli(line, status=2).err
        assert not Path("out").exists()


def test_it_stands_in_for_the_folders_of_finished_cells(cli):
    line = "method=tent corruption=[contrast,pixelate] scenario=lifelong samples=8 batch_size=4"
    line += " output=out"
    first, from_folders = cli(line), list(find_records("out"))
    assert "scored" not in cli(line, "ledger=cells.csv").err
    shutil.rmtree("out")
    again = cli(line, "ledger=cells.csv")
    assert again.out == first.out and "scored" not in again.err and not Path("out").exists()
    for entered, record in zip(find_records("cells.csv"), from_folders, strict=True):
        assert (entered.key, entered.counts) == (record.key, record.counts)
        assert entered.calibration_error == pytest.approx(record.calibration_error)
        assert entered.summary == pytest.approx(record.summary)
    assert "scored" in cli(line, "ledger=cells.csv", "save_predictions=true").err
    assert len(rows_of(Path("cells.csv"))) == 4
