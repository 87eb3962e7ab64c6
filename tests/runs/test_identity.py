"""A cell is answered from the disk only if it would come out the same."""

import json
import random
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

import retta
from retta.records.folders import find_records
from retta.records.predictions import inputs_file, read_inputs
from tests.support import slow_but, user_modules

LINE = "corruption=contrast samples=8 batch_size=4 output=out"
METHOD = """
import json
from dataclasses import dataclass

import torch

import helpers
import retta

@dataclass(frozen=True)
class Mine(retta.Tent):
    prior: str = ""
    extras: str = ""
    scale = {scale}  # {comment}

    def step(self, inputs):
        scale = self.scale
        views = [inputs * scale for _ in range(1)]
        with open(self.prior) as file:
            return helpers.sharpened(super().step(views[0])) + torch.tensor(json.load(file))
"""
HELPERS = "def sharpened(logits):\n    return {sharpness} * logits\n"
METRICS = """
class Mean:
    def __init__(self):
        self.sums = []

    def update(self, logits, labels):
        self.sums.append({weight} * float(logits.max(1).values.mean() + labels[0]))

    def result(self):
        return {{"sum": sum(self.sums), "batches": len(self.sums)}}
"""
# What a user can edit, with the values that it takes. Each but the comment changes the numbers.
CHOICES = {
    "scale": [1.0, -1.0],
    "comment": ["one", "another"],
    "sharpness": [1, 2],
    "prior": [0, 3],
    "weight": [1, 2],
    "shade": [0, 200],
    "domains": ["[a,b,a,c]", "[a,b,b,c]", "[a,b,c]"],
    "measures": ["", "metrics.mean=scoring.Mean", "metrics.mean=scoring.Mean save_logits=true"],
}
FIRST = {name: values[0] for name, values in CHOICES.items()}
NUMBERS = ["domain", "visit", "accuracy", "calibration_error", "sum"]


@pytest.fixture
def edit(cli):
    """Writes a user's code, prior and data, and returns the words that run them."""
    with user_modules(Path.cwd()) as write:

        def edit(**changes):
            state = FIRST | changes
            texts = {"mine": METHOD, "helpers": HELPERS, "scoring": METRICS}
            write(**{name: text.format(**state) for name, text in texts.items()})
            Path("prior.json").write_text(json.dumps([state["prior"], *[0] * 9]))
            for domain, shade in {"a": state["shade"], "b": 90, "c": 140}.items():
                for label in range(10):
                    Path(f"data/{domain}/{label}").mkdir(parents=True, exist_ok=True)
                    image = Image.linear_gradient("L").rotate(36 * label, fillcolor=shade)
                    image.resize((32, 32)).save(f"data/{domain}/{label}/0.bmp")
            return (
                "method=mine.Mine +method.prior=prior.json model=pocket_bn lr=0.3 batch_size=2 "
                f"samples=4 data=domains data.root=data scenario=continual "
                f"domain={state['domains']} {state['measures']}"
            )

        yield edit


@pytest.fixture
def run(capsys):
    """Returns the numbers that a command reports, and how many cells it ran."""

    def run(*lines, **objects):
        capsys.readouterr()
        frame = retta.evaluate(*" ".join(lines).split(), **objects)
        numbers = frame[frame.columns.intersection(NUMBERS)]
        return numbers, capsys.readouterr().err.count(" scored ")

    return run


def assert_same(one, other):
    pd.testing.assert_frame_equal(one, other, rtol=1e-7)


@pytest.mark.parametrize("case", slow_but([(29, 4), (1, 12), (3, 12)], (29, 4)), ids=str)
def test_after_any_runs_and_edits_each_number_is_that_of_a_fresh_run(edit, run, case):
    seed, length = case
    rng, state, fresh, reused = random.Random(seed), dict(FIRST), {}, 0
    edits = [*CHOICES, "lose the folders", "lose the ledger", "undo", "undo"]
    before, states = state, {}
    for step, name in enumerate(["undo", *rng.sample(edits, length), "undo"]):
        if name == "lose the folders":
            shutil.rmtree("out", ignore_errors=True)
        elif name == "lose the ledger":
            Path("cells.csv").unlink()
            states.clear()
        elif name == "undo":
            state, before = before, state
        else:
            others = [value for value in CHOICES[name] if value != state[name]]
            state, before = state | {name: rng.choice(others)}, state
        numbers, cells_run = run(edit(**state), "output=out ledger=cells.csv")
        if (known := repr(state | {"comment": None})) not in fresh:
            fresh[known] = run(edit(**state), f"output=fresh{step}")[0] if step else numbers
        assert_same(numbers, fresh[known])
        states[known] = state
        assert not (name == "comment" and cells_run)
        reused += not cells_run
    for state in states.values():  # and the ledger alone holds what each state gave
        numbers, _ = run(edit(**state), "output=elsewhere ledger=cells.csv")
        assert_same(numbers, fresh[repr(state | {"comment": None})])
    assert reused
    assert len({frame.to_json() for frame in fresh.values()}) >= length / 2


def test_two_streams_share_no_cell_and_no_row(cli, edit, run):
    lines = [f"{edit(domains=each)} output=out ledger=cells.csv" for each in CHOICES["domains"][:2]]
    first, second = (run(line)[0] for line in lines)
    assert first.calibration_error.iloc[-1] != second.calibration_error.iloc[-1]
    numbers, cells_run = run(lines[0])
    assert_same(numbers, first)
    assert not cells_run
    for place in ("out", "cells.csv"):
        assert len(retta.load_results(place)) == 8
        table = cli(f"report {place} --table accuracy --format csv").out
        assert len(table.strip().splitlines()) == 3


def test_a_file_that_changes_during_the_run_leaves_no_cell_to_reuse(edit, run):
    line = f"{edit(domains='[a]')} output=out ledger=cells.csv"
    Path("helpers.py").write_text(
        "from pathlib import Path\n"
        "def sharpened(logits):\n"
        "    if Path('edit').exists() and Path('out').exists():\n"
        "        Path('prior.json').write_text(str([9] + [0] * 9))\n"
        "    return logits\n"
    )
    prior = Path("prior.json").read_text()
    Path("edit").touch()
    with pytest.warns(UserWarning, match=r"prior\.json changed while the command ran"):
        assert len(run(line)[0]) == 1
    Path("edit").unlink()
    Path("prior.json").write_text(prior)
    assert [run(line)[1], run(line)[1]] == [1, 0]


def test_a_folder_that_an_argument_names_counts_too(edit, run):
    line = f"{edit(domains='[a]')} +method.extras=extras output=out"
    Path("extras").mkdir()
    cells_run = []
    for text in "aab":
        Path("extras/one.txt").write_text(text)
        cells_run.append(run(line)[1])
    assert cells_run == [1, 0, 1]


def test_a_metric_that_is_added_or_edited_makes_no_second_cell(edit, run):
    def with_metric(weight, *words):
        line = edit(domains="[a,b]", measures="metrics.mean=scoring.Mean", weight=weight)
        return run(line, *words)

    plain = f"{edit(domains='[a,b]')} output=out ledger=cells.csv"
    run(plain, "probe=false")
    in_place, cells_run = with_metric(1, "output=out ledger=cells.csv save_logits=true")
    assert cells_run == 2
    replayed, cells_run = with_metric(2, "output=out ledger=cells.csv")
    assert cells_run == 0
    assert_same(replayed, in_place.assign(sum=2 * in_place["sum"]))
    assert "sum" not in run(plain)[0]
    for place in ("out", "cells.csv"):
        assert list(retta.load_results(place)["sum"]) == pytest.approx(list(replayed["sum"]))


def test_a_measure_that_is_added_keeps_the_earlier_ones(cli):
    cli(f"method=tent {LINE} probe=4")
    assert "scored" in cli(f"method=tent {LINE} cosines=true").err
    (record,) = find_records("out")
    assert {"clean_accuracy", "ssm_cosine"} <= record.metrics.keys()
    assert "scored" not in cli(f"method=tent {LINE} probe=false,4 cosines=true").err
    assert "only in what they measure" in cli(f"method=tent {LINE} probe=2,4", status=2).err


def test_a_column_that_a_manifest_gains_reaches_the_finished_cells(cli, edit):
    edit()
    line = "method=source data=folder data.root=data/a data.manifest=list.csv corruption=none"
    for head, more in (("", ""), (",site", ",north")):
        rows = (f"{label}/0.bmp,{label}{more}\n" for label in range(10))
        Path("list.csv").write_text(f"path,label{head}\n{''.join(rows)}")
        assert ("scored" in cli(line, "output=out").err) == (not head)
    (record,) = find_records("out")
    assert read_inputs(inputs_file(record.folder)).columns == {"site": ["north"] * 10}


@pytest.mark.slow
def test_another_process_runs_a_closure_that_has_counted_its_calls(cli, run):
    built = []

    def method(learner):
        built.append(1)
        return retta.Tent(learner)

    assert len(run(LINE, "launcher=local", method=method)[0]) == 1
    assert built


def test_rerun_runs_a_commands_cells_again_in_their_places(cli):
    line = f"method=source {LINE} ledger=cells.csv"
    cli(line, "seed=0,1")
    before = [list(find_records(place)) for place in ("out", "cells.csv")]
    assert cli(line, "rerun=true").err.count("scored") == 1
    for place, (first, second) in zip(("out", "cells.csv"), before, strict=True):
        again, untouched = find_records(place)
        assert again.folder == first.folder and again.finished_at > first.finished_at
        assert untouched == second
    shutil.rmtree("out")
    assert "scored" in cli(line, "rerun=true").err


def test_a_parts_arguments_count_and_its_spellings_do_not(cli):
    with user_modules(Path.cwd()) as write:
        write(mine="def order(labels, rng, stride=1):\n    return range(0, len(labels), stride)")
        cli(f"method=source {LINE} scenario.order=mine.order")
        assert "scored" not in cli(f"method=source {LINE} scenario.order._target_=mine.order").err
        line = f"method=source {LINE} scenario.order=mine.order scenario.order.stride=3"
        cli(f"{line} save_predictions=true")
    (path,) = Path("out").rglob("predictions.csv")
    assert [row[:5] for row in path.read_text().split()[1:3]] == ["00000", "00003"]


@pytest.mark.parametrize("scenario", slow_but(["lifelong", "mild"], "lifelong"))
def test_a_new_title_runs_nothing_and_reaches_the_reports(cli, scenario):
    cli(line := f"method=retta scenario={scenario} {LINE} ledger=cells.csv")
    again = cli(f"{line} method.title=Ours base.title=Theirs")
    assert "scored" not in again.err and "Ours (Theirs, eq15)" in again.out
    for place in ("out", "cells.csv"):
        assert {record.traits.title for record in find_records(place)} == {"Ours (Theirs, eq15)"}


def test_other_images_of_the_same_names_and_sizes_are_other_data(cli):
    def runs(level):
        for label in range(10):
            Path(f"images/{label}").mkdir(parents=True, exist_ok=True)
            Image.new("L", (32, 32), level).save(f"images/{label}/a.bmp")
        line = "data=folder data.root=images corruption=none method=source output=out"
        return "scored" in cli(line).err

    assert list(map(runs, (0, 200, 0, 200))) == [True, True, False, False]
    assert len({record.hashes["inputs"] for record in find_records("out")}) == 1
    assert cli("report out --table accuracy").out.count("Source") == 2


@pytest.mark.slow
def test_objects_from_python_are_told_apart_by_all_that_they_hold(cli, run):
    def runs(activation=nn.ReLU, shift=0.0, threshold=0.4):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), activation(), nn.Linear(4, 2))
        data = TensorDataset(torch.randn(6, 4) + shift, torch.arange(6) % 2)

        def method(learner):
            return retta.SAR(learner, entropy_threshold=threshold)

        return run("output=out", model=model, data=data, method=method)[1]

    changes = [{}, {"activation": nn.Tanh}, {"shift": 1e-3}, {"threshold": 0.5}]
    assert [runs(**change) for change in changes * 2] == [1] * 4 + [0] * 4
