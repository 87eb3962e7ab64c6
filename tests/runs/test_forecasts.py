"""A dry run's estimates, the time left and the live view. Clocks are made up, never read."""

import itertools
import re
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import retta
from retta.config.command import parse_command
from retta.runs import estimate, loop, trial
from retta.runs import time_left as pace
from retta.runs.status import lock_of
from retta.sweep import planned
from retta.system import hardware
from retta.system.files import write_json
from retta.system.locks import claim


@pytest.fixture
def second_a_step(monkeypatch):
    """Each of Tent's steps takes one second, and nothing else takes any time."""
    clock, step = SimpleNamespace(now=0.0), retta.Tent.step
    clock.perf_counter = clock.monotonic = clock.time = lambda: clock.now

    def slow(*arguments):
        clock.now += 1
        return step(*arguments)

    monkeypatch.setattr(retta.Tent, "step", slow)
    for module in (estimate, loop, pace, trial):
        monkeypatch.setattr(module, "time", clock)


def test_time_and_disk_are_scaled_from_a_few_steps(cli, second_a_step):
    words = ["method=tent", "corruption=[fog,snow]", "samples=320", "batch_size=16"]
    words += ["save_predictions=true"]
    with planned(parse_command(words)) as sweep:
        (own,) = estimate.estimates(sweep.jobs, sweep.resources)
    assert own.seconds == 40 and not Path("results").exists()
    cli("", *words)
    assert own.disk == pytest.approx(
        sum(p.stat().st_size for p in Path().rglob("*.*") if p.is_file()), 0.1
    )
    assert "will take" not in cli("dry_run=true", *words).out  # as all is finished


def test_jobs_past_slurms_limits_are_named(cli, second_a_step):
    line = "method=tent corruption=fog batch_size=8 samples=80,800,2400 dry_run=true launcher=slurm"
    out = cli(line, "launcher.minutes=1", "launcher.requeues=2", "launcher.gpus=0").out
    assert re.findall(r"\[([\d.]+ \w+),", out) == ["10 s", "1.7 min", "5.0 min"]
    assert "Job 2: will not fit Slurm's time limit of 1 min. It will be requeued" in out
    assert "Job 3: will not fit Slurm's time limit of 1 min. Even 3 such runs" in out
    assert "Job 1:" not in out
    if not torch.cuda.is_available():
        assert "Job 1, 2, 3: no estimate, as there is no cuda device here" in cli(line).out


def test_a_job_that_needs_more_memory_than_is_free_is_named(cli, monkeypatch):
    monkeypatch.setattr(hardware, "free_memory", lambda: 2**29)
    monkeypatch.setattr(retta.Tent, "step", lambda *_: torch.empty(2**33, dtype=torch.uint8))
    out = cli("method=source,tent corruption=fog samples=8 dry_run=true").out
    assert "Job 2: will not fit, as it runs out of memory" in out and "Job 1:" not in out
    assert torch.empty(2**30, dtype=torch.uint8).nbytes == 2**30  # the limit is lifted again


def test_a_method_that_fails_spoils_only_its_own_estimate(cli, monkeypatch):
    monkeypatch.setattr(retta.Tent, "step", lambda *_: 1 / 0)
    out = cli("method=source,tent corruption=fog samples=8 dry_run=true").out
    assert "Job 2: no estimate, as its steps fail with ZeroDivisionError" in out
    assert "1 job(s) will take" in out


def test_the_time_left_covers_the_jobs_later_cells(cli, second_a_step, monkeypatch):
    notes = []
    monkeypatch.setattr(loop, "note_status", lambda _, **facts: notes.append(facts))
    cli("method=tent corruption=[fog,snow] samples=40 batch_size=8")
    assert [own["ends_at"] for own in notes] == [None, *[10] * (len(notes) - 1)] and len(notes) > 3


def test_the_live_view_counts_cells_and_ends_with_the_work(cli, monkeypatch):
    cli("method=norm scenario=continual corruption=[fog,snow] samples=8 output=out")
    for name, state, cells in (("a lr=[b]", "running", 1), ("b", "failed", 1), ("c", "waiting", 3)):
        facts = {"title": name, "state": state, "detail": "why", "results": ["none"] * cells}
        facts |= {"accuracy": 61.25, "ends_at": time.time() + 7200, "command": "gone"}
        write_json(Path("out", name[0], "status.json"), facts)
    (held := claim(lock_of(Path("out/a")))).__enter__()
    sleeps = itertools.count()
    monkeypatch.setattr(
        time, "sleep", lambda _: next(sleeps) == 1 and held.__exit__(None, None, None)
    )
    first, last = cli("status out --watch").out.split("Cells: ")[1:]
    assert first.startswith("2 done, 1 running, 1 failed, 3 waiting")
    assert re.search(r"a lr=\[b] +61.2% +2.0 h", first) and "failed: b: why" in first
    assert last.startswith("2 done, 0 running, 2 failed, 3 waiting")
