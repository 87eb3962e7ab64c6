"""The search alone, on functions whose best point is known."""

import json
import math
from itertools import product

import optuna
import pytest

from retta.config.composer import Composer
from retta.config.overrides import parse_axes, to_overrides, value_of
from retta.errors import InputError
from retta.tuning.search import Search
from retta.tuning.space import as_choices, range_of
from retta.tuning.studies import Study, budget_of
from tests.conftest import ROOT


def space(*words):
    return {key: range_of(key, values) for key, values in parse_axes(words).items()}


def searched(ranges, budget, score):
    search = Search(ranges, budget)
    while asked := search.ask():
        search.tell(asked, [score(**each) for each in asked])
    return search


def near(best):
    return lambda lr, **_: -abs(math.log10(lr / best))


def test_optuna_comes_nearer_than_its_first_round_and_repeats_itself():
    first, again = (searched(space("lr=interval(1e-5,1e-1)"), 16, near(1e-3)) for _ in range(2))
    rates = [candidate["lr"] for candidate, _ in first.scores]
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


def test_a_range_that_runs_out_of_values_ends_the_search_without_a_repeat():
    search = searched(space("lr=interval(1,1.0000000000000004)"), 6, near(1))
    assert (
        search.budget == len(search.scores) == len({each["lr"] for each, _ in search.scores}) == 3
    )


def test_the_sampler_is_given_the_settings_whose_defaults_changed_in_optuna_5(monkeypatch):
    given, sampler = {}, optuna.samplers.TPESampler
    monkeypatch.setattr(
        optuna.samplers, "TPESampler", lambda **kw: given.update(kw) or sampler(**kw)
    )
    Search(space("lr=interval(1,2)"), 4)
    assert given["constant_liar"] is given["multivariate"] is True


@pytest.mark.parametrize(("end", "tried"), [(5, 5), (40, 12), ("1e8", 12)])
def test_an_interval_of_whole_numbers_gets_twelve_candidates(end, tried):
    ranges = space(f"k=int(interval(1,{end}))")
    budget = budget_of([Study({"method": "mine"}, ranges, {})], trials=None)
    assert len(searched(ranges, budget, lambda k: -k).scores) == tried


def test_lists_past_the_sweeps_limit_need_a_number_of_trials():
    study = Study({"method": "mine"}, space(*(f"{key}=range(100)" for key in "abc")), {})
    with pytest.raises(InputError, match="1,000,000 jobs, and the limit is 10,000"):
        budget_of([study], trials=None)
    assert budget_of([study], trials=8) == 8
    assert len(list(study.examples())) == 4


def test_a_candidate_is_spelled_so_that_it_reads_back():
    values = ["eq15", "true", "1", "a,b", "Küche", 1e-7, 3, None, False, [1, "x"], {"a": 1.5}]
    for value in values:
        (spelling,) = parse_axes([f"k={as_choices({'k': value})['k']}"])["k"]
        assert repr(value_of(spelling)) == repr(value)
    assert as_choices({"k": "eq15"}) == {"k": "eq15"}


def test_a_tie_goes_to_a_value_within_the_range():
    assert searched(space("lr=1,2,3"), 3, lambda lr: 0).best()[0] == {"lr": 2}


@pytest.mark.parametrize(
    ("word", "middle"),
    [
        ("k=interval(1e-4,1)", 0.01),
        ("k=tag(linear,interval(1e-4,1))", 0.5),
        ("k=interval(0,1)", 0.5),
        ("k=interval(0.9990,0.9992)", 0.9991),
        ("k=tag(log,interval(1,4))", 2.0),
        ("k=int(interval(2,8))", 5),
    ],
)
def test_the_scale_of_an_interval(word, middle):
    assert space(word)["k"].at(0.5) == middle


@pytest.mark.parametrize("word", ["k=interval(2,1)", "k=tag(log,interval(0,1))"])
def test_an_impossible_interval_is_refused(word):
    with pytest.raises(InputError, match="interval of k"):
        space(word)


@pytest.mark.parametrize("name", ["cifar10_tuning", "group_norm_tuning", "pacs_tuning"])
def test_the_candidates_of_a_committed_search_are_in_its_ledger(name):
    settings = json.loads((ROOT / f"results/cells/{name}.settings.json").read_text())
    ran = [set(each["overrides"]) for each in settings.values() if "overrides" in each]
    for row in Composer(name).rows():
        keys = [key for key in row if key == "lr" or key.startswith("method.")]
        ranges = {key: values for key in keys if (values := range_of(key, row[key]))}
        for candidate, method in product(Search(ranges, 5).ask(), row["method"]):
            wanted = {f"method={method}", *to_overrides(as_choices(candidate))}
            assert any(wanted <= overrides for overrides in ran), wanted
