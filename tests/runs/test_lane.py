"""A method in ordinary PyTorch gets the right number: each episode has a lane of its own."""

import copy
import gc
import random
import sys
import threading
import weakref
from collections import OrderedDict
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset

import retta
from retta.errors import InputError
from retta.runs.lane import build_lane, trial_lane
from tests.runs.running import (
    RESOURCES,
    Stopper,
    assert_same_results,
    experiment_for,
    run,
    stopped,
    with_method,
)
from tests.support import outcomes_in, record_in, records_in

LINE = "method=tent batch_size=4 samples=12"


class Untidy(retta.Method):
    """It has a teacher, an optimizer and a hook, rewrites a weight, and draws from everywhere."""

    def __init__(self, learner):
        self.learner, model = learner, learner.model
        self.teacher = copy.deepcopy(model).requires_grad_(False)
        self.adapter = nn.Linear(10, 10)
        self.optimizer = torch.optim.Adam(self.adapter.parameters(), 0.01)
        self.head = [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1]
        self.head.register_forward_hook(lambda _, args, z: z + self.adapter(z) / 10)
        self.shift = random.random() + np.random.rand()

    def step(self, inputs):
        noise = torch.randn_like(inputs) * (random.random() + np.random.rand()) / 10
        logits = self.learner.predict(inputs + noise + self.shift / 10)
        target = self.teacher(inputs)
        self.optimizer.zero_grad()
        F.cross_entropy(logits, target.softmax(1)).backward(inputs=[*self.adapter.parameters()])
        self.optimizer.step()
        with torch.no_grad():
            self.head.weight.mul_(0.9)
            next(self.teacher.parameters()).mul_(1.2).add_(0.01)
        return logits + target


class Locked(retta.Tent):
    """What it keeps cannot be put into a checkpoint."""

    def __post_init__(self):
        object.__setattr__(self, "shifts", (step / 10 for step in range(100)))
        object.__setattr__(self, "lock", threading.Lock())

    def step(self, inputs):
        return super().step(inputs + next(self.shifts))


def test_a_domain_scores_the_same_alone_and_after_another(tmp_path):
    run(with_method(experiment_for(f"{LINE} corruption=fog"), Untidy), tmp_path / "alone")
    both = with_method(experiment_for(f"{LINE} corruption=[shot_noise,fog]"), Untidy)
    run(both, tmp_path / "both")
    assert outcomes_in(tmp_path / "alone").items() < outcomes_in(tmp_path / "both").items()


def test_a_random_start_follows_the_seed_and_nothing_else():
    def start(seed):
        torch.manual_seed(random.getrandbits(32))
        experiment = replace(with_method(experiment_for(LINE), Untidy), seed=seed)
        method = build_lane(experiment, RESOURCES).method
        return method.shift, method.adapter.weight.sum().item()

    first, again, other = start(0), start(0), start(1)
    assert first == again and all(a != b for a, b in zip(first, other, strict=True))


def test_a_module_from_outside_the_method_is_reset_too(tmp_path):
    class Shifted(retta.Method):
        def __init__(self, learner, shift):
            self.learner, self.shift = learner, shift

        @torch.no_grad()
        def step(self, inputs):
            self.shift.bias[0] += 2
            return self.learner.predict(inputs) + self.shift.bias

    shift = nn.Linear(1, 10)
    before = shift.bias.tolist()
    for name, domains in (("both", "[shot_noise,contrast]"), ("alone", "contrast")):
        job = experiment_for(f"{LINE} corruption={domains}")
        run(with_method(job, lambda learner: Shifted(learner, shift)), tmp_path / name)
    assert outcomes_in(tmp_path / "alone").items() < outcomes_in(tmp_path / "both").items()
    assert shift.bias.tolist() == before


def tent_of_another_code_base(model):
    model.train().requires_grad_(False)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.requires_grad_(True)
            layer.track_running_stats, layer.running_mean, layer.running_var = False, None, None
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-3)

    def adapt(inputs):
        logits = model(inputs + torch.randn_like(inputs) / 100)
        retta.kit.entropy(logits).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        return logits

    return adapt


@pytest.mark.parametrize("make", [Untidy, retta.wrap(tent_of_another_code_base)])
def test_a_stopped_run_ends_as_a_whole_one(tmp_path, make):
    job = with_method(experiment_for(f"{LINE} scenario=continual corruption=[fog,snow]"), make)
    assert run(job, tmp_path / "whole") == 6
    for _ in range(2):
        stopped(job, tmp_path / "parts", at=2)
    assert run(job, tmp_path / "parts") == 2
    assert_same_results(tmp_path / "whole", tmp_path / "parts")


def test_the_probe_leaves_no_trace_in_a_method(tmp_path):
    job = with_method(experiment_for(f"{LINE} scenario=continual corruption=[fog,snow]"), Untidy)
    run(job, tmp_path / "plain")
    run(job, tmp_path / "probed", probe=8)
    plain, probed = (records_in(tmp_path / name) for name in ("plain", "probed"))
    assert [r["hashes"]["predictions"] for r in plain] == [
        r["hashes"]["predictions"] for r in probed
    ]
    assert all("clean_accuracy" in record["metrics"] for record in probed)


def test_state_that_cannot_be_saved_starts_over_and_the_run_says_so(tmp_path):
    job = with_method(experiment_for(LINE), Locked)
    run(job, tmp_path / "whole")
    stopped(job, tmp_path / "parts", at=2)
    assert run(job, tmp_path / "parts", logger := Stopper()) == 3
    assert any("starts over" in line and "shifts" in line for line in logger.said)
    assert_same_results(tmp_path / "whole", tmp_path / "parts")


@pytest.mark.parametrize("word", ["probe=4", "save_weights=true"])
def test_steps_that_could_not_be_undone_are_refused_before_any_work(tmp_path, word):
    with pytest.raises(InputError, match=r"shifts.*leave out probe"):
        retta.evaluate("corruption=fog", "samples=4", word, method=Locked, output=tmp_path)
    assert not list(tmp_path.rglob("trace.csv"))


def test_a_lane_is_freed_with_its_episode_though_hooks_tie_it_into_a_cycle(tmp_path, monkeypatch):
    models, build = [], Untidy.__init__

    def noting(self, learner):
        assert not any(model() for model in models)
        models.append(weakref.ref(learner.model))
        build(self, learner)

    monkeypatch.setattr(Untidy, "__init__", noting)
    gc.disable()
    try:
        run(with_method(experiment_for(f"{LINE} corruption=noise samples=2"), Untidy), tmp_path)
    finally:
        gc.enable()
    assert len(models) == 3


class Prototypes(retta.Method):
    """It answers by the nearest mean of a class's clean logits."""

    def __init__(self, learner, labelled_source_batches):
        self.learner = learner
        self.means = learner.once("means", partial(self.class_means, labelled_source_batches))

    @torch.no_grad()
    def class_means(self, batches):
        pairs = [(self.learner.predict(x, retta.kit.stored), y) for x, y in batches]
        logits, labels = map(torch.cat, zip(*pairs, strict=True))
        return torch.stack([torch.stack([*logits[labels == k]]).mean(0) for k in range(10)])

    @torch.no_grad()
    def step(self, inputs):
        return -torch.cdist(self.learner.predict(inputs, retta.kit.stored), self.means)


def test_clean_batches_come_with_their_labels_and_are_read_once_a_job(tmp_path, monkeypatch):
    calls, means = [], Prototypes.class_means
    monkeypatch.setattr(Prototypes, "class_means", lambda *args: calls.append(1) or means(*args))
    job = experiment_for("method=tent corruption=[brightness,pixelate] severity=1 samples=32")
    job = with_method(job, Prototypes)
    job = replace(job, method=replace(job.method, source_samples=128))
    run(job, tmp_path)
    assert len(calls) == 1
    for record in records_in(tmp_path):
        assert record["accuracy"] > 60 and record["traits"]["uses_source"]
        assert record["counts"]["forward"] == 32  # the clean passes are no part of the stream
    assert trial_lane(job, RESOURCES).method.means.shape == (10, 10)  # two inputs were too few


def test_clean_inputs_without_labels_are_refused_to_a_method_that_needs_them():
    data = {"old": TensorDataset(torch.randn(8, 4)), "new": TensorDataset(torch.randn(8, 4))}
    model = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 10))
    with pytest.raises(InputError, match="label"):
        retta.evaluate("data.clean=old", "domain=new", model=model, data=data, method=Prototypes)


def test_a_trial_reads_few_clean_inputs_and_writes_nothing(tmp_path):
    def counting(learner, source_batches, fisher):
        seen.append(sum(map(len, source_batches)))
        return retta.EATA(learner, fisher=fisher)

    seen = []
    trial_lane(replace(with_method(experiment_for(LINE), counting), output=tmp_path), RESOURCES)
    assert seen == [2] and not list(tmp_path.iterdir())


def test_the_preflight_says_which_norm_layers_a_method_leaves_out(capsys):
    layers = {"first": nn.BatchNorm1d(4), "second": nn.LayerNorm(4), "head": nn.Linear(4, 2)}
    data = TensorDataset(torch.randn(8, 4), torch.arange(8) % 2)
    words = "method=tent,norm", "method.learner.frozen=[second]", "dry_run=true", "estimate=false"
    retta.evaluate(*words, "seed=0,1", model=nn.Sequential(OrderedDict(layers)), data=data)
    said = capsys.readouterr().err
    assert said.count("tent adapts 8 parameters in the layer first. It leaves out second\n") == 1
    assert "norm takes the batch's statistics in 1 layer(s). It leaves out second" in said


def test_a_method_for_images_is_refused_on_signals_before_any_work(tmp_path):
    model = nn.Sequential(nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.Flatten(), nn.Linear(504, 2))
    signals = TensorDataset(torch.randn(8, 3, 128), torch.arange(8) % 2)
    with pytest.raises(InputError, match=r"RoTTA.*image"):
        retta.evaluate("method=tent,rotta", model=model, data=signals, output=tmp_path)
    assert not records_in(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_peak_memory_is_each_methods_own(tmp_path):
    class Hungry(retta.Source):
        def step(self, inputs):
            # Small blocks, which the allocator keeps when they are freed.
            blocks = [torch.ones(2**14, dtype=torch.uint8) for _ in range(2**13)]
            self.learner.memory["last"] = blocks[-1] + 0
            return super().step(inputs)

    job = experiment_for("method=source batch_size=4 samples=4")
    peaks = []
    for number, each in enumerate([with_method(job, Hungry), job, with_method(job, Hungry)]):
        run(each, tmp_path / str(number))
        peaks.append(record_in(tmp_path / str(number))["peak_memory_bytes"] / 2**20)
    assert 110 < peaks[0] < 170 and peaks[1] < 30 and 110 < peaks[2] < 170
