import math

import pytest
import torch
import torch.nn.functional as F

from retta.runs.scoring.scores import Scores
from tests.support import slow_but


def summary_of(logits, labels, batch=7, unadapted=()):
    scores = Scores(logits.shape[1], len(labels))
    for part in zip(logits.split(batch), labels.split(batch), strict=True):
        scores.update(*part)
    answers = torch.as_tensor(unadapted, dtype=torch.long)
    return scores.summary() | scores.collapse.verdict(lambda: [answers])


def test_scores_weigh_each_sample_alike():
    logits, labels = 3 * torch.randn(100, 10, dtype=torch.float64), torch.randint(10, (100,))
    confidence, predicted = logits.softmax(1).max(1)
    right = (predicted == labels).double()
    bins = [(confidence > b / 15) & (confidence <= (b + 1) / 15) for b in range(15)]
    error = sum(m.sum() * abs(right[m].mean() - confidence[m].mean()) for m in bins if m.any())
    better = (logits > logits.gather(1, labels[:, None])).sum(1)
    summary = summary_of(logits, labels)
    assert summary["accuracy"] == pytest.approx(right.sum().item())
    assert summary["top5_accuracy"] == (better < 5).sum().item()
    assert summary["calibration_error"] == pytest.approx(error.item())


def test_non_finite_predictions_are_wrong():
    summary = summary_of(torch.tensor([[math.nan, 0], [1, 0]]), torch.tensor([0, 0]))
    assert (summary["accuracy"], summary["top5_accuracy"], summary["non_finite"]) == (50, 50, 1)


@pytest.mark.parametrize("classes", slow_but([2, 10, 1000], 2, 10))
@pytest.mark.parametrize("stream", ["shuffled", "label_shift", "unlabelled"])
def test_collapse_is_told_from_label_shift(classes, stream):
    truth = torch.arange(2000) * classes // 2000
    truth = truth if stream == "label_shift" else truth[torch.randperm(2000)]
    labels = torch.full([2000], -1) if stream == "unlabelled" else truth
    narrowed = truth.where(torch.arange(2000) < 1200, 0)
    late = truth[1500:]
    assert not summary_of(F.one_hot(truth, classes).float(), labels, 64, late)["collapsed"]
    # With two classes in order, the stream ends on one class either way.
    can_tell = (classes, stream) != (2, "label_shift")
    summary = summary_of(F.one_hot(narrowed, classes).float(), labels, 64, late)
    assert (summary["collapsed"], summary["constant"]) == (can_tell, False)


@pytest.mark.parametrize("length", [40, 400])
@pytest.mark.parametrize("is_labelled", [True, False])
@pytest.mark.parametrize(
    ("now", "unadapted", "collapsed", "constant"),
    [(1, 1, False, True), (1, 10, True, False), (1, 2, True, False), (2, 2, False, False)],
)
def test_the_unadapted_model_decides_whose_fault_narrow_predictions_are(
    length, is_labelled, now, unadapted, collapsed, constant
):
    places = torch.arange(length)
    labels = places % 10 if is_labelled else torch.full([length], -1)
    summary = summary_of(F.one_hot(places % now, 10).float(), labels, 64, places % unadapted)
    assert (summary["collapsed"], summary["constant"]) == (collapsed, constant)


def test_one_class_is_the_right_answer_on_a_stream_of_one_class():
    labels = torch.full([200], 3)
    summary = summary_of(F.one_hot(labels, 10).float(), labels, 64, torch.arange(50) % 10)
    assert not summary["collapsed"] and not summary["constant"]


def test_the_state_does_not_grow_with_the_stream():
    sizes = []
    for length in (600, 6000):
        scores = Scores(10, length)
        for _ in range(length // 100):
            scores.update(torch.randn(100, 10), torch.zeros(100, dtype=torch.long))
        sizes.append(sum(value.nbytes for value in scores.state()[1].values()))
    assert sizes[0] == sizes[1]
