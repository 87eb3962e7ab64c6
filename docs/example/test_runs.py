"""The two examples in ordinary PyTorch, through the whole runner."""

import json
import os
import signal
from contextlib import suppress

import pytest
import theirs
from distilled import Distilled

import retta
from retta.runs.loggers import Logger

pytestmark = pytest.mark.slow
SETTINGS = "model=pocket_ln", "samples=32", "batch_size=8", "lr=0.05", "device=cpu"
each_example = pytest.mark.parametrize(
    "method", [Distilled, retta.wrap(theirs.setup)], ids=["distilled", "wrapped"]
)


def on_fog(output, *overrides, **objects):
    """Run, and return all that the cell of fog holds about its predictions."""
    retta.evaluate(*SETTINGS, *overrides, output=str(output), **objects)
    (path,) = output.glob("*/fog-*/result.json")
    record = json.loads(path.read_text())
    trace = path.with_name("trace.csv").read_text()
    return record["hashes"]["predictions"], record["counts"], trace


@each_example
def test_an_earlier_domain_leaves_nothing_behind(method, tmp_path):
    alone = on_fog(tmp_path / "alone", "corruption=fog", method=method)
    assert on_fog(tmp_path / "second", "domain=[gaussian_noise,fog]", method=method) == alone
    assert alone[1]["updates"] == 4


@each_example
def test_a_stopped_run_goes_on_as_an_unbroken_one(method, tmp_path, monkeypatch):
    whole, steps = on_fog(tmp_path / "whole", "corruption=fog", method=method), []

    def stop_after_the_second(logger, visit, row):
        steps.append(row["step"])
        if steps == [1, 2]:
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(Logger, "step", stop_after_the_second)
    with suppress(KeyboardInterrupt):
        on_fog(tmp_path / "parts", "corruption=fog", method=method)
    assert len(steps) < 4
    assert on_fog(tmp_path / "parts", "corruption=fog", method=method) == whole
    assert steps == [1, 2, 3, 4]
