"""Faults in and around the decoding workers. Each command is forked, and must end by itself."""

import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch

import retta
from retta.cli import run
from retta.streams.batches import Stream
from retta.system.signals import STOP_SIGNALS

LINE = "method=source corruption=none batch_size=2 samples=24 workers=2 device=cpu output=out"


class Unpicklable(Exception):
    def __init__(self, what, why):
        super().__init__(f"{what} {why}")


@pytest.fixture
def command(cli, monkeypatch):
    """Runs the line in a process group of its own. Gives its exit status and `retta status`."""
    monkeypatch.setattr(torch.utils.data._utils, "MP_STATUS_CHECK_INTERVAL", 0.05)
    cli(f"{LINE} dry_run=true estimate=false")  # so that the fork has nothing left to import

    def main():
        os.setsid()
        sys.exit(run(LINE.split()))

    def call():
        process = multiprocessing.get_context("fork").Process(target=main)
        process.start()
        try:
            process.join(60)
            return process.exitcode, cli("status out").out
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    return call


def in_workers(monkeypatch, step, action):
    make = Stream.__getitem__

    def troubled(self, index):
        if index == step:
            action()
        return make(self, index)

    monkeypatch.setattr(Stream, "__getitem__", troubled)


def raising(error):
    def action(*_):
        raise error

    return action


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (raising(OSError(116, "Stale file handle", "a.jpg")), "Stale file handle: 'a.jpg'"),
        (raising(Unpicklable("bad", "luck")), "Unpicklable: bad luck"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "decodes its inputs was killed"),
    ],
    ids=["os_error", "other", "killed"],
)
def test_a_fault_in_a_worker_fails_the_cell_by_name(command, monkeypatch, action, words):
    in_workers(monkeypatch, 3, action)
    status, report = command()
    assert status == 1
    assert "failed   source none-seed0" in report and words in report


def test_full_shared_memory_fails_the_cell(command, monkeypatch):
    share = torch.UntypedStorage._share_fd_cpu_

    def full(storage):
        if not storage.is_shared():
            raise RuntimeError("No space left")
        return share(storage)

    in_workers(monkeypatch, 3, lambda: setattr(torch.UntypedStorage, "_share_fd_cpu_", full))
    status, report = command()
    assert status == 1 and "No space left" in report


def test_a_fault_in_the_method_ends_even_a_worker_that_hangs(command, monkeypatch):
    def step(self, inputs):
        while not Path("hanging").exists():
            time.sleep(0.01)
        raise ZeroDivisionError("oops")

    in_workers(monkeypatch, 1, lambda: (Path("hanging").touch(), time.sleep(3600)))
    monkeypatch.setattr(retta.Source, "step", step)
    status, report = command()
    assert status == 1 and "ZeroDivisionError: oops" in report


@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_workers_outlive_a_signal_to_the_whole_group(command, monkeypatch, number):
    step = retta.Source.step

    def signalled(self, inputs):
        if self.learner.counts["steps"] == 2:
            os.killpg(0, number)
            for worker in multiprocessing.active_children():
                worker.join(0.1)  # time to die, if it would
            assert len(multiprocessing.active_children()) == 2
        return step(self, inputs)

    monkeypatch.setattr(retta.Source, "step", signalled)
    status, report = command()
    assert status == 128 + number and "saved at step 3/12" in report
