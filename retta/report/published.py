"""Which published figures stand beside a run: in its table, and in words before it starts.

Each benchmark is two files in `benchmarks/`. The CSV file has the figures, and the YAML file says
which runs they may stand beside, in conditions on the keys of the command line:

    covers      conditions, any of which makes a user expect these figures
    chosen_by   the columns of the CSV file that a run must fit
    names       for a word in such a column, the conditions that it stands for, if any
    requires    values that a run must have, each set `when` some conditions hold; the last wins
    free        keys of the method, the scenario or the model's input that may have any value;
                all others that `requires` leaves out must be unset
    notes       by data set, a text for the foot of its tables

A list means any of its values. `core` is a method's base, or else the method, and the base's
settings count as the method's.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache, cached_property, lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

from retta.data.domain import TEST_CORRUPTIONS
from retta.errors import some_of
from retta.records.record import Record
from retta.report.frame import cells_of
from retta.report.layout import AVERAGE
from retta.report.measures import ACCURACY
from retta.report.naming import SETTING, is_of_method, plain, rows_of
from retta.report.places import HEADS
from retta.report.protocols import regrouped
from retta.report.quoted import Quote, read_quotes

Facts = Mapping[str, str]  # a run's plain values by key; one that is unset is absent

_STRICT = ("method.", "scenario.", "model.input.")
_FLAGS = ("generated", "partial", "is_natural", "has_own_code", "is_clean_pass")
_IN_WORDS = {
    "generated": "generated corruptions",
    "partial": "partial data",
    "is_natural": "natural domains",
    "has_own_code": "code of your own",
    **dict.fromkeys(("model", "model.own_checkpoint", "weights"), "other weights"),
    "method": "no figure for this method",
    "stream": "another sequence of corruptions",
}
_plain = lru_cache(4096, typed=True)(plain)


class Benchmark:
    def __init__(self, path: Path) -> None:
        self.path, self.rules = path, yaml.safe_load(path.read_bytes())

    @cached_property
    def quotes(self) -> list[Quote]:
        return read_quotes(self.path.with_suffix(".csv"))

    def chosen(self, facts: Facts, keys: Iterable[str]) -> Quote | None:
        """Return the first row whose words under these keys fit a run."""
        quotes = self.quotes
        for key in keys:
            words = [q.method if key == "method" else q.cells.get(key, "null") for q in quotes]
            fitting = {word for word in set(words) if self.holds({key: word}, facts)}
            quotes = [quote for quote, word in zip(quotes, words, strict=True) if word in fitting]
        return quotes[0] if quotes else None

    def departures(self, facts: Facts) -> dict[str, str]:
        """Return each key that has another value than is required, with that fact in words."""
        required: dict[str, Any] = {key: "null" for key in facts if key.startswith(_STRICT)}
        for rule in self.rules["requires"]:
            if self.holds(rule.get("when", {}), facts):
                required |= rule["values"]
        found = {}
        for key, wanted in required.items():
            is_free = key in self.rules["free"] or (key == "lr" and key not in facts)
            if not is_free and not _is_among(facts.get(key), wanted):
                typed = base if (base := key.replace("method.", "base.")) in facts else key
                theirs = "" if isinstance(wanted, list) else f" (published: {_plain(wanted)})"
                found[key] = _IN_WORDS.get(key, f"{typed}={facts.get(key, 'null')}{theirs}")
        return found

    def reasons(self, facts: Facts) -> list[str]:
        """Return why no row stands beside a run. Settings matter only to a row that there is."""
        keys = [key for key in self.rules["chosen_by"] if key in ("model", "scenario", "method")]
        unknown = [_IN_WORDS.get(k, f"{k}={facts[k]}") for k in keys if not self.chosen(facts, [k])]
        found = self.departures(facts)
        idle = (*_STRICT, "lr") if unknown else ()
        if reasons := [*(found[key] for key in found if not key.startswith(idle)), *unknown]:
            return list(dict.fromkeys(reasons))
        if self.chosen(facts, self.rules["chosen_by"]):
            return ["no figure for these domains alone"]
        return ["no figure for this model, scenario and severity"]

    def holds(self, conditions: Mapping[str, Any], facts: Facts) -> bool:
        for key, words in conditions.items():
            names = self.rules["names"].get(key, {})
            meanings = (m for word in _any_of(words) for m in _any_of(names.get(word, {key: word})))
            if not any(
                all(_is_among(facts.get(k), v) for k, v in each.items()) for each in meanings
            ):
                return False
        return True


@cache
def _benchmarks() -> list[Benchmark]:
    return list(map(Benchmark, sorted((Path(__file__).parent / "benchmarks").glob("*.yaml"))))


def _covering(data: str, generated: bool, class_names: object) -> Benchmark | None:
    facts = {"data": data, "generated": plain(generated), "class_names": plain(bool(class_names))}
    covering = (b for b in _benchmarks() for each in b.rules["covers"] if b.holds(each, facts))
    return next(covering, None)


def is_covered(record: Record) -> bool:
    """Return whether a user might expect published figures beside this run."""
    data, model = record.settings["data"], record.settings["model"]
    return bool(_covering(data["name"], record.generated, model.get("class_names")))


def _benchmark_of(row: Mapping[str, Any]) -> tuple[Benchmark | None, Facts]:
    """Return the benchmark that covers a row of the frame, and what it asks about that row."""
    class_names = row.get("settings.model.class_names")
    if not (benchmark := _covering(row["settings.data"], row["generated"], class_names)):
        return None, {}
    values = {key.removeprefix(SETTING): row[key] for key in row if key.startswith(SETTING)}
    values |= {key: row[key] for key in ("severity", "stream_length")}
    values |= {key: True for key in _FLAGS if row[key]}
    values["method.learner.optimizer._partial_"] = None
    values["stream"] = tuple(dict.fromkeys(values.get("stream") or ())) or None
    values |= {"core": values["base"] or values["method"], "weights": values["model.weights"][:16]}
    facts = {key: _plain(value) for key, value in values.items() if value is not None}
    of_base = {k.replace("base.", "method."): v for k, v in facts.items() if k.startswith("base.")}
    return benchmark, of_base | facts


def published(row: Mapping[str, Any]) -> tuple[str, dict[str, float]]:
    """Return the source of a row's published accuracies, and those by domain with the average."""
    benchmark, facts = _benchmark_of(row)
    if not benchmark or benchmark.departures(facts):
        return "", {}
    if not (quote := benchmark.chosen(facts, benchmark.rules["chosen_by"])):
        return "", {}
    figures = {k: quote.figure(k, ACCURACY)[0] for k in (*HEADS, AVERAGE) if k in quote.cells}
    if figures.keys() == set(TEST_CORRUPTIONS):
        figures[AVERAGE] = fmean(figures.values())
    return quote.source, figures


def row_name(row: Mapping[str, Any]) -> str | None:
    """Return the name of the published row that has a row's method and settings, on any model."""
    benchmark, facts = _benchmark_of(row)
    if not benchmark or any(map(is_of_method, benchmark.departures(facts))):
        return None
    return getattr(benchmark.chosen(facts, ["data", "method"]), "method", None)


def notes_on(data: Collection[str]) -> list[str]:
    notes = (note for each in _benchmarks() for note in each.rules.get("notes", {}).items())
    return [text for name, text in notes if name in data]


def outlook(records: Iterable[Record]) -> list[str]:
    """Say which rows will have a published one beside them, and why the others will not."""
    if (cells := cells_of(records)).empty:
        return []
    beside, without = defaultdict(list), defaultdict(list)
    for _, of_row in regrouped(cells).groupby(["protocol", "variant", "is_clean_pass"], sort=False):
        (row,), there = rows_of(of_row[:1]).values(), set(of_row["place"])
        (benchmark, facts), (source, figures) = _benchmark_of(row), published(row)
        if there & figures.keys() or (AVERAGE in figures and there >= set(TEST_CORRUPTIONS)):
            beside[source].append(row["title"])
        elif benchmark:
            for reason in benchmark.reasons(facts):
                without[reason].append(row["title"])
    with_rows = {title for titles in beside.values() for title in titles}
    everyone = with_rows.union(*without.values())
    reasons = defaultdict(list)  # those that concern the same methods share a line
    for reason, titles in without.items():
        if with_rows.intersection(titles):
            reasons[f"some runs of {_named(titles)}"].append(reason)
        else:
            reasons["the results" if everyone == set(titles) else _named(titles)].append(reason)
    return [
        *(f"Published rows from {s} will stand beside {_named(t)}." for s, t in beside.items()),
        *(f"No published row will stand beside {t}: {some_of(r, 12)}." for t, r in reasons.items()),
    ]


def _named(titles: Iterable[str]) -> str:
    return some_of(list(dict.fromkeys(titles)), 12)


def _is_among(fact: str | None, wanted: Any) -> bool:
    return (fact or "null") in map(_plain, _any_of(wanted))


def _any_of(values: Any) -> list[Any]:
    return values if isinstance(values, list) else [values]
