import numpy as np
import pytest
from retta.data.scenario import Scenario, Stage

from retta.data.samples import Samples
from retta.errors import InputError

FOG = Stage("fog", 5)


def samples_of(labels):
    return Samples([f"{i:06d}" for i in range(len(labels))], np.asarray(labels), None, "")


def indices(scenario, samples, stage, seed, length):
    return scenario.stream([stage], [samples], seed, length)[:, 1]


def test_shuffling_depends_on_seed_and_corruption_but_not_on_the_listing():
    samples = samples_of(np.arange(100) // 10)
    order = indices(Scenario(), samples, FOG, 0, None)
    assert sorted(order) == list(range(100)) != order.tolist()
    assert (order != indices(Scenario(), samples, FOG, 1, None)).any()
    assert (order != indices(Scenario(), samples, Stage("snow", 5), 0, None)).any()
    backwards = Samples(samples.names[::-1], samples.labels[::-1], None, "")
    assert (99 - indices(Scenario(), backwards, FOG, 0, None) == order).all()


@pytest.mark.parametrize("imbalance", [1, 1000, 5000, 500_000, float("inf")])
def test_label_shift_on_imagenets_shape(imbalance):
    samples = samples_of(np.arange(50_000) % 1000)
    order = indices(Scenario("label_shift", imbalance), samples, FOG, 0, None)
    assert len(order) == 100_000
    pure = indices(Scenario("label_shift", float("inf")), samples, FOG, 0, None)
    current = samples.labels[pure].reshape(1000, 100)
    assert (current == current[:, :1]).all()
    assert sorted(current[:, 0]) == list(range(1000)) != current[:, 0].tolist()
    share = (samples.labels[order] == current.ravel()).mean()
    assert share == pytest.approx(1 / (1 + 999 / imbalance), abs=0.005)


def test_asking_for_too_many_gives_both_counts():
    with pytest.raises(InputError, match="samples=100 is more than the 30"):
        indices(Scenario(), samples_of([0] * 30), FOG, 0, 100)


def test_each_schedules_resets_and_legs():
    def episodes(schedule):
        found = Scenario(schedule=schedule).episodes(["fog", "snow"], 2)
        return [[" ".join(f"{s.title}{s.severity}" for s in leg) for leg in e] for e in found]

    assert episodes("episodic") == [["fog2"], ["snow2"]]
    assert episodes("continual") == [["fog2", "snow2"]]
    assert episodes("lifelong") == [["fog2", "clean_after_fog2", "snow2", "clean_after_snow2"]]
    assert episodes("mixed") == [["fog2 snow2"]]
    assert episodes("gradual") == [["fog1 fog2", "snow1 snow2"]]


def test_a_mixed_stream_interleaves_the_streams_of_its_corruptions():
    samples, leg = samples_of([0] * 500), [FOG, Stage("snow", 5)]
    stages, places = Scenario(schedule="mixed").stream(leg, [samples] * 2, 0, None).T
    for number, stage in enumerate(leg):
        assert (places[stages == number] == indices(Scenario(), samples, stage, 0, None)).all()
    assert (np.diff(stages) != 0).mean() == pytest.approx(0.5, abs=0.06)


def test_a_gradual_stream_rises_and_falls_in_a_new_order_each_time():
    scenario = Scenario(schedule="gradual")
    ((leg,),) = scenario.episodes(["fog"], 5)
    stages, places = scenario.stream(leg, [samples_of([0] * 20)] * 5, 0, None).T
    assert [leg[i].severity for i in stages] == np.repeat([1, 2, 3, 4, 5, 4, 3, 2, 1], 20).tolist()
    assert len(np.unique(places.reshape(9, 20), axis=0)) == 9
    assert (np.sort(places.reshape(9, 20)) == np.arange(20)).all()
