"""Which published figures stand beside a run: in its table, and in words before it starts.

Each benchmark is two files in `benchmarks/`. The CSV file has the figures, and the YAML file says
which runs they may stand beside, in conditions on the keys of the command line:

    covers      conditions, any of which makes a user expect these figures
    chosen_by   the columns of the CSV file that a run must fit
    names       for a word in such a column, the conditions that it stands for, if any
    requires    values that a run must have, each set `when` some conditions hold; the last wins
    free        keys of the method, the scenario or the model's input that may have any value;
                all others that `requires` leaves out must be unset
    notes       texts for the foot of a table, each `when` some conditions hold

A list means any of its values. `core` is a method's base, or else the method, and the base's
settings count as the method's.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, cached_property, lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd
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
Conditions = Mapping[str, Any]

_STRICT = ("method.", "scenario.", "model.input.")
_IN_WORDS = {
    "generated": "generated corruptions",
    "partial": "partial data",
    "is_natural": "natural domains",
    "has_own_code": "code of your own",
    "model": "other weights",
    "model.own_checkpoint": "other weights",
    "weights": "other weights",
    "method": "no figure for this method",
    "stream": "another sequence of corruptions",
}
_FLAGS = ("generated", "partial", "is_natural", "has_own_code", "is_clean_pass")
_plain = lru_cache(typed=True, maxsize=None)(plain)


class Benchmark:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._rules = yaml.safe_load(path.read_bytes())

    @cached_property
    def quotes(self) -> list[Quote]:
        return read_quotes(self._path.with_suffix(".csv"))

    def covers(self, facts: Facts) -> bool:
        return any(self._holds(conditions, facts) for conditions in self._rules["covers"])

    def notes(self, facts: Facts) -> list[str]:
        notes = self._rules.get("notes", ())
        return [note["text"] for note in notes if self._holds(note["when"], facts)]

    def quote(self, facts: Facts) -> Quote | None:
        """Return the row that may stand beside a run."""
        return None if self._departures(facts) else self._chosen(facts, self._rules["chosen_by"])

    def row_name(self, facts: Facts) -> str | None:
        """Return the name of the row that has a run's method and settings, whatever its model."""
        quote = self._chosen(facts, ["data", "method"])
        return (
            quote.method if quote and not any(map(is_of_method, self._departures(facts))) else None
        )

    def reasons(self, facts: Facts) -> list[str]:
        """Return why no row may stand beside a run."""
        keys = [key for key in self._rules["chosen_by"] if key in ("model", "scenario", "method")]
        unknown = [key for key in keys if not self._chosen(facts, [key])]
        reasons = [
            reason
            for key, reason in self._departures(facts).items()
            if not (unknown and (is_of_method(key) or key.startswith(_STRICT)))
        ]
        reasons += [_IN_WORDS.get(key, f"{key}={facts.get(key)}") for key in unknown]
        if not reasons and not self.quote(facts):
            return ["no figure for this model, scenario and severity"]
        return list(dict.fromkeys(reasons))

    def _departures(self, facts: Facts) -> dict[str, str]:
        """Return each key that has another value than is required, with that fact in words."""
        required: dict[str, Any] = {key: "null" for key in facts if key.startswith(_STRICT)}
        for rule in self._rules["requires"]:
            if self._holds(rule.get("when", {}), facts):
                required |= rule["values"]
        found = {}
        for key, wanted in required.items():
            value = facts.get(key, "null")
            is_free = key in self._rules["free"] or (key == "lr" and key not in facts)
            if not is_free and value not in map(_plain, _any_of(wanted)):
                of_base = key.replace("method.", "base.")
                theirs = "" if isinstance(wanted, list) else f" (published: {_plain(wanted)})"
                word = f"{of_base if of_base in facts else key}={value}{theirs}"
                found[key] = _IN_WORDS.get(key, word)
        return found

    def _chosen(self, facts: Facts, keys: Iterable[str]) -> Quote | None:
        quotes = self.quotes
        for key in keys:
            words = [
                each.method if key == "method" else each.cells.get(key, "null") for each in quotes
            ]
            fitting = {word for word in set(words) if self._fits(key, word, facts)}
            quotes = [quote for quote, word in zip(quotes, words, strict=True) if word in fitting]
        return quotes[0] if quotes else None

    def _holds(self, conditions: Conditions, facts: Facts) -> bool:
        return all(
            any(self._fits(key, word, facts) for word in _any_of(words))
            for key, words in conditions.items()
        )

    def _fits(self, key: str, word: Any, facts: Facts) -> bool:
        if (meanings := self._rules["names"].get(key, {}).get(word)) is None:
            return facts.get(key, "null") == _plain(word)
        return any(
            all(facts.get(k, "null") in map(_plain, _any_of(v)) for k, v in meaning.items())
            for meaning in _any_of(meanings)
        )


@cache
def benchmarks() -> list[Benchmark]:
    return list(map(Benchmark, sorted((Path(__file__).parent / "benchmarks").glob("*.yaml"))))


def facts_of(row: Mapping[str, Any]) -> Facts:
    """Return what the benchmarks ask about a row of the frame."""
    values = {key.removeprefix(SETTING): row[key] for key in row if key.startswith(SETTING)}
    values |= {key: row[key] for key in ("severity", "stream_length")}
    values |= {key: True for key in _FLAGS if row[key]}
    values.pop("method.learner.optimizer._partial_", None)
    values["stream"] = tuple(dict.fromkeys(values.get("stream") or ())) or None
    values["core"] = values["base"] or values["method"]
    values["weights"] = values["model.weights"][:16]
    values["has_class_names"] = bool(values.get("model.class_names"))
    facts = {key: plain(value) for key, value in values.items() if value is not None}
    of_base = {k.replace("base.", "method."): v for k, v in facts.items() if k.startswith("base.")}
    return of_base | facts


def is_covered(record: Record) -> bool:
    """Return whether a user might expect published figures beside this run."""
    facts = {
        "data": record.settings["data"]["name"],
        "generated": plain(record.generated),
        "has_class_names": plain("class_names" in record.settings["model"]),
    }
    return any(benchmark.covers(facts) for benchmark in benchmarks())


def benchmark_of(row: Mapping[str, Any]) -> tuple[Benchmark | None, Facts]:
    facts = facts_of(row)
    return next((each for each in benchmarks() if each.covers(facts)), None), facts


def published(row: Mapping[str, Any]) -> tuple[str, dict[str, float]]:
    """Return the source of a row's published accuracies, and those by domain with the average."""
    benchmark, facts = benchmark_of(row)
    if not benchmark or not (quote := benchmark.quote(facts)):
        return "", {}
    figures = {k: quote.figure(k, ACCURACY)[0] for k in (*HEADS, AVERAGE) if k in quote.cells}
    if figures.keys() == set(TEST_CORRUPTIONS):
        figures[AVERAGE] = fmean(figures.values())
    return quote.source, figures


def notes_on_data(frame: pd.DataFrame) -> list[str]:
    rows = map(facts_of, rows_of(frame.drop_duplicates("protocol.data")).values())
    return [note for facts in rows for each in benchmarks() for note in each.notes(facts)]


def outlook(records: Iterable[Record]) -> list[str]:
    """Say which rows will have a published one beside them, and why the others will not."""
    cells = cells_of(records)
    if cells.empty:
        return []
    keys = ["protocol", "variant", "is_clean_pass"]
    cells = regrouped(cells)
    domains = cells.groupby(keys)["place"].unique()
    beside, without = defaultdict(list), defaultdict(list)
    for row in rows_of(cells.drop_duplicates(keys)).values():
        benchmark, facts = benchmark_of(row)
        if benchmark is None:
            continue
        source, figures = published(row)
        there = set(domains[tuple(row[key] for key in keys)])
        if there & figures.keys() or (AVERAGE in figures and there >= set(TEST_CORRUPTIONS)):
            beside[source].append(row["title"])
            continue
        for reason in benchmark.reasons(facts) or ["no figure for these domains alone"]:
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


def _any_of(values: Any) -> list[Any]:
    return values if isinstance(values, list) else [values]
