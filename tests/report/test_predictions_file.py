"""The files in which a cell keeps each input's answer."""

import csv
import shutil
import tracemalloc

import numpy as np
import pytest

from retta.records import predictions
from retta.records.predictions import ANSWERS, FEATURES, LOGITS, Inputs, PredictionWriter


def batch(seed, size=50, classes=7):
    rng = np.random.default_rng(seed)
    answers = (
        rng.integers(1000, size=size),
        rng.integers(-2, classes, size=size),
        rng.integers(-1, classes, size=size),
        rng.random(size),
    )
    more = {
        "unadapted": rng.integers(classes, size=size),
        "logits": rng.normal(size=(size, 7)),
        "features": rng.normal(size=(size, 3)),
    }
    return answers, more


def write(folder, seeds, sizes=None):
    writer = PredictionWriter(folder, 7, unadapted=True, logits=True, features=True, sizes=sizes)
    for answers, more in map(batch, seeds):
        writer.add(*answers, **more)
    return writer.flush()


@pytest.mark.parametrize(("classes", "bytes_each"), [(2**15, 10), (2**15 + 1, 14)])
def test_an_answer_takes_ten_bytes_and_numpy_reads_it(tmp_path, classes, bytes_each):
    writer = PredictionWriter(tmp_path, classes)
    indices, labels, guesses, confidences = batch(0, 10_000, classes)[0]
    labels[0] = classes - 1
    writer.add(indices, labels, guesses, confidences)
    assert writer.flush()[ANSWERS] // 10_000 == bytes_each
    kept = np.load(tmp_path / ANSWERS)
    assert (kept["index"] == indices).all()
    assert (kept["label"] == labels).all()
    assert (kept["prediction"] == guesses).all()
    assert kept["confidence"] / 65535 == pytest.approx(confidences, abs=1e-5)


@pytest.mark.parametrize("stop", [0, 2])
def test_a_resumed_cell_leaves_the_same_bytes(tmp_path, stop):
    write(tmp_path / "whole", range(5))
    sizes = write(tmp_path / "cut", range(stop))
    write(tmp_path / "cut", [8, 9], sizes)  # lost, since no checkpoint followed
    write(tmp_path / "cut", range(stop, 5), sizes)
    for name in (ANSWERS, LOGITS, FEATURES):
        assert (tmp_path / "cut" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    logits = np.concatenate([batch(seed)[1]["logits"] for seed in range(5)])
    assert (np.load(tmp_path / "cut" / LOGITS) == logits.astype("float32")).all()


def test_an_array_that_lacks_rows_is_not_read(tmp_path):
    write(tmp_path, range(2))
    assert len(predictions.read_array(tmp_path, ANSWERS, 100)) == 100
    assert predictions.read_array(tmp_path, ANSWERS, 150) is None
    for size in (500, 20, 0):
        with (tmp_path / ANSWERS).open("r+b") as file:
            file.truncate(size)
        assert predictions.read_array(tmp_path, ANSWERS, 100) is None


def test_memory_stays_flat(tmp_path):
    answers = batch(0, 10_000)[0]
    tracemalloc.start()
    writer = PredictionWriter(tmp_path, 7)
    for _ in range(100):
        writer.add(*answers)
    writer.flush()
    predictions.summarise(tmp_path, 1_000_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000  # the file has 10 MB


def test_the_summary_and_the_changed_inputs(tmp_path):
    writer = PredictionWriter(tmp_path, 4, unadapted=True)
    labels, guesses, before = [0, 0, 0, 1, -1, -2], [0, 0, 3, 1, 3, -1], [0, 1, 3, 1, 3, 0]
    writer.add([5, 4, 3, 2, 1, 0], labels, guesses, [1, 0.5, 0.5, 0.5, 0.5, 0], unadapted=before)
    writer.flush()
    expected = {"balanced_accuracy": 250 / 3, "worst_class_accuracy": 200 / 3}
    expected |= {"confidence": 50, "classes_used": 3, "agreement": 200 / 3}
    assert predictions.summarise(tmp_path, 6) == pytest.approx(expected, abs=1e-3)
    inputs = Inputs(["a", "b", "c", "d", "=e,\n", "f"], ["cat", "-dog"])
    assert predictions.write_changed(tmp_path, 6, inputs) == 2
    with (tmp_path / predictions.CHANGED).open(newline="") as file:
        assert list(csv.reader(file))[1:] == [
            ["'=e,\n", "1", "'-dog", "0", "cat", "0.5000"],
            ["a", "0", "cat", "-1", "", "0.0000"],
        ]


def test_cells_share_their_inputs_and_move_with_them(tmp_path):
    inputs = Inputs(["a.png", "\udce9.png"], ["cat"], {"site": ["north", "south"]})
    for cell in ("tent/fog", "source/stream/00-snow"):
        predictions.write_inputs(tmp_path / "runs" / cell, tmp_path / "runs", inputs)
    moved = shutil.move(tmp_path / "runs", tmp_path / "moved")
    (stored,) = (moved / "inputs").iterdir()
    assert predictions.inputs_file(moved / "source/stream/00-snow") == stored
    assert predictions.read_inputs(stored) == inputs
    stored.write_bytes(stored.read_bytes()[:30])
    assert predictions.read_inputs(stored) is None
