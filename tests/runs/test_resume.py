"""A stopped run continues to exactly the result of one that was never stopped."""

import itertools
import os
import signal
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from retta.errors import InputError
from tests.runs.running import METHODS, assert_same_results, experiment_for, quickly, run, stopped
from tests.support import outcomes_in, random_images, records_in

SCENARIOS = {
    "mild": "batch_size=4 samples=14",
    "label_shift": "batch_size=4 samples=14",
    "batch_size_1": "samples=4",
    "lifelong": "batch_size=4 samples=7",
    "continual": "batch_size=4 samples=7 corruption=[shot_noise,contrast]",
    "mixed": "batch_size=4 samples=7 corruption=[shot_noise,contrast]",
    "gradual": "batch_size=4 samples=5 severity=2",
}
MODELS = {"label_shift": "pocket_gn", "batch_size_1": "pocket_ln"}
IN_EVERY_SCENARIO = ("tent", "rotta")


def crossed(method, scenario):
    """Composing each pair would take longer than running it, so two experiments are joined."""
    stream = experiment_for(f"method=tent scenario={scenario} {SCENARIOS[scenario]}")
    adapting = experiment_for(f"model={MODELS.get(scenario, 'pocket_bn')} {quickly(method)}")
    settings = stream.settings | {key: adapting.settings[key] for key in ("method", "model")}
    return replace(stream, method=adapting.method, model=adapting.model, settings=settings)


def every_pair():
    """The quick ones hold every method in one scenario, and every scenario with two methods."""
    for method, scenario in itertools.product(METHODS, SCENARIOS):
        is_quick = method in IN_EVERY_SCENARIO or (scenario == "continual" and " " not in method)
        yield pytest.param(method, scenario, marks=[] if is_quick else [pytest.mark.slow])


@pytest.mark.parametrize(("method", "scenario"), list(every_pair()))
def test_every_method_in_every_scenario(tmp_path, method, scenario):
    job = crossed(method, scenario)
    assert run(job, tmp_path / "whole") == 4
    for steps in (1, 2) if method in IN_EVERY_SCENARIO else (3,):
        stopped(job, tmp_path / "parts", at=steps)
    assert run(job, tmp_path / "parts") == 1
    assert_same_results(tmp_path / "whole", tmp_path / "parts")
    assert not list(tmp_path.rglob("checkpoint*"))


@pytest.mark.parametrize(
    "stream",
    [
        "scenario=dirichlet samples=14",
        "scenario=class_sorted samples=14",
        "scenario=recurring scenario.rounds=2 samples=7",
        "scenario=open_set scenario.outliers=NOISE samples=7",
        "scenario=continual corruption=[shot_noise,contrast] samples=7 probe=true",
    ],
)
def test_the_later_streams(tmp_path, stream):
    np.save(noise := tmp_path / "noise.npy", random_images(9))
    stream = stream.replace("NOISE", str(noise))
    job = experiment_for(f"{quickly('rotta')} batch_size=4 {stream}")
    assert run(job, tmp_path / "whole") == 4
    for at in (1, 1, 1):
        stopped(job, tmp_path / "parts", at)
    assert run(job, tmp_path / "parts") == 1
    assert_same_results(tmp_path / "whole", tmp_path / "parts")
    whole, parts = ([r["metrics"] for r in records_in(tmp_path / f)] for f in ("whole", "parts"))
    assert whole == parts


@pytest.fixture
def job():
    return experiment_for("method=tent batch_size=2 samples=12")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR2])
def test_each_stop_signal_saves_first(job, tmp_path, number):
    handler = signal.getsignal(number)
    stopped(job, tmp_path, 4, number)
    assert signal.getsignal(number) == handler
    assert run(job, tmp_path) == 2


def test_workers_change_nothing(job, tmp_path):
    run(job, tmp_path / "none", workers=0)
    stopped(job, tmp_path / "two", 2, workers=2)
    run(job, tmp_path / "two", workers=2)
    assert_same_results(tmp_path / "none", tmp_path / "two")


DAMAGE = {
    "cut checkpoint": (lambda path: os.truncate(path, 100), 3),
    "zeroed block": (lambda path: path.write_bytes(path.read_bytes()[:-900] + bytes(900)), 3),
    "torn last row": (lambda path: os.truncate(path.with_name("trace.csv"), 9999), 2),
    "cut answers": (lambda path: os.truncate(path.with_name("predictions.npy"), 140), 6),
    "lost trace": (lambda path: path.with_name("trace.csv").unlink(), 6),
    "both lost": (lambda path: [p.write_bytes(b"") for p in path.parent.glob("checkpoint*")], 6),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_costs_steps_but_never_changes_the_result(job, tmp_path, kind):
    damage, steps_left = DAMAGE[kind]
    run(job, tmp_path / "whole")
    damage(stopped(job, tmp_path / "torn", 4, checkpoint_seconds=0))
    assert run(job, tmp_path / "torn") == steps_left
    assert_same_results(tmp_path / "whole", tmp_path / "torn")


def test_half_written_predictions_never_pass_as_whole(job, tmp_path):
    run(job, tmp_path / "whole")
    stopped(job, tmp_path / "parts", 2)
    assert run(job, tmp_path / "parts", save_predictions=False) == 4
    assert not list((tmp_path / "parts").rglob("predictions.csv"))
    assert run(job, tmp_path / "parts") == 6
    assert_same_results(tmp_path / "whole", tmp_path / "parts")


def test_running_again_for_the_weights_never_loses_the_record(job, tmp_path):
    run(job, tmp_path)
    before = outcomes_in(tmp_path)
    stopped(job, tmp_path, 2, save_weights=True)
    assert outcomes_in(tmp_path).keys() == before.keys()
    assert run(job, tmp_path) == 4
    assert outcomes_in(tmp_path) == before


def test_a_checkpoint_of_other_settings_is_kept_and_not_used(job, tmp_path):
    ours, theirs = (stopped(job, tmp_path / str(seed), 2, seed=seed) for seed in (0, 1))
    ours.write_bytes(theirs.read_bytes())
    assert run(job, tmp_path / "0") == 6
    assert ours.read_bytes() == theirs.read_bytes()


def test_a_checkpoint_from_a_later_release_is_refused(job, tmp_path):
    path = stopped(job, tmp_path, 2)
    with safe_open(path, "pt") as file:
        header = file.metadata()
    assert header["format"] == "2"
    save_file({k: v.clone() for k, v in load_file(path).items()}, path, header | {"format": "99"})
    with pytest.raises(InputError, match="Upgrade retta"):
        run(job, tmp_path)
