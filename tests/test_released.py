"""Files that earlier releases wrote must open whole. Never regenerate tests/released/."""

import shutil
from pathlib import Path

import pytest

from tests.support import record_in, records_in

FORMAT_1 = Path(__file__).parent / "released" / "format1"
LINE = "corruption=fog samples=48 batch_size=8 lr=0.001"


@pytest.fixture(autouse=True)
def _copied(cli):
    shutil.copytree(FORMAT_1, "old")


def test_a_format_1_record_is_reported_and_counts_as_finished(cli):
    assert f"{record_in('old')['accuracy']:.1f}" in cli("report old --figures figures").out
    assert "scored" not in cli(f"{LINE} method=deyo method.plpd_threshold=0.2 output=old").err


def test_a_format_1_checkpoint_resumes(cli):
    line = f"{LINE} method=retta base=sar"
    assert "resumes after step 3" in cli(f"{line} output=old").err
    cli(f"{line} output=new")
    resumed, fresh = records_in("old/retta")[0], record_in("new")
    assert (resumed["hashes"], resumed["counts"]) == (fresh["hashes"], fresh["counts"])
