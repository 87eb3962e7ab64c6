"""The search alone, on functions whose best point is known."""

import math

import pytest

from retta.config.overrides import parse_axes
from retta.errors import InputError
from retta.tuning.search import Search
from retta.tuning.space import range_of


def space(*words):
    return {key: range_of(key, values) for key, values in parse_axes(words).items()}


def searched(own, budget, score):
    search = Search(own, budget)
    while asked := search.ask():
        search.tell(asked, [score(**{k: float(v) for k, v in each.items()}) for each in asked])
    return search


def near(best):
    return lambda lr, **_: -abs(math.log10(lr / best))


def test_optuna_comes_nearer_than_its_first_round_and_repeats_itself():
    first, again = (searched(space("lr=interval(1e-5,1e-1)"), 16, near(1e-3)) for _ in range(2))
    rates = [float(candidate["lr"]) for candidate, _ in first.scores]
    assert sorted(rates[:4]) == [3.16e-5, 3.16e-4, 3.16e-3, 3.16e-2]
    assert len(set(rates)) == 16 and first.scores == again.scores
    assert first.best()[1] > -0.25 and not first.edges(first.best()[0])


def test_a_larger_budget_begins_with_the_same_candidates():
    few, more = (searched(space("lr=interval(1e-5,1)"), n, near(1e-3)) for n in (6, 10))
    assert more.scores[:6] == few.scores


@pytest.mark.parametrize(("budget", "tried"), [(5, 5), (11, 11), (12, 12), (50, 12)])
def test_no_part_of_the_budget_goes_to_a_repeat(budget, tried):
    search = searched(space("lr=1,2,3", "k=int(interval(1,4))"), budget, near(2))
    assert len({tuple(each.values()) for each, _ in search.scores}) == len(search.scores) == tried


@pytest.mark.parametrize(
    ("word", "best", "edge"),
    [
        ("lr=1e-2,1e-4,1e-3", 1e-3, None),
        ("lr=1e-2,1e-4,1e-3", 1e-9, "lower"),
        ("lr=1e-2,1e-4,1e-3", 1, "upper"),
        ("lr=interval(1e-4,1e-2)", 1, "upper"),
        ("lr=interval(1e-4,1e-2)", 1e-9, "lower"),
    ],
)
def test_an_edge_is_found_by_size_and_not_by_place(word, best, edge):
    search = searched(space(word), 4, near(best))
    assert search.edges(search.best()[0]).get("lr") == edge


def test_a_tie_goes_to_a_value_within_the_range():
    assert searched(space("lr=1,2,3"), 3, lambda lr: 0).best()[0] == {"lr": "2"}


@pytest.mark.parametrize(
    ("word", "middle"),
    [
        ("k=interval(1e-4,1)", "0.01"),
        ("k=tag(linear,interval(1e-4,1))", "0.5"),
        ("k=interval(0,1)", "0.5"),
        ("k=interval(0.9990,0.9992)", "0.9991"),
        ("k=tag(log,interval(1,4))", "2.0"),
        ("k=int(interval(2,8))", "5"),
    ],
)
def test_the_scale_of_an_interval(word, middle):
    assert space(word)["k"].at(0.5) == middle


@pytest.mark.parametrize("word", ["k=interval(2,1)", "k=tag(log,interval(0,1))"])
def test_an_impossible_interval_is_refused(word):
    with pytest.raises(InputError, match="interval of k"):
        space(word)
