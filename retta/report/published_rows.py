"""Which published figures stand beside a run, in its table and in words before it starts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Protocol

from retta.data.domain import TEST_CORRUPTIONS
from retta.errors import some_of
from retta.records import Record
from retta.report import paper, published_cifar, published_clip
from retta.report.naming import title
from retta.report.paper import AVERAGE
from retta.report.sheet import OF_ONE_CELL


class Publisher(Protocol):
    def covers(self, record: Record) -> bool:
        """Whether a user might expect its figures beside this run."""

    def departures(self, record: Record) -> list[str]:
        """Why none of its figures belongs beside this run. Empty if some do."""

    def published(self, record: Record) -> dict[str, float]:
        """Accuracy by domain, and the average. Empty if there are departures."""

    def source(self, record: Record) -> str | None: ...


_PUBLISHERS: Sequence[Publisher] = (published_clip, published_cifar, paper)


def publisher_of(record: Record) -> Publisher | None:
    return next((own for own in _PUBLISHERS if own.covers(record)), None)


def figures(record: Record, domains: Iterable[str], is_whole: bool) -> dict[str, float]:
    """For the record's row. The average needs a row that `is_whole`, with all 15 corruptions."""
    theirs = publisher.published(record) if (publisher := publisher_of(record)) else {}
    wanted = [*domains, AVERAGE] if is_whole else domains
    return {name: theirs[name] for name in wanted if name in theirs}


def outlook(records: Iterable[Record]) -> list[str]:
    """Which rows will have a published one beside them, and why the others will not."""
    rows = defaultdict(list)
    for record in records:
        settings = {key: own for key, own in record["settings"].items() if key not in OF_ONE_CELL}
        flags = record["generated"], record["partial"], record["severity"], bool(record["after"])
        rows[repr(settings), flags].append(record)
    beside, without = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for first, *others in rows.values():
        if not (publisher := publisher_of(first)):
            continue
        label = title(first["settings"]["method"])
        domains = {own["after"] or own["domain"] for own in (first, *others)}
        if figures(first, domains, domains >= set(TEST_CORRUPTIONS)):
            beside[str(publisher.source(first))].append(label)
        else:
            for reason in publisher.departures(first) or ["no figure for these domains alone"]:
                without[reason].append(label)
    return [
        *(
            f"Published rows from {key} will stand beside {_named(own)}."
            for key, own in beside.items()
        ),
        *_refusals(without, {label for own in beside.values() for label in own}),
    ]


def _refusals(labels_by_reason: dict[str, list[str]], with_rows: set[str]) -> list[str]:
    """Reasons that concern the same methods share a line."""
    everyone = with_rows.union(*labels_by_reason.values())
    reasons = defaultdict(list)
    for reason, labels in labels_by_reason.items():
        if with_rows.intersection(labels):
            reasons[f"some runs of {_named(labels)}"].append(reason)
        else:
            reasons["the results" if everyone == set(labels) else _named(labels)].append(reason)
    return [
        f"No published row will stand beside {who}: {some_of(own, 12)}."
        for who, own in reasons.items()
    ]


def _named(labels: Iterable[str]) -> str:
    return some_of(list(dict.fromkeys(labels)), 12)
