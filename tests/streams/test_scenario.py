import numpy as np
import pytest

from retta.data.domain import Domain
from retta.data.samples import Samples
from retta.errors import InputError
from retta.streams.scenario import Scenario
from retta.streams.schedules import Leg
from tests.streams.support import FOG, SNOW, indices, samples_of


def test_shuffling_depends_on_seed_and_corruption_but_not_on_the_listing():
    samples = samples_of(np.arange(100) // 10)
    order = indices(Scenario(), samples, FOG, 0, None)
    assert sorted(order) == list(range(100)) != order.tolist()
    assert (order != indices(Scenario(), samples, FOG, 1, None)).any()
    assert (order != indices(Scenario(), samples, SNOW, 0, None)).any()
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
        found = Scenario(schedule=schedule).episodes([Domain("fog", 2), Domain("snow", 2)])
        return [
            [" ".join(f"{v.title}{v.domain.severity}" for v in visits) for _, visits in legs]
            for legs in found
        ]

    assert episodes("episodic") == [["fog2"], ["snow2"]]
    assert episodes("continual") == [["fog2", "snow2"]]
    assert episodes("lifelong") == [["fog2", "clean_after_fog2", "snow2", "clean_after_snow2"]]
    assert episodes("mixed") == [["fog2 snow2"]]
    assert episodes("gradual") == [["fog1 fog2", "snow1 snow2"]]


def test_a_mixed_stream_interleaves_the_streams_of_its_corruptions():
    samples, scenario = samples_of([0] * 500), Scenario(schedule="mixed")
    ((visited,),) = scenario.episodes([FOG, SNOW])
    visits, places = scenario.places(visited, [samples] * 2, 0, None).T
    for number, domain in enumerate([FOG, SNOW]):
        assert (places[visits == number] == indices(Scenario(), samples, domain, 0, None)).all()
    assert (np.diff(visits) != 0).mean() == pytest.approx(0.5, abs=0.06)


def test_a_gradual_stream_rises_and_falls_in_a_new_order_each_time():
    scenario = Scenario(schedule="gradual")
    ((visited,),) = scenario.episodes([FOG])
    visits, places = scenario.places(visited, [samples_of([0] * 20)] * 5, 0, None).T
    severities = [visited[0].domains[i].severity for i in visits]
    assert severities == np.repeat([1, 2, 3, 4, 5, 4, 3, 2, 1], 20).tolist()
    assert len(np.unique(places.reshape(9, 20), axis=0)) == 9
    assert (np.sort(places.reshape(9, 20)) == np.arange(20)).all()


def test_a_domain_that_comes_twice_is_visited_twice_in_a_new_order():
    scenario, samples = Scenario(schedule=lambda d: [[d[0], d[1], d[0]]]), samples_of([0] * 20)
    (legs,) = scenario.episodes([FOG, SNOW])
    assert [visit.title for _, (visit,) in legs] == ["fog", "snow", "fog_visit2"]
    first, _, second = (scenario.places(leg, [samples], 0, None)[:, 1] for leg in legs)
    assert (first == indices(Scenario(), samples, FOG, 0, None)).all()
    assert sorted(first) == sorted(second) and (first != second).any()


def test_a_users_order_gets_the_labels_and_what_it_declares():
    def by_class(labels, rng, length):
        return np.argsort(labels, kind="stable")[-length:]

    assert indices(Scenario(by_class), samples_of([2, 0, 1, 0]), FOG, 0, 2).tolist() == [2, 0]


@pytest.mark.parametrize("given", [None, [], [0.5], [-1], [4], [[0, 1]], [[0], [1, 2]], "ab"])
def test_an_order_that_gives_no_indices_is_refused(given):
    with pytest.raises(InputError, match="whole numbers from 0 to 3"):
        indices(Scenario(lambda labels, rng: given), samples_of([0] * 4), FOG, 0, None)


@pytest.mark.parametrize("given", [None, [], [[]], [FOG], [["fog"]], [[Leg([FOG], turns=[1])]]])
def test_a_schedule_that_gives_no_episodes_is_refused(given):
    with pytest.raises(InputError, match="list of episodes"):
        Scenario(schedule=lambda domains: given).episodes([FOG])
