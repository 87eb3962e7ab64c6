"""From records to the tables that a run or `retta report` shows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from retta.data.domain import Domain
from retta.errors import InputError, require
from retta.records.record import Record
from retta.report import searches, tables
from retta.report.frame import cells_of
from retta.report.inputs import NO_ANSWERS, with_summaries
from retta.report.labels import ROW, identified
from retta.report.layout import Column, Table, first_few
from retta.report.measures import ACCURACY, OF_ANSWERS, WORST_GROUP, Measure, measure_named
from retta.report.naming import plain
from retta.report.pivot import QUOTED_ROW, Layout, joined, pivot, reference_entries
from retta.report.places import Place
from retta.report.protocols import caption
from retta.report.quoted import Quote, by_method, quoted_figures, read_quotes
from retta.report.selection import QUOTED, matching, values_of, with_rows, without_tuning
from retta.report.spec import Item, TableSpec, Where
from retta.report.tables import KINDS

_UNUSUAL = ("rounds", "variants", "signs", "open_set", "probe")


class Shown(NamedTuple):
    table: Table
    spec: TableSpec
    frame: pd.DataFrame  # its cells, under their labels there
    measure: Measure  # the first, if it has several


def results(records: Iterable[Record], asked: Iterable[Domain] = ()) -> list[Table]:
    """Return what a run prints. Each of `asked` gets a column, even if no run of it finished."""
    places = [Place(domain.name, domain.is_natural) for domain in set(asked)]
    return [shown.table for shown in usual(identified(cells_of(records)), TableSpec(asked=places))]


def usual(frame: pd.DataFrame, spec: TableSpec, more: Sequence[str] = ()) -> list[Shown]:
    """Return the accuracy table, and whichever others the cells call for."""
    apart = pd.concat(
        [tables.recurring(frame), tables.on_variants(frame), tables.unlabelled(frame)]
    )
    spec = replace(spec, asked=[p for p in spec.asked if not (apart["place"] == p.place).any()])
    found = _tables(frame[~frame.index.isin(apart.index)], spec)
    for kind in (*_UNUSUAL, *more):
        found += _tables(frame, replace(spec, table=kind))
    return found


def ranking(shown: Shown) -> list[Table]:
    """Return the averages of a table's rows. Of a search's candidates, only the chosen ones."""
    frame = shown.frame[shown.measure.of(shown.frame).notna()]
    was_searched = frame.groupby(["protocol", "title"])["is_chosen"].transform("any")
    spec = TableSpec("metrics", [shown.measure.name], shown.measure.better)
    spec = replace(spec, decimals=shown.spec.decimals)
    return [each.table for each in _tables(frame[frame["is_chosen"] | ~was_searched], spec)]


class Report:
    """The cells that one command reports on."""

    def __init__(self, records: Iterable[Record], where: Where) -> None:
        self._cells = matching(cells_of(records), where)

    @cached_property
    def _identified(self) -> pd.DataFrame:
        return identified(self._cells)

    @cached_property
    def winners(self) -> pd.DataFrame:
        return searches.winners_of(self._identified)

    @cached_property
    def frame(self) -> pd.DataFrame:
        return searches.with_choices(self._identified, self.winners)

    def usual(self) -> list[Shown]:
        return usual(self.frame, TableSpec(), ["mce", "cost"])

    def tables(self, spec: TableSpec) -> list[Shown]:
        """Return one table, or one for each data set if they share no columns."""
        try:
            spec = _settled(spec)
            if spec.path:
                cells = matching(self._cells, spec.where)
                frame = identified(cells if "held_out" in spec.where else without_tuning(cells))
            else:
                frame = self.frame
            is_plain = spec.table == "accuracy" and list(spec.metric) == [ACCURACY.name]
            if is_plain and len(tables.unlabelled(frame)) == len(frame):
                spec = replace(spec, table="signs")
            found = _tables(frame, spec, set(self._cells["domain"]))
            require(found, KINDS[spec.table].needs)
        except InputError as error:
            if spec.path:
                raise InputError(f"In {spec.path}: {error}") from None
            raise
        return found


def _settled(spec: TableSpec) -> TableSpec:
    """Return the spec with the kind of table that its other fields imply, if they agree."""
    if len(spec.metric) > 1:
        require(
            spec.table in ("accuracy", "metrics"),
            "Several metrics make a table of their own. Give one, or name no other table.",
        )
        spec = replace(spec, table="metrics")
    elif spec.by and spec.table == "accuracy" and WORST_GROUP not in spec.metric:
        spec = replace(spec, table="classes")
    takers = ", ".join(name for name, kind in KINDS.items() if kind.takes_metric)
    require(
        KINDS[spec.table].takes_metric or list(spec.metric) == [ACCURACY.name],
        f"A metric goes with the tables {takers}.",
    )
    require(spec.by or WORST_GROUP not in spec.metric, f"{WORST_GROUP} needs a column, as `by`.")
    is_paired = spec.table == "paired"
    require(spec.against or not is_paired, "A paired table needs `against: ROW`.")
    require(not (spec.quoted and is_paired), "Quoted rows cannot be paired. Drop them.")
    require(is_paired or not spec.over, "`over` chooses the interval of a paired table.")
    return spec


def _tables(frame: pd.DataFrame, spec: TableSpec, domains: Iterable[str] = ()) -> list[Shown]:
    kind = KINDS[spec.table]
    frame = kind.cells(frame) if len(frame) else frame
    if frame.empty:
        return []
    of_answers = [name for name in spec.metric if name in (*OF_ANSWERS, WORST_GROUP)]
    if of_answers or spec.table == "signs":
        frame = with_summaries(frame, spec.by if WORST_GROUP in spec.metric else None)
    measures = [measure_named(name, frame) for name in dict.fromkeys(spec.metric)]
    measures = [measure._replace(better=measure.better or spec.better) for measure in measures]
    quotes = by_method(read_quotes(spec.quoted)) if spec.quoted else {}
    frame, items = with_rows(frame, spec.rows, spec.against, quotes)
    is_split = kind.apart and spec.is_for_reading and not spec.path
    found = []
    for part in [part for _, part in frame.groupby(kind.apart)] if is_split else [frame]:
        layout = kind.layout(part, spec, measures)
        if layout.entries.empty:
            continue
        lacking = list(part.loc[~part["has_answers"], "label"].unique())
        if lacking and (of_answers or spec.table == "signs"):
            what = ", ".join(of_answers) or "these signs"
            layout.notes.append(f"Cells of {first_few(lacking)} lack {what}, as they {NO_ANSWERS}")
        _add_components(layout, part, spec.components)
        if quotes:
            _add_quotes(layout, spec, quotes, items, measures, list(domains))
        found.append(Shown(pivot(layout, part, spec, items), spec, part, measures[0]))
    return found


def _add_components(layout: Layout, frame: pd.DataFrame, components: Mapping[str, str]) -> None:
    """Add a column for each, with a tick where its setting is on, or has the value after `=`."""
    rows = layout.entries.drop_duplicates(["section", "label", "is_clean_pass"])
    firsts = frame.drop_duplicates(ROW)
    for place, (head, word) in enumerate(components.items()):
        require(head not in (each.key for each in layout.columns), f"Two columns are named {head}.")
        key, sign, value = word.partition("=")
        values = values_of(firsts, key)
        is_on = (
            values == plain(value) if sign else ~values.isin(["null", "false", "0", "[]", "none"])
        )
        ticks = firsts[ROW].assign(text=is_on.map({True: "✓", False: ""}))
        entries = rows.drop(columns="text", errors="ignore").merge(ticks).assign(column=head)
        layout.entries = pd.concat([layout.entries, entries], ignore_index=True)
        layout.columns.insert(place, Column(head, head))


def _add_quotes(
    layout: Layout,
    spec: TableSpec,
    quotes: Mapping[str, Quote],
    items: Mapping[str, Item],
    measures: Sequence[Measure],
    domains: Sequence[str],
) -> None:
    sections = layout.entries["section"].unique()
    captions = "; ".join(caption(layout.sections[section]) for section in sections)
    require(
        len(sections) == 1,
        f"Quoted rows go with one protocol, and these runs have several: {captions}. "
        "Choose one with `where`.",
    )
    columns = [column for column in layout.columns if column.key not in spec.components]
    first_rank = 0 if spec.rows else layout.entries["rank"].max() + 1
    entries = []
    for rank, (label, item) in enumerate(items.items(), first_rank):
        if label.endswith(QUOTED):
            quote = quotes[item.name]
            row = {"protocol": sections[0], "label": label, "rank": rank}
            row |= {"is_clean_pass": False, "is_base": False}
            figures = quoted_figures(quote, columns, measures, domains)
            entries += reference_entries(row, figures, kind=QUOTED_ROW, source=quote.source)
    layout.entries = joined(layout.entries, entries)
