"""Sampled steps, a dry run's estimates and the time left. Clocks are made up, never read."""

import itertools
import re
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import retta
from retta import sweep
from retta.runs.job import Job
from retta.runs.plan import Planner
from retta.runs.preflight.estimate import estimates
from retta.runs.preflight.sampling import sample_steps
from retta.runs.status import lock_of, read_status
from retta.system import hardware
from retta.system.files import write_json
from retta.system.locks import claim
from tests.runs.running import RESOURCES, Stopper, experiment_for, quickly, run
from tests.support import record_in


@pytest.fixture
def clock(monkeypatch):
    """Each of Tent's steps takes one second, and nothing else takes any time."""
    state = SimpleNamespace(now=0.0)

    def slow(self, inputs):
        state.now += 1
        self.learner.counts["updates"] += 1
        return inputs.flatten(1)[:, 500:510]

    monkeypatch.setattr(retta.Tent, "step", slow)
    return lambda: state.now


def estimate_of(experiment, clock):
    job = Job(experiment, Planner(RESOURCES).plan(experiment))
    return estimates([job], RESOURCES, clock=clock)[0]


def test_a_sample_is_the_start_of_the_real_run(tmp_path, clock, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line = "method=tent corruption=[fog,snow] batch_size=4"
    sample = sample_steps(experiment_for(f"{line} samples=40"), 3, RESOURCES, leg=1, clock=clock)
    assert not list(tmp_path.iterdir())
    run(experiment_for("method=tent corruption=snow batch_size=4 samples=12"), tmp_path)
    (record,) = sample.records
    assert record.hashes["predictions"] == record_in(tmp_path)["hashes"]["predictions"]
    assert (sample.step_seconds, sample.pace.seconds_for(40)) == ([1, 1, 1], 10)


def test_time_and_disk_are_scaled_from_a_few_steps(tmp_path, clock, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = experiment_for("method=tent corruption=[shot_noise,contrast] samples=160 batch_size=8")
    estimate = estimate_of(job, clock)
    assert estimate.seconds == 40 and not list(tmp_path.iterdir())
    run(job, job.output)
    written = sum(path.stat().st_size for path in job.output.glob("tent/*/*"))
    # The figures' points stop growing at 500, so the estimate does not scale them.
    points = sum(path.stat().st_size for path in job.output.rglob("logits.json"))
    assert 0.9 * (written - points) < estimate.disk < 1.1 * written
    assert estimate_of(job, clock) is None


def test_a_method_that_gathers_inputs_is_timed_over_whole_periods(monkeypatch):
    """By a clock on which only an update takes time."""
    updates, descend = [], retta.Learner.descend
    monkeypatch.setattr(retta.Learner, "descend", lambda *a: updates.append(1) or descend(*a))
    job = experiment_for(f"{quickly('rotta')} batch_size=1 samples=20")
    assert estimate_of(job, lambda: len(updates)).seconds == pytest.approx(4, 0.1)


@pytest.mark.parametrize("method", [retta.MEMO, retta.ZERO, retta.TDA], ids=lambda m: m.__name__)
def test_a_method_that_takes_one_input_at_a_time_is_timed_on_two(monkeypatch, method):
    """By a clock on which each input takes a minute."""
    seen, step = [], method.step
    monkeypatch.setattr(method, "step", lambda m, x, *rest: seen.extend(x) or step(m, x, *rest))
    job = experiment_for(
        f"method={method.__name__.lower()} method.views=2 corruption=fog samples=200"
    )
    assert estimate_of(job, lambda: 60 * len(seen)).seconds == 200 * 60
    assert len(seen) == 2


def test_jobs_past_slurms_limits_are_named(cli, clock, monkeypatch):
    monkeypatch.setattr(sweep, "estimates", partial(estimates, clock=clock))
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


def test_the_time_left_covers_the_jobs_later_cells(tmp_path, clock):
    class Watching(Stopper):
        def step(self, visit, row):
            (folder,) = tmp_path.glob(f"tent/{visit.title}*")
            ends_at = read_status(folder).ends_at
            left.append(ends_at and round(ends_at - time.time()))

    left, job = [], experiment_for("method=tent corruption=[fog,snow] samples=40 batch_size=8")
    run(job, tmp_path, Watching(), clock=clock)
    # Each step sees the note of an earlier one, and notes are two seconds apart.
    assert left == [None, None, None, 7, 7, None, 4, 4, 2, 2]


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
