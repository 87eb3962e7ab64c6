"""Correlated, recurring and open-set streams, and the forgetting probe."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import retta
from retta.runs.scoring.detection import Detection
from retta.streams.scenario import Scenario
from tests.streams.support import FOG, indices, samples_of
from tests.support import outcomes_in, random_images, record_in, records_in, slow_but, write_image

TEN_CLASSES = samples_of(np.arange(2000) % 10)


def dirichlet_labels(concentration, seed=0):
    scenario = Scenario("dirichlet", concentration=concentration)
    return TEN_CLASSES.labels[indices(scenario, TEN_CLASSES, FOG, seed, None)]


@given(st.lists(st.integers(0, 200), min_size=1, max_size=60), st.floats(1e-100, 1e100))
def test_a_dirichlet_stream_has_every_input_once(labels, concentration):
    scenario = Scenario("dirichlet", concentration=concentration)
    assert sorted(indices(scenario, samples_of(labels), FOG, 0, None)) == list(range(len(labels)))


@pytest.mark.parametrize("concentration", [1e-9, 0.1, 1, 1e6])
def test_runs_of_a_class_are_as_long_as_dirichlets_moments_say(concentration):
    """Two inputs of a class share one of its S pieces with the chance (δ + 1)/(Sδ + 1)."""
    shared = []
    for seed in range(20):
        labels = dirichlet_labels(concentration, seed)
        runs = np.diff([0, *np.flatnonzero(np.diff(labels)) + 1, len(labels)])
        shared.append(np.square(runs / 200).sum() / 10)
    # Pieces of one class in neighbouring slots can touch, which adds a little.
    assert np.mean(shared) == pytest.approx((concentration + 1) / (10 * concentration + 1), rel=0.1)


@pytest.mark.parametrize("order", ["class_sorted", "dirichlet"])
def test_a_shortened_stream_still_has_every_class(order):
    labels = TEN_CLASSES.labels[indices(Scenario(order), TEN_CLASSES, FOG, 0, 200)]
    assert len(labels) == 200 and set(labels) == set(range(10))
    assert (np.diff(labels) >= 0).all() == (order == "class_sorted")


def test_each_round_has_a_column_and_a_draw_of_its_own(cli):
    line = "scenario=recurring scenario.rounds=3 corruption=[fog,snow] samples=32 method=source"
    out = cli(f"{line} save_predictions=true output=out").out
    frame = retta.load_results("out")
    rounds = frame.groupby("visit")["accuracy"].mean()
    row = next(line for line in out.splitlines() if line.startswith("Source"))
    assert row.replace("°", "").split()[1:] == [
        f"{value:.1f}" for value in [*rounds, rounds.mean()]
    ]
    assert len({(r["folder"] / "predictions.csv").read_text() for r in records_in("out")}) == 6


def test_a_repeated_stream_draws_its_noise_anew_after_the_first_round(cli):
    def rounds(name, words):
        line = "method=source corruption=gaussian_noise samples=8 scenario.order=listed"
        cli(f"{line} {words} save_logits=true output={name}")
        return [np.load(f"{folder}/logits.npy") for folder in retta.load_results(name)["folder"]]

    (mild,) = rounds("mild", "scenario=mild")
    fresh = rounds("fresh", "scenario=repeated scenario.rounds=3")
    same = rounds("same", "scenario=repeated scenario.rounds=2 scenario.fresh_noise=false")
    assert [np.array_equal(each, mild) for each in [*fresh, *same]] == [1, 0, 0, 1, 1]
    assert not np.array_equal(*fresh[1:])


@given(st.lists(st.tuples(st.integers(1, 6), st.sampled_from([0, 1, -2])), min_size=2, max_size=40))
def test_auroc_and_oscr_are_shares_of_pairs(rows):
    detection = Detection(len(rows))
    for score, label in rows:  # class 0 is always predicted, and the energy falls with the score
        detection.update(torch.tensor([[score, 0.0]]).double(), torch.tensor([label]))
    pairs = list(product((r for r in rows if r[1] >= 0), (r for r in rows if r[1] < 0)))
    wins = [(np.sign(known - other) + 1) / 2 for (known, _), (other, _) in pairs]
    right = [label == 0 for (_, label), _ in pairs]
    result = detection.result()
    for name, shares in ("auroc", wins), ("oscr", np.multiply(wins, right)):
        expected = pytest.approx(100 * np.mean(shares)) if pairs else None
        assert result[name] == expected and result[f"{name}_entropy"] == expected


def test_fpr95_counts_the_outliers_above_the_known_inputs_95th_percentile():
    scores = torch.cat([torch.arange(1.0, 101), torch.tensor([0.5, 5.5, 6.5, 50.5])]).double()
    detection = Detection(104)
    detection.update(torch.stack([scores, 0 * scores], 1), torch.tensor([0] * 100 + [-2] * 4))
    assert detection.result()["fpr95"] == pytest.approx(50)


@pytest.mark.parametrize("form", ["array.npy", "folder", "corrupted"])
def test_outliers_fill_their_share_of_each_batch_and_stay_out_of_the_accuracy(cli, tmp_path, form):
    np.save("array.npy", random_images(40))
    for number in range(40):
        write_image(tmp_path / f"folder/{number}.png", number)
    (tmp_path / "corrupted").mkdir()
    np.save("corrupted/fog.npy", random_images(200))
    line = "method=source corruption=fog samples=32 batch_size=8 save_predictions=true"
    outliers = f"scenario.outliers={form}"
    out = cli(f"{line} scenario=open_set {outliers} output=open").out
    cli(f"{line} scenario=continual output=closed")
    record = record_in("open")
    rows = (record["folder"] / "predictions.csv").read_text().splitlines()[1:]
    assert [",outlier," in row for row in rows] == [False, True] * 32
    for key in ("accuracy", "calibration_error"):
        assert record[key] == pytest.approx(record_in("closed")[key], abs=1e-3)
    assert f"{record['metrics']['auroc']:.1f}" in out and "FPR@95" in out


def test_outlier_sets_of_one_file_name_stay_apart_and_narrow_no_predictions(cli, tmp_path):
    for name, images in ("noise", random_images(128)), ("grey", 0 * random_images(128) + 128):
        (tmp_path / name).mkdir()
        np.save(f"{name}/test.npy", images)
    line = "method=source corruption=none samples=128 scenario=open_set output=out"
    out = cli(f"{line} scenario.outliers=noise/test.npy,grey/test.npy").out
    noise, grey = records_in("out")
    assert "grey/test.npy" in out and noise["metrics"] != grey["metrics"]
    assert noise["effective_classes"] == grey["effective_classes"] > 7


@pytest.mark.parametrize("method", slow_but(["tent", "rotta", "t3a"], "tent"))
def test_the_probe_changes_nothing_in_the_run(cli, method):
    line = f"method={method} scenario=continual corruption=[fog,snow] samples=64 batch_size=32"
    out = cli(f"{line} probe=true output=probed").out
    cli(f"{line} output=plain")
    probed, plain = (
        [(hashes["predictions"], *rest) for hashes, *rest in outcomes_in(folder).values()]
        for folder in ("probed", "plain")
    )
    assert sorted(probed, key=str) == sorted(plain, key=str)
    assert out.partition("Clean accuracy")[2].split("Fog")[1].split()[0] == "Snow"


def test_the_probe_scores_the_weights_that_the_domain_left(cli):
    line = "scenario=continual corruption=[fog,snow] samples=64 batch_size=16 model=pocket_gn"
    cli(f"{line} probe=200 method=source,tent lr=0,3 output=out")
    frame = retta.load_results("out")
    source = frame.query("method == 'source'")["clean_accuracy"]
    assert source.nunique() == 1 and source.min() > 80
    assert frame.query("method == 'tent' and lr == 0")["clean_accuracy"].tolist() == [*source]
    assert frame.query("lr == 3")["clean_accuracy"].max() < 60


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("scenario=dirichlet scenario.concentration=0", "scenario.concentration must"),
        ("scenario=dirichlet scenario.concentration=-1", "scenario.concentration must"),
        ("scenario=dirichlet scenario.concentration=nan", "scenario.concentration must"),
        ("scenario=recurring scenario.rounds=0", "scenario.rounds must"),
        ("scenario=recurring scenario.rounds=100000000", "scenario.rounds must"),
        ("scenario=open_set", "needs outliers"),
        ("scenario=open_set scenario.outliers=absent", "There is no"),
        ("scenario=open_set scenario.outliers=few.npy", "needs 32 outliers, and there are 9"),
        ("probe=100000", "Ask for fewer"),
    ],
)
def test_a_stream_that_cannot_be_had_is_refused_before_any_run(cli, tmp_path, words, message):
    np.save("few.npy", random_images(9))
    assert message in cli(f"corruption=fog samples=32 output=out {words}", status=2).err
    assert not records_in("out")
