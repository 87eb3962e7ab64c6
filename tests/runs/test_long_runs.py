"""What a long run loses to a kill, how it is stopped, and what `retta status` says meanwhile."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

import retta
from retta.data.images import Crop
from retta.system.locks import claim, is_held
from tests.runs.running import start, wait_for

STREAM = "method=tent corruption=noise batch_size=4 samples=8"


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 0), (signal.SIGTERM, 1)])
def test_a_second_signal_ends_a_read_that_blocks(cli, monkeypatch, number, workers):
    crop = Crop.__call__
    os.mkfifo("hung")

    def read(self, image):
        if list(Path("out").rglob("trace.csv")):
            Path("blocked").write_text(str(os.getpid()))
            Path("hung").read_bytes()
        return crop(self, image)

    monkeypatch.setattr(Crop, "__call__", read)
    process = start(f"method=tent corruption=fog samples=8 workers={workers} output=out")
    try:
        wait_for(Path("blocked").exists, process)
        os.kill(process.pid, number)
        process.join(0.5)
        assert process.is_alive()
        os.kill(process.pid, number)
        process.join(60)
        assert process.exitcode == 128 + number
        assert not Path("/proc", Path("blocked").read_text()).exists()
    finally:
        process.kill()
    assert "0 running, 0 failed, 1 waiting" in cli("status out").out


def test_a_worker_that_outlives_its_job_does_not_keep_the_claim(tmp_path):
    reading, writing = os.pipe()
    if not (job := os.fork()):
        with claim(tmp_path / "lock"):
            if not os.fork():
                (tmp_path / "started").touch()
                os.close(writing)
                os.read(reading, 1)
            os._exit(0)
    os.waitpid(job, 0)
    while not (tmp_path / "started").exists():
        time.sleep(0.001)
    try:
        assert not is_held(tmp_path / "lock")
    finally:
        os.close(writing)
        os.close(reading)


def test_status_shows_progress_and_whether_waiting_cells_will_start(cli, monkeypatch, capsys):
    step, seen = retta.Tent.step, []

    def watched(self, inputs):
        if self.learner.counts["steps"] == 2:
            seen.append(cli("status out").out)
            os.kill(os.getpid(), signal.SIGTERM)
        return step(self, inputs)

    monkeypatch.setattr(retta.Tent, "step", watched)
    cli(f"{STREAM} samples=16 output=out".replace(" samples=8", ""), status=143)
    during, after = seen[0], cli("status out").out
    assert "step 2/4, " in during and "% so far" in during
    assert "0 done, 1 running, 0 failed, 2 waiting" in during and "ended" not in during
    assert after.count("Its command has ended") == 3 and "saved at step 3/4" in after


@pytest.mark.parametrize(
    "content", [b"[1]", b'"ok"', b"\xff not JSON", json.dumps({"state": "done"}).encode()]
)
def test_status_passes_over_the_file_of_another_tool(cli, content):
    cli("method=source corruption=fog samples=2 output=out")
    Path("out/other").mkdir()
    Path("out/other/status.json").write_bytes(content)
    outcome = cli("status out")
    assert "1 done, 0 running, 0 failed, 0 waiting" in outcome.out
    assert "out/other/status.json" in outcome.err
    assert list(Path("out/other").iterdir()) == [Path("out/other/status.json")]
