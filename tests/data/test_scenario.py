import numpy as np
import pytest

from retta.data.samples import Samples
from retta.data.scenario import Scenario, Stage
from retta.errors import InputError

FOG = Stage("fog")


def samples_of(labels):
    return Samples([f"{i:06d}" for i in range(len(labels))], np.asarray(labels), None, "")


def test_shuffling_depends_on_seed_and_corruption_but_not_on_the_listing():
    samples = samples_of(np.arange(100) // 10)
    order = Scenario().indices(samples, FOG, 0, None)
    assert sorted(order) == list(range(100)) != order.tolist()
    assert (order != Scenario().indices(samples, FOG, 1, None)).any()
    assert (order != Scenario().indices(samples, Stage("snow"), 0, None)).any()
    backwards = Samples(samples.names[::-1], samples.labels[::-1], None, "")
    assert (99 - Scenario().indices(backwards, FOG, 0, None) == order).all()


@pytest.mark.parametrize("imbalance", [1, 1000, 5000, 500_000, float("inf")])
def test_label_shift_on_imagenets_shape(imbalance):
    samples = samples_of(np.arange(50_000) % 1000)
    order = Scenario("label_shift", imbalance).indices(samples, FOG, 0, None)
    assert len(order) == 100_000
    pure = Scenario("label_shift", float("inf")).indices(samples, FOG, 0, None)
    current = samples.labels[pure].reshape(1000, 100)
    assert (current == current[:, :1]).all()
    assert sorted(current[:, 0]) == list(range(1000)) != current[:, 0].tolist()
    share = (samples.labels[order] == current.ravel()).mean()
    assert share == pytest.approx(1 / (1 + 999 / imbalance), abs=0.005)


def test_asking_for_too_many_gives_both_counts():
    with pytest.raises(InputError, match="samples=100 is more than the 30"):
        Scenario().indices(samples_of([0] * 30), FOG, 0, 100)


def test_lifelong_puts_the_clean_set_after_each_corruption():
    assert Scenario(lifelong=True).episodes(["fog", "snow"]) == [
        [("fog", None), ("none", "fog"), ("snow", None), ("none", "snow")]
    ]
