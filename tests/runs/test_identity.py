"""A cell is answered from the disk exactly when it would come out the same."""

import importlib
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

import retta
from retta.runs.code_digest import own_code_digest
from tests.support import record_in, records_in

LINE = "corruption=fog samples=8 batch_size=4 output=out"
MINE = """
import numpy as np
import torch
import retta
import helpers

SCALE = 2
OPTIONS = {"shift": 1}
LOG = []

def sharpened(logits):
    return SCALE * logits + OPTIONS["shift"] + helpers.offset()

class Mine(retta.Tent):
    weight = 3

    @torch.no_grad()
    def predict(self, inputs):
        return self.weight * sharpened(self.learner.predict(inputs))

    def step(self, inputs):
        # a comment
        LOG.append(len(inputs))
        return self.predict(inputs)

def order(labels, rng, stride=1):
    return np.arange(len(labels))[::stride] + 0

class Schedule:
    def __call__(self, domains):
        return [domains[:9]]

class Count:
    def __init__(self):
        self.count = 10

    def update(self, logits, labels):
        self.count += len(labels)

    def result(self):
        return self.count

def plot():
    return "unrelated"
"""
PARTS = "scenario.order=mine.order scenario.schedule=mine.Schedule metrics.count=mine.Count"


@pytest.fixture
def write(cli, monkeypatch):
    """Writes the user's files, and forgets their modules as a new process would."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("method").mkdir()
    Path("method/mine.yaml").write_text("name: mine\ntitle: Mine\n_target_: mine.Mine")

    def write(old="", new=""):
        Path("mine.py").write_text(MINE.replace(old, new))
        Path("helpers.py").write_text("def offset():\n    return 0.25".replace(old, new))
        for name in ("mine", "helpers"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    yield write
    write()


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        ("SCALE * logits", "SCALE + logits", "method"),
        ("SCALE = 2", "SCALE = 4", "method"),
        ('"shift": 1', '"shift": 2', "method"),
        ("weight = 3", "weight = 5", "method"),
        ("self.weight *", "self.weight /", "method"),
        ("0.25", "0.5", "method"),
        ("stride=1", "stride=2", "order"),
        ("[:9]", "[:8]", "schedule"),
        ("count = 10", "count = 11", "metrics"),
        ("# a comment", '"""A docstring."""', None),
        ('"unrelated"', '"other"', None),
        ("import helpers", "import helpers\n\n# moves every line", None),
    ],
)
@pytest.mark.slow
def test_an_edit_runs_again_if_and_only_if_it_can_matter(cli, write, old, new, part):
    line = f"--config-dir . method=mine {PARTS} {LINE}"
    write()
    cli(line)
    first = record_in("out")
    assert first["metrics"] == {"count": 18}
    assert "scored" not in cli(line).err
    write(old, new)
    assert ("scored" in cli(line).err) == bool(part)
    changed = {
        key
        for record in records_in("out")
        for key, digest in record["hashes"]["source"].items()
        if digest != first["hashes"]["source"][key]
    }
    assert changed == ({part} if part else set())
    assert "scored" not in cli(line).err
    write()
    assert "scored" not in cli(line).err


def test_a_parts_arguments_count_and_its_spellings_do_not(cli, write):
    write()
    cli(f"method=source {LINE} scenario.order=mine.order")
    assert "scored" not in cli(f"method=source {LINE} scenario.order._target_=mine.order").err
    line = f"method=source {LINE} scenario.order=mine.order scenario.order.stride=3"
    cli(f"{line} save_predictions=true")
    (path,) = Path("out").rglob("predictions.csv")
    assert [row[:5] for row in path.read_text().split()[1:3]] == ["00000", "00003"]


@pytest.mark.parametrize("scenario", ["mild", "lifelong"])
def test_a_new_title_runs_nothing_and_reaches_the_report(cli, scenario):
    cli(line := f"method=retta scenario={scenario} {LINE}")
    again = cli(f"{line} method.title=Ours base.title=Theirs")
    assert "scored" not in again.err
    assert "Ours (Theirs)" in again.out and "Ours (Theirs)" in cli("report out").out
    assert "scored" not in cli(line).err


def test_other_images_of_the_same_names_and_sizes_are_other_data(cli):
    def accuracy(level):
        for label in range(10):
            Path(f"images/{label}").mkdir(parents=True, exist_ok=True)
            Image.new("L", (32, 32), level).save(f"images/{label}/a.bmp")
        return cli("data=folder data.root=images corruption=none method=source output=out").err

    assert ["scored" in accuracy(level) for level in (0, 200, 0, 200)] == [True, True, False, False]
    assert len({record["hashes"]["inputs"] for record in records_in("out")}) == 1
    assert cli("report out --table accuracy").out.count("Source") == 2


def test_live_objects_are_told_apart_by_all_that_they_hold(cli, capsys):
    def runs(activation=nn.ReLU, shift=0.0, threshold=0.4):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), activation(), nn.Linear(4, 2))
        data = TensorDataset(torch.randn(6, 4) + shift, torch.arange(6) % 2)

        def method(learner):
            return retta.ReTTA(retta.SAR(learner, entropy_threshold=threshold))

        assert len(retta.evaluate(model=model, data=data, method=method, output="out")) == 1
        return "scored" in capsys.readouterr().err

    changes = [{}, {"activation": nn.Tanh}, {"shift": 1e-3}, {"threshold": 0.5}]
    assert [runs(**change) for change in changes * 2] == [True] * 4 + [False] * 4


def test_code_without_a_file_has_a_digest_too():
    def digest_of(source):
        exec(source, names := {"__name__": "__main__"})
        return own_code_digest(names["Cell"])

    source = "class Cell:\n    def step(self): return [Cell for _ in range(1)]"
    assert digest_of(source) == digest_of(f"\n\n{source}") != digest_of(source.replace("1", "2"))
    assert own_code_digest(retta.ReTTA) is None
