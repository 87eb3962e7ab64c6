"""The runner from Python, against plain loops and the command line."""

import copy
import os
import pickle
import random
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf
from torch import nn
from torch.utils.data import TensorDataset

import retta
from retta import kit
from retta.config.command import parse_command
from retta.contract import pocket_batches
from retta.models.factories import from_pocket
from retta.sweep import planned
from tests.conftest import ROOT
from tests.support import outcomes_in, records_in, write_garments

SMALL = ("corruption=fog", "samples=24", "batch_size=8")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(cli):
    pass


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))


@pytest.fixture
def data():
    return {
        name: TensorDataset(torch.randn(40, 6) + shift, torch.randint(3, (40,)))
        for name, shift in (("day", 0), ("night 2", 2))
    }


@dataclass(frozen=True)
class Sharpen(retta.Method):
    learner: retta.Learner
    temperature: float = 0.5

    def step(self, inputs):
        logits = self.learner.predict(inputs)
        loss = kit.entropy(logits / self.temperature).mean()
        self.learner.descend(self.learner.gradient(loss, len(inputs)))
        self.learner.notes["entropy"] = loss.detach()
        if self.learner.counts["steps"] >= 2:
            self.learner.notes["=late, one"] = self.learner.counts["steps"]
        if self.learner.counts["steps"] == int(os.environ.get("STOP_AT", -1)):
            os.kill(os.getpid(), signal.SIGINT)
        return logits


class Brier:
    def __init__(self, classes):
        self.total, self.count, self.seen, self.eye = 0.0, np.int64(0), [], torch.eye(classes)

    def update(self, logits, labels):
        self.total += (logits.softmax(1) - self.eye[labels]).square().sum()
        self.count += len(labels)
        self.seen.append((int(labels[0]), {1: "a"}))

    def result(self):
        return {"brier": self.total / self.count, "firsts": sum(label for label, _ in self.seen)}


def backwards(labels, rng):
    return np.arange(len(labels))[::-1]


def there_and_back(domains):
    return [[*domains, domains[0]]]


def test_words_give_the_command_lines_cells_and_the_frame_on_disk(cli):
    words = ["method=source,tent", "corruption=[fog,snow]", "samples=8", "seed=0,1", "lr=0.1"]
    frame = retta.evaluate(*words, output="python")
    cli(" ".join(words), "output=shell")
    assert outcomes_in("python") == outcomes_in("shell")
    assert len(frame) == 8
    pd.testing.assert_frame_equal(frame, retta.load_results("python"))
    kept_nothing = retta.evaluate(*words)
    assert kept_nothing["accuracy"].equals(frame["accuracy"])
    assert {path.name for path in Path().iterdir()} == {"python", "shell"}


def test_live_objects_give_the_result_of_a_plain_loop(model, data):
    before = copy.deepcopy(model)
    frame = retta.evaluate(
        *("batch_size=16", "lr=0.3", "save_predictions=true"),
        **{"model": model, "data": data, "method": Sharpen, "output": "out"},
        **{"order": backwards, "schedule": there_and_back, "metrics": {"mine": Brier}},
    )
    assert frame[["domain", "visit"]].values.tolist() == [["day", 1], ["night 2", 1], ["day", 2]]
    assert model.training and all(p.requires_grad for p in model.parameters())
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    optimizer = torch.optim.SGD(before[1].parameters(), 0.3, momentum=0.9)
    for row in frame.itertuples():
        inputs, labels = (tensor.flip(0) for tensor in data[row.domain].tensors)
        outputs = []
        for batch in inputs.split(16):
            outputs.append(logits := before(batch))
            optimizer.zero_grad()
            torch.distributions.Categorical(logits=2 * logits).entropy().mean().backward()
            optimizer.step()
        p = torch.cat(outputs).detach().softmax(1)
        assert row.accuracy == pytest.approx(100 * (p.argmax(1) == labels).float().mean().item())
        assert row.brier == pytest.approx(
            (p - torch.eye(3)[labels]).square().sum().item() / 40, 1e-4
        )


def test_a_stopped_call_resumes_with_its_metrics_and_its_notes(model, data, monkeypatch, capsys):
    def run(output):
        live = {"model": model, "data": data, "method": Sharpen, "metrics": {"mine": Brier(3)}}
        return retta.evaluate("batch_size=8", "scenario=continual", output=output, **live)

    whole = run("whole")
    for step in (1, 3, 7):
        monkeypatch.setenv("STOP_AT", str(step))
        with pytest.raises(KeyboardInterrupt):
            run("parts")
    monkeypatch.delenv("STOP_AT")
    columns = ["accuracy", "brier", "firsts"]
    pd.testing.assert_frame_equal(run("parts")[columns], whole[columns], check_exact=True)
    assert capsys.readouterr().err.count("resumes after") == 3
    assert outcomes_in("parts") == outcomes_in("whole")
    trace = pd.read_csv(Path(whole["folder"][0], "trace.csv"))
    assert trace["'=late, one"].fillna(0).tolist() == [0, 0, 2, 3, 4]
    assert (trace["noted_entropy"] < trace["entropy"]).all()


def test_global_state_is_as_it_was_inside_a_hydra_application(tmp_path):
    def state():
        return (
            *(torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()),
            *(list(sys.path), dict(os.environ), torch.is_grad_enabled(), torch.get_num_threads()),
            [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
            OmegaConf.has_resolver("capped_rate"),
        )

    (tmp_path / "config.yaml").write_text("method: ${choose:theirs}")
    OmegaConf.register_new_resolver("choose", str.upper)
    try:
        with initialize_config_dir(str(tmp_path), version_base=None), torch.inference_mode():
            before = state()
            frame = retta.evaluate(*SMALL, "method=deyo")
            assert state() == before
            assert compose("config").method == "THEIRS"
    finally:
        OmegaConf.clear_resolver("choose")
    assert frame["updates"].item() > 0


@pytest.mark.slow
def test_an_experiment_is_a_plain_value():
    with planned(parse_command([*SMALL, "method=cotta"])) as sweep:
        (job,) = sweep.jobs
    script = (
        "import pickle, sys; from retta.runs.plan import Planner, Resources\n"
        "experiment = pickle.load(sys.stdin.buffer)\n"
        "print(Planner(Resources()).plan(experiment)[0].identity, 'hydra' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(job[0]))
    assert printed.decode().split() == [job.episodes[0].identity, "False"]


@pytest.mark.slow
def test_live_objects_reach_other_processes(model, data):
    scale = 3.0

    class Local(Sharpen):
        def step(self, inputs):
            return super().step(scale * inputs)

    live = {"model": model, "data": data, "method": lambda learner: Local(learner, scale)}
    retta.evaluate("launcher=local", output="apart", **live)
    retta.evaluate(output="here", **live)
    assert outcomes_in("apart") == outcomes_in("here")


def test_an_error_in_the_users_code_is_raised_as_it_is():
    class Broken(retta.Tent):
        def step(self, inputs):
            return 1 / 0

    with pytest.raises(ZeroDivisionError):
        retta.evaluate(*SMALL, method=Broken)


@pytest.mark.parametrize(
    ("words", "live", "message"),
    [
        (["method=tnet"], {}, "Did you mean 'tent'"),
        ([], {"method": "tent"}, "function from a learner"),
        ([], {"method": lambda: 1}, "cannot be called with"),
        ([], {"method": lambda learner: learner}, "subclass of retta.Method"),
        (
            ["method.radius=1"],
            {"method": lambda learner: retta.SAR(learner)},
            "Set it in the function",
        ),
        ([], {"model": "pocket_bn"}, "torch.nn.Module"),
        (["model=pocket_gn"], {"model": nn.Identity()}, "both choose the model"),
        (["output=a"], {"output": "b"}, "both name the folder"),
        (["corruption=fog"], {"data": TensorDataset(torch.ones(2, 3))}, "domains of its own"),
        ([], {"data": TensorDataset(torch.ones(2, 3))}, "gives no logits"),
        ([nn.Identity()], {}, "by keyword"),
        (["--cfg", "job"], {}, "for the command line"),
        (["-cn"], {}, "expected one argument"),
        ([], {"metrics": {"accuracy": type("M", (), {"update": max, "result": int})}}, "is taken"),
    ],
)
def test_bad_input_raises_and_leaves_nothing(words, live, message):
    if "metrics" in live:
        live["metrics"]["accuracy"].update = lambda *_: None
    with pytest.raises(retta.InputError, match=message):
        retta.evaluate(*words, **live)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", ["memo", "cotta", "eata"])
def test_make_method_is_the_runners_method_for_ones_own_loop(name):
    network, clean = from_pocket("pocket_bn").network, pocket_batches(1)
    method = retta.make_method(network, f"method={name}", source_batches=clean)
    assert type(method).__name__.lower() == name
    every = name != "eata"
    assert (len(method.learner.parameters) == len(list(network.parameters()))) == every
    options = method.learner.optimizer.defaults
    expected = {
        "memo": (2.5e-4, 0, False),
        "cotta": (0.01, 0.9, True),
        "eata": (2.5e-4, 0.9, False),
    }
    assert (options["lr"], options["momentum"], options["nesterov"]) == expected[name]


class TestDomains:
    LINE = "data=domains data.root=tree model=pocket_bn method=tent batch_size=8 output=out"

    @pytest.fixture(autouse=True)
    def _tree(self, _in_an_empty_folder):
        for name, count in (("Real World", 40), ("art", 30), ("sketch", 24)):
            write_garments(Path("tree", name), count)

    @pytest.mark.parametrize("scenario", [path.stem for path in ROOT.glob("conf/scenario/*")])
    @pytest.mark.filterwarnings("ignore:BatchNorm takes")
    def test_every_scenario(self, scenario):
        line = f"{self.LINE} scenario={scenario} domain=[sketch,art] data.clean=real_world"
        more = {
            "recurring": ["scenario.rounds=2"],
            "open_set": ["scenario.outliers=tree/Real World"],
        }
        retta.evaluate(*line.split(), *more.get(scenario, []))
        found = {(r["domain"], r["corruption"], r["severity"]) for r in records_in("out")}
        clean = {("none", "none", None)} if scenario == "lifelong" else set()
        assert found == {("sketch", None, None), ("art", None, None)} | clean

    @pytest.mark.slow
    def test_tables_and_figures(self, cli):
        line = f"{self.LINE} domain=[sketch,art] scenario=mild,recurring scenario.rounds=2"
        out = cli(line).out
        assert "Round" in out and "sketch" in out and "Real" not in out
        cli("report out --figures figures")
        assert list(Path("figures").iterdir())

    def test_a_domain_scores_as_its_folder_does(self, cli):
        cli(f"{self.LINE} method=source domain=all")
        frame = retta.load_results("out").set_index("domain")
        assert frame["samples"].to_dict() == {"Real World": 40, "art": 30, "sketch": 24}
        folder = retta.evaluate(
            "data=folder", "data.root=tree/art", "corruption=none", "method=source"
        )
        assert folder["accuracy"].item() == frame["accuracy"]["art"]

    def test_a_domain_named_twice_is_scored_twice(self, cli):
        assert "art (2)" in cli(f"{self.LINE} scenario=continual domain=[art,sketch,art]").out
        assert len(records_in("out")) == 3
