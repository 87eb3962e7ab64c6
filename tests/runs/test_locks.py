import errno
import fcntl
import os
from pathlib import Path

import pytest

from retta.runs.status import lock_of, note_running, read_status
from retta.system.locks import claim


def refuse_locks(monkeypatch, number):
    def flock(descriptor, operation):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_named_before_the_work(cli, monkeypatch, number):
    refuse_locks(monkeypatch, number)
    err = cli("method=source corruption=fog samples=2 output=out", status=2).err
    assert err.count("has no file locks") == 1 and "another file system" in err
    assert not list(Path("out").rglob("trace.csv"))


def test_status_can_be_read_from_a_node_without_locks(tmp_path, monkeypatch):
    with claim(lock_of(tmp_path)):
        note_running(tmp_path)
    refuse_locks(monkeypatch, errno.ENOSYS)
    assert read_status(tmp_path).state == "running"


def test_a_claim_ends_with_its_block_though_a_forked_worker_shares_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "close", (left_open := []).append)
    with claim(tmp_path / "lock") as first, claim(tmp_path / "lock") as meanwhile:
        pass
    with claim(tmp_path / "lock") as later:
        assert (first, meanwhile, later) == (True, False, True)
    monkeypatch.undo()
    for descriptor in left_open:
        os.close(descriptor)
