"""The check before any long work that the unadapted model beats chance."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import retta
from retta.runs.preflight import chance, checks
from retta.runs.preflight.chance import Guesses
from tests.support import outcomes_in, record_in, records_in, write_garments

FOLDER = "data=folder data.root=images model=pocket_bn method=source corruption=none"


def one_hot(labels, classes=4):
    return TensorDataset(3 * torch.eye(classes)[labels], torch.tensor(labels))


def verdict(tmp_path, model, data):
    retta.evaluate("method=source", "samples=4", output=tmp_path, model=model, data=data)
    return record_in(tmp_path)["chance_check"]


def linear(weight, bias=None):
    layer = nn.Linear(*weight.shape[::-1], bias=bias is not None)
    layer.load_state_dict({"weight": weight} | ({} if bias is None else {"bias": bias}))
    return layer


def test_luck_is_the_binomial_tail():
    guesses = Guesses(np.array([0, 1, 0, 1]), np.array([0, 1, 0, 0]), classes=2)
    assert (guesses.accuracy, guesses.chance, guesses.gain) == (0.75, 0.5, 0.5)
    assert guesses.luck == pytest.approx(5 / 16)


@pytest.mark.filterwarnings("error")
def test_a_sound_model_passes_in_one_batch(tmp_path):
    found = verdict(tmp_path, linear(torch.eye(4)), one_hot([0, 1, 2, 3] * 200))
    assert (found["passed"], found["samples"], found["accuracy"]) == (True, 32, 100)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("labels", [[2] * 40, [0] * 16 + [1] * 2])
def test_data_of_one_class_or_few_inputs_raises_no_false_alarm(tmp_path, labels):
    assert verdict(tmp_path, linear(torch.eye(4)), one_hot(labels))["passed"]


def test_a_constant_predictor_fails_though_its_class_is_most_of_the_data(tmp_path):
    constant = linear(torch.zeros(4, 4), torch.tensor([3.0, 0, 0, 0]))
    with pytest.warns(UserWarning, match="not clearly above chance"):
        found = verdict(tmp_path, constant, one_hot([0] * 900 + [1, 2, 3] * 10))
    assert not found["passed"] and found["accuracy"] == pytest.approx(found["chance"])


def test_a_wrong_class_order_is_named_before_any_work_and_marks_the_table(cli, tmp_path):
    write_garments(tmp_path / "images", count=100, names="1234567890")
    line = f"{FOLDER.replace('=none', '=fog')} samples=8 output=out"
    causes = r"of 100 clean inputs.*input size.*normalisation.*class order"
    with pytest.warns(UserWarning, match=causes):
        cli(f"{line} dry_run=true estimate=false")
    with pytest.warns(UserWarning, match=causes):
        assert "chance" in cli(line).out
    assert "chance" in cli("report out").out


@pytest.mark.filterwarnings("ignore:The unadapted")
def test_without_clean_inputs_it_takes_the_mildest_at_hand(cli, tmp_path):
    write_garments(tmp_path / "images")
    cli("corrupt images made --corruption contrast jpeg_compression --severity 2 5 --size 32")
    line = "data=imagenet_c data.root=made model=pocket_bn method=source corruption=contrast"
    cli(f"{line} samples=4 output=out")
    assert record_in("out")["chance_check"]["domain"] == "jpeg_compression-2"


def test_it_runs_once_for_a_model_and_data_set_and_changes_nothing(cli, monkeypatch):
    line = "-m method=deyo,tent seed=0,1 corruption=gaussian_noise samples=16 batch_size=8"
    calls = []

    def counted(*arguments):
        calls.append(chance.check_chance(*arguments))
        return calls[-1]

    monkeypatch.setattr(checks, "check_chance", counted)
    cli(f"{line} output=checked")
    cli(f"{line} output=checked")  # with nothing left to do
    assert len(calls) == 1 and calls[0]["passed"]
    assert [record["chance_check"] for record in records_in("checked")] == calls * 4
    monkeypatch.setattr(checks, "check_chance", lambda *_: None)
    cli(f"{line} output=unchecked")
    assert outcomes_in("checked") == outcomes_in("unchecked")
