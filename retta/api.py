"""The runner from Python."""

import os
import random
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from retta.config import unused_settings
from retta.config.command import Command, parse_command
from retta.config.method_nodes import MakeMethod, method_factory
from retta.config.objects import UserObjects
from retta.config.overrides import quoted
from retta.errors import require
from retta.learner.outputs import Logits
from retta.methods.method import Method
from retta.report.frame import frame_of
from retta.runs.method_factory import Supplies
from retta.runs.scoring.metrics import Metric
from retta.streams.orders import Order
from retta.streams.schedules import Schedule
from retta.sweep import planned
from retta.system.signals import Interrupted

_NOTHING_KEPT = dict.fromkeys(
    (
        "save_predictions",
        "save_weights",
        "save_logits",
        "save_features",
        "checkpoint_seconds",
    ),
    "without output=DIR, nothing is kept.",
)


def evaluate(
    *words: str,
    output: str | Path | None = None,
    model: nn.Module | None = None,
    method: MakeMethod | Mapping[str, MakeMethod] | None = None,
    data: Dataset[Any] | Mapping[str, Dataset[Any]] | None = None,
    order: Order | None = None,
    schedule: Schedule | None = None,
    metrics: Mapping[str, Callable[..., Metric] | Metric] | None = None,
) -> pd.DataFrame:
    """Run what the command line would run for these words, and return a row per cell.

    Finished cells under `output` are not run again, and interrupted ones continue. Bad input
    raises `retta.InputError`, and an error in your own code is raised as it is.

    Args:
        words: such as "method=tent,retta" and "corruption=noise". A comma sweeps.
        output: the folder for records and checkpoints. Without one, nothing is kept.
        model: a classifier. It is copied, and never changed.
        method: a function from a learner to a method, or several by name. Each gets the rate and
            frozen layers of the built-in method that it extends or wraps, or else Tent's. Methods
            that a word names run too.
        data: a Dataset of (input, label) or of dicts, or several by the name of their domain.
        order: a function from a domain's labels and a numpy generator to indices.
        schedule: a function from the domains to a list of episodes, each a list of domains.
        metrics: by name, classes with `update(logits, labels)` and `result()`.

    >>> frame = evaluate("method=source,norm", "corruption=fog", "samples=8")
    >>> frame[["method", "domain", "samples"]].values.tolist()
    [['source', 'fog', 8], ['norm', 'fog', 8]]
    """
    objects = UserObjects(model, method, data, order, schedule, metrics)
    command = _command(words)
    require(
        output is None or "output" not in command.axes,
        "The word output= and the keyword output both name the folder. Give one.",
    )
    is_kept = output is not None or "output" in command.axes
    try:
        with _global_state_kept(), ExitStack() as stack:
            if "output" not in command.axes:
                folder = output if is_kept else stack.enter_context(tempfile.TemporaryDirectory())
                command.axes["output"] = [quoted(str(folder).replace("${", r"\${"))]
            sweep = stack.enter_context(planned(command, objects, {} if is_kept else _NOTHING_KEPT))
            require(
                is_kept or sweep.launcher.kind != "slurm",
                "Slurm's jobs need a folder that they share. Give it as output=DIR.",
            )
            if sweep.dry_run:
                print(sweep.listing(), file=sys.stderr)
            else:
                sys.stderr.writelines(f"{line}\n" for line in sweep.outlook())
                failures = sweep.run(keep_going=False)
                if failures is not None and (report := sweep.failure_report(failures)):
                    raise RuntimeError(report)
            frame = frame_of(sweep.records())
    except Interrupted as stop:  # the work is saved, so the signal may take its usual course
        signal.raise_signal(stop.number)
        raise
    return frame if is_kept else frame.drop(columns="folder")


def make_method(
    model: nn.Module, *words: str, source_batches: Iterable[Tensor] | None = None
) -> Method:
    """Return a method for your own loop, with the rate, layers and optimizer of a run.

    The model, which is already on its device, is adapted in place.

    Args:
        words: such as "method=cotta". "model=vit_b_ln" takes that model's settings, but no weights.
        source_batches: clean inputs, for a method such as EATA.

    >>> method = make_method(nn.Sequential(nn.Linear(4, 3)), "method=cotta")
    >>> method.learner.lr, list(method.learner.parameters)
    (0.01, ['0.weight', '0.bias'])
    """
    require(isinstance(model, nn.Module), 'Give the model first: make_method(model, "method=sar").')
    composer, axes, _ = _command(words)
    given = UserObjects(model=None if "model" in axes else model)
    jobs = composer.with_options(given.options()).sweep({"model": ["custom"]} | axes)
    require(len(jobs) == 1, "make_method makes one method. Give each setting a single value.")
    config = jobs[0].config
    with composer.importing():
        factory = method_factory(config)
    learner = factory.learner(Logits(model, config["model"].get("output")))
    learner.seed = config["seed"]
    stated = config["model"].get("input") or {}
    scales = {key: np.broadcast_to(stated[key], 3) for key in ("mean", "std") if stated.get(key)}
    supplies: Supplies = {key: scale.tolist for key, scale in scales.items()}
    with learner.seeded("construction"):
        method = factory.method(learner, supplies | {"source_batches": lambda: source_batches})
    unused = unused_settings.by_make_method(config, method)
    unused_settings.warn_of_unused(composer, axes, jobs, lambda place, key: unused)
    return method


def _command(words: Iterable[str]) -> Command:
    for word in words:
        require(
            isinstance(word, str | Path),
            f'A word is text, such as "method=tent", and not a {type(word).__name__}. '
            "Give objects by keyword, as in model=module.",
        )
    require("--version" not in words, "The version is retta.__version__.")
    command = parse_command(list(map(str, words)))
    require(not command.only_asks, "--help, --cfg and --info are for the command line.")
    return command


@contextmanager
def _global_state_kept() -> Iterator[None]:
    """Restore the generators, which building a model draws from, and the environment."""
    environment = dict(os.environ)
    python_state, numpy_state = random.getstate(), np.random.get_state()
    on_gpu = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(on_gpu), torch.inference_mode(False):
            yield
    finally:
        if torch.cuda.is_initialized():
            torch.cuda.set_device(on_gpu[0] if on_gpu else 0)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
