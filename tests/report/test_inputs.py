"""What can be asked after the run, from each input's answer."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from retta.errors import InputError
from retta.records.predictions import Inputs
from retta.report import render
from retta.report.inputs import load_predictions
from retta.report.report import Report, results
from retta.report.spec import TableSpec
from tests.report.invented import FORMAT_1, answered, as_frame, record, table_of

LABELS = [0, 0, 0, 0, 1, 1, 2, 2]
GUESSES = [0, 0, 0, 1, 1, 2, 0, 0]
SITES = ["north"] * 5 + ["south"] * 3
PETS = Inputs([f"{i}.png" for i in range(8)], ["cat", "dog", "fox"], {"site": SITES, "seed": SITES})


def test_load_predictions_has_each_inputs_path_answer_and_cell(tmp_path):
    answered(tmp_path, LABELS, GUESSES, PETS, order=np.arange(8)[::-1])
    answered(tmp_path, [-2, -1, *LABELS[2:]], LABELS, PETS, method="tent", seed=3)
    rows = load_predictions(tmp_path, logits=True)
    assert rows["title"].tolist() == ["tent"] * 8 + ["deyo"] * 8
    wanted = {"method": "deyo", "domain": "fog", "seed": 0, "path": "7.png", "label": 2}
    wanted |= {"label_class": "fox", "prediction": 0, "class": "cat", "site": "south"}
    wanted |= {"confidence": pytest.approx(0.8, abs=1e-4), "manifest.seed": "south", "lr": 2.5e-4}
    assert rows.iloc[8][list(wanted)].to_dict() == wanted
    assert rows["label"][:3].isna().tolist() == [True, True, False]
    assert rows["outlier"][:2].tolist() == [True, False]
    assert np.stack(rows["logits"]).argmax(1).tolist() == rows["prediction"].tolist()
    assert load_predictions(tmp_path, where={"seed": 3})["method"].tolist() == ["tent"] * 8
    with pytest.raises(InputError, match="save_features=true"):
        load_predictions(tmp_path, features=True)
    shutil.rmtree(tmp_path / "inputs")
    assert load_predictions(tmp_path)["path"].isna().all()


def test_cells_without_answers_are_named(tmp_path):
    with pytest.raises(InputError, match=r"kept no answer.*rerun=true"):
        load_predictions(FORMAT_1)
    records = [answered(tmp_path, LABELS, GUESSES, PETS), record(1, method="tent", generated=True)]
    with pytest.warns(UserWarning, match="2648eafe5d kept no answer"):
        assert len(load_predictions(tmp_path, FORMAT_1)) == 8
    table = table_of(records, metric=["accuracy", "balanced_accuracy"])
    assert as_frame(table)["balanced_accuracy"].isna().to_dict() == {"tent": True, "deyo": False}
    assert "Cells of tent lack balanced_accuracy" in " ".join(table.notes)
    assert "Left out are cells of tent" in " ".join(table_of(records, "classes").notes)


def test_accuracy_by_class_and_by_group(tmp_path):
    records = [answered(tmp_path, LABELS, GUESSES, PETS)]
    records += [answered(tmp_path, LABELS, LABELS, PETS, corruption="snow")]
    row = as_frame(table_of(records, "classes")).iloc[0, 1:-1]
    expected = {"cat": 87.5, "dog": 75, "fox": 50, "balanced_accuracy": 212.5 / 3, "worst": 50}
    assert row.to_dict() == pytest.approx(expected)
    row = as_frame(table_of(records, by="site")).iloc[0]
    assert row[["north", "south", "worst"]].tolist() == [90, 50, 50]
    names = ["balanced_accuracy", "worst_class_accuracy"]
    row = as_frame(table_of(records[:1], metric=names)).iloc[0]
    assert row[names].tolist() == pytest.approx([125 / 3, 0])
    with pytest.raises(InputError, match=r"no column 'sight', only: .*class, .*site"):
        table_of(records, by="sight")


def test_the_confusion_matrix_agrees_with_a_cross_tabulation(tmp_path):
    rng = np.random.default_rng(0)
    labels, inputs = rng.integers(30, size=500), Inputs([str(i) for i in range(500)])
    guesses = rng.integers(30, size=(2, 500))
    records = [answered(tmp_path, labels, guesses[seed], inputs, seed=seed) for seed in (0, 1)]
    counts = as_frame(table_of(records, "confusion")).iloc[:, 1:-1]
    assert (counts.to_numpy() == pd.crosstab(np.tile(labels, 2), guesses.ravel()).to_numpy()).all()
    report = Report(records, {})
    (matrix,), (classes,) = (report.tables(TableSpec(name)) for name in ("confusion", "classes"))
    assert (len(matrix.table.columns), len(classes.table.columns)) == (20, 22)
    assert "20 hardest of 30" in render.terminal(classes.table)


def test_one_seed_gives_an_interval_over_inputs_in_which_an_image_counts_once(tmp_path):
    rng = np.random.default_rng(0)
    right = rng.random((2, 2, 200)) < [[[0.5]], [[0.7]]]  # by method, domain and input
    inputs, records = Inputs([str(i) for i in range(200)]), []
    for (method, domain), _ in np.ndenumerate(right[..., 0]):
        names = {"method": ("tent", "deyo")[method], "corruption": ("fog", "snow")[domain]}
        order = np.random.default_rng(domain).permutation(200)
        records.append(
            answered(tmp_path, [1] * 200, 1 * right[method, domain], inputs, order, **names)
        )
    table = table_of(records, "paired", against="tent")
    tent, deyo = 100 * right.mean(1)
    interval = stats.ttest_rel(deyo, tent).confidence_interval()
    assert as_frame(table).loc["deyo", ["low", "high"]].tolist() == pytest.approx(interval)
    assert "over the inputs" in table.notes[0]
    in_ledger = [replace(each, folder=None) for each in records]
    assert as_frame(table_of(in_ledger, "paired", against="tent"))["low"].isna().all()
    with pytest.raises(InputError, match="kept no answer"):
        table_of(in_ledger, "paired", against="tent", over="inputs")


def test_a_clean_run_has_no_severity_in_its_caption():
    assert "severity" not in table_of([record(1, "none", severity=None)]).title


def test_without_labels_the_table_shows_signs(tmp_path):
    none = [-1] * 8
    records = [answered(tmp_path, none, GUESSES, PETS, unadapted=LABELS)]
    records += [
        answered(tmp_path, none, [0] * 8, PETS, None, GUESSES, method="tent", collapsed=True)
    ]
    (table,) = results(records)
    signs = as_frame(table)[["agreement", "confidence", "classes_used", "collapsed"]]
    assert signs.to_numpy().tolist() == [[62.5, 80, 1, "yes"], [50, 80, 3, "no"]]
    assert "signs, and no accuracy" in " ".join(table.notes) and "–" not in render.terminal(table)
    assert table_of(records).subject == table.subject
