"""Ways to run, stop and kill an experiment without going through a whole command."""

import multiprocessing
import os
import signal
import sys
import time
from dataclasses import replace
from functools import cache

import pytest
import yaml

from retta.config.builder import Builder
from retta.config.composer import Composer
from retta.config.overrides import parse_axes
from retta.runs.job import Job, run_job
from retta.runs.loggers import Logger
from retta.runs.method_factory import MethodFactory
from retta.runs.plan import Planner
from retta.runs.resources import Resources
from retta.system.signals import Interrupted
from tests.conftest import ROOT
from tests.support import outcomes_in

_FILES = {
    path.stem: yaml.safe_load(path.read_text()) for path in sorted(ROOT.glob("conf/method/*.yaml"))
}
# Every built-in method that runs on a pocket model, and some on other bases.
METHODS = [name for name in _FILES if name not in ("tpt", "wrap")]
METHODS += ["deyo method.entropy=come", "retta base=tent", "retta base=roid", "retta base=sar"]
METHODS += ["retta base=eata base.fisher_samples=16"]

RESOURCES = Resources()
_builder = Builder(RESOURCES)


@cache
def experiment_for(line):
    every = f"corruption=impulse_noise lr=0.01 save_predictions=true {line}".split()
    words = list({word.partition("=")[0]: word for word in every}.values())
    (composed,) = Composer().sweep(parse_axes(words))
    return _builder.experiment(composed)


def quickly(method):
    """The words for a method, with the model that it needs and the settings that make it quick."""
    name = method.split()[0]
    words = [word for word in _FILES[name].get("quick_settings", []) if word != "samples=4"]
    model = ["model=pocket_bn"] if name in ("norm", "note") else []
    return " ".join([f"method={method}", *words, *model])


def with_method(experiment, make):
    """The experiment with a class of the test's own in its method's place."""
    return replace(experiment, method=MethodFactory([make], experiment.method.make_learner))


class Stopper(Logger):
    """Counts steps, keeps what is said, and sends this process a signal during one step."""

    def __init__(self, at=None, number=signal.SIGUSR2):
        self.steps, self.at, self.number, self.latest, self.said = 0, at, number, None, []

    def step(self, visit, row):
        if row["step"] == self.latest:  # a step of a mixed stream has a row for each cell
            return
        self.steps, self.latest = self.steps + 1, row["step"]
        if self.steps == self.at:
            os.kill(os.getpid(), self.number)

    def say(self, message):
        self.said.append(message)


def failures_of(job, output, logger, clock=time.monotonic, **changes):
    job = replace(job, output=output, logger=lambda: logger, **changes)
    return run_job(Job(job, Planner(RESOURCES).plan(job)), RESOURCES, clock=clock)


def run(job, output, logger=None, **changes):
    """Run to the end, and return the number of steps that took."""
    logger = logger or Stopper()
    assert not failures_of(job, output, logger, **changes)
    return logger.steps


def stopped(job, output, at, number=signal.SIGUSR2, **changes):
    with pytest.raises((Interrupted, KeyboardInterrupt)):
        run(job, output, Stopper(at, number), **changes)
    return next(output.rglob("checkpoint.safetensors"))


def assert_same_results(one, other):
    assert outcomes_in(one) == outcomes_in(other) != {}
    for path in (*one.rglob("predictions.csv"), *one.rglob("*.npy")):
        assert path.read_bytes() == (other / path.relative_to(one)).read_bytes()


def start(line):
    """Start a command in a fork, so that each of many starts need not import torch again."""
    from retta import cli

    context = multiprocessing.get_context("fork")
    process = context.Process(target=lambda: sys.exit(cli.run(line.split())))
    process.start()
    return process


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while process.is_alive() and not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)
