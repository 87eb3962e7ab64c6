"""What a cell keeps beside its record: answers, logits, features and weights."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils import parametrize
from torch.utils.data import TensorDataset

import retta
from retta.data.domain import Domain
from retta.errors import InputError
from retta.streams.scenario import Visit
from tests.runs.running import (
    RESOURCES,
    assert_same_results,
    experiment_for,
    quickly,
    run,
    stopped,
    with_method,
)
from tests.support import record_in, records_in, slow_but

LINE = "method=tent batch_size=4 samples=10"
EVERYTHING = {"save_logits": True, "save_features": True}


def test_every_cell_keeps_its_answers_in_ten_bytes_an_input(tmp_path):
    run(experiment_for(f"{LINE} scenario=mixed corruption=[fog,snow]"), tmp_path)
    for record in records_in(tmp_path):
        answers = np.load(record["folder"] / "predictions.npy")
        table = pd.read_csv(record["folder"] / "predictions.csv")
        assert answers.nbytes == 10 * len(table) == 100
        for name in ("label", "prediction"):
            assert answers[name].tolist() == table[name].tolist()
        assert answers["confidence"] / 65535 == pytest.approx(table["confidence"], abs=1e-5)
        assert 100 * (answers["label"] == answers["prediction"]).mean() == record["accuracy"]
        assert not list(record["folder"].glob("[lf]*.npy"))


def test_logits_and_features_resume_exactly_and_change_no_result(tmp_path):
    job = experiment_for(LINE)
    run(job, tmp_path / "plain")
    run(job, tmp_path / "whole", **EVERYTHING)
    stopped(job, tmp_path / "parts", 2, **EVERYTHING)
    assert run(job, tmp_path / "parts", **EVERYTHING) == 1
    assert_same_results(tmp_path / "plain", tmp_path / "whole")
    assert_same_results(tmp_path / "whole", tmp_path / "parts")
    folder = record_in(tmp_path / "whole")["folder"]
    features, logits = (torch.tensor(np.load(folder / f"{n}.npy")) for n in ("features", "logits"))
    layers = RESOURCES.classifier(job).network.modules()
    head = [layer for layer in layers if isinstance(layer, nn.Linear)][-1]
    torch.testing.assert_close(head(features), logits, atol=1e-4, rtol=0)


def test_a_checkpoint_without_the_logits_so_far_is_not_used_for_them(tmp_path):
    stopped(job := experiment_for(LINE), tmp_path, 2)
    assert run(job, tmp_path, save_logits=True) == 3
    assert np.load(record_in(tmp_path)["folder"] / "logits.npy").shape == (10, 10)


def test_features_need_a_dense_head():
    model = nn.Sequential(nn.Conv1d(3, 2, 5), nn.BatchNorm1d(2), nn.Flatten())
    data = TensorDataset(torch.randn(8, 3, 5), torch.arange(8) % 2)
    with pytest.raises(InputError, match="save_logits=true instead"):
        retta.evaluate("method=tent", "save_features=true", model=model, data=data)


def test_without_labels_the_run_lists_the_answers_that_changed(tmp_path, capsys):
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 3)).eval()
    inputs = 2 * torch.randn(40, 4) + 3
    words = "method=tent", "batch_size=8"
    retta.evaluate(*words, model=model, data=TensorDataset(inputs), output=tmp_path)
    record = record_in(tmp_path)
    answers = np.load(record["folder"] / "predictions.npy")
    unadapted = model(inputs[answers["index"].astype(int)]).argmax(1).numpy()
    differs = answers["prediction"] != unadapted
    assert 0 < differs.sum() < 40 == record["counts"]["forward"]
    assert record["summary"]["agreement"] == pytest.approx(100 * (1 - differs.mean()))
    changed = record["folder"] / "changed.csv"
    assert pd.read_csv(changed)["unadapted"].tolist() == unadapted[differs].tolist()
    said = capsys.readouterr().err
    assert f"{differs.sum()} of 40 answers differ" in said and str(changed) in said


def answers_of_saved(job, folder, model=None):
    """The saved weights' answers in evaluation mode, and the run's, on its last 64 inputs."""
    classifier = RESOURCES.classifier(job)
    model = model or copy.deepcopy(classifier.trained)
    state = load_file(folder / "weights.safetensors")
    model.load_state_dict({k: v for k, v in state.items() if not k.startswith("method.")})
    domain = Domain("impulse_noise", 5)
    samples = RESOURCES.streamed(job, [Visit(domain)], RESOURCES.needs(job), domain)
    answers = np.load(folder / "predictions.npy")[-64:]
    inputs = classifier.prepare(classifier.input.encode([*map(samples.read, answers["index"])]))
    with torch.no_grad():
        return model.eval()(inputs).argmax(1).numpy(), answers["prediction"], state


@pytest.mark.filterwarnings("error:.*does not answer by its model")
@pytest.mark.parametrize(
    "method", slow_but(["source", "tent", "norm", "cotta", "rotta", "retta"], "source", "tent")
)
def test_the_saved_weights_answer_as_the_run_did(tmp_path, method):
    job = experiment_for(f"{quickly(method)} lr=1e-4 samples=128")
    run(job, tmp_path, save_weights=True)
    saved, answered, state = answers_of_saved(job, record_in(tmp_path)["folder"])
    assert (saved == answered).mean() >= (1 if method == "source" else 0.85)
    if method == "source":
        torch.testing.assert_close(state, RESOURCES.classifier(job).trained.state_dict())


class Rolled(nn.Module):
    def forward(self, weight):
        return weight.roll(1, 0)


class Teaching(retta.Method):
    """Its teacher answers, on stored statistics and with a weight that is worked out on the fly."""

    def __init__(self, learner):
        parametrize.register_parametrization(retta.kit.head_of(learner), "weight", Rolled())
        self.learner, self.teacher = learner, copy.deepcopy(learner.model).eval()
        retta.kit.head_of(learner).bias.data[0] = 100  # the student is of no use
        learner.add_parameter("offset", torch.ones(3))

    @torch.no_grad()
    def step(self, inputs):
        self.learner.predict(inputs)
        return self.teacher(inputs)


def test_the_saved_weights_are_the_teachers_if_it_answers(tmp_path):
    job = with_method(experiment_for("method=tent samples=64"), Teaching)
    run(job, tmp_path, save_weights=True)
    saved, answered, state = answers_of_saved(job, record_in(tmp_path)["folder"])
    assert saved.tolist() == answered.tolist()
    assert state["method.offset"].tolist() == [1, 1, 1]


def test_weights_that_are_not_the_whole_answer_come_with_a_warning(tmp_path):
    class Corrected(retta.Norm):
        def step(self, inputs):
            return -super().step(inputs)

    job = replace(with_method(experiment_for(LINE), Corrected), save_weights=True)
    with pytest.warns(UserWarning, match="Corrected does not answer by its model alone"):
        run(job, tmp_path)
