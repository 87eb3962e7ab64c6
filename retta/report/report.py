"""From records to the tables that a run or `retta report` shows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from retta.data.domain import Domain
from retta.errors import InputError, require, require_choice
from retta.records.record import Record
from retta.report.frame import cells_of
from retta.report.inputs import NO_ANSWERS
from retta.report.labels import identified
from retta.report.layout import Caveat, Column, Table, first_few
from retta.report.measures import ACCURACY, MEASURES, OF_ANSWERS, Measure, measure_named
from retta.report.naming import plain
from retta.report.pivot import QUOTED, Layout, one_each, pivot
from retta.report.places import Place
from retta.report.protocols import caption, describe
from retta.report.quoted import Quote, quoted_figures, quotes_by_method
from retta.report.searches import with_choices
from retta.report.selection import QUOTATION, matching, values_of, with_rows, without_tuning
from retta.report.spec import Item, TableSpec, Where
from retta.report.tables import KINDS, on_variants, recurring, unlabelled

_OFF = ["null", "false", "0", "[]", "none"]  # the values of a component that get no tick


class Shown(NamedTuple):
    table: Table
    spec: TableSpec
    frame: pd.DataFrame  # its cells, under their labels there
    measure: Measure  # for its figures and its ranking


def results(records: Iterable[Record], asked: Iterable[Domain] = ()) -> list[Table]:
    """Return what a run prints. Each of `asked` gets a column, even if no run of it finished."""
    places = [Place(domain.name, domain.is_natural) for domain in set(asked)]
    return [shown.table for shown in usual(identified(cells_of(records)), places)]


def usual(
    frame: pd.DataFrame, asked: Sequence[Place] = (), more: Sequence[str] = ()
) -> list[Shown]:
    """Return the accuracy table, and whichever others the cells call for."""
    apart = [cell for cells in (recurring, on_variants, unlabelled) for cell in cells(frame).index]
    asked = [place for place in asked if place.place not in set(frame["place"][apart])]
    found = tables_of(frame.drop(apart), TableSpec(asked=asked))
    for kind in ("rounds", "variants", "signs", "open_set", "probe", *more):
        found += tables_of(frame, TableSpec(kind))
    return found


class Report:
    """The cells that one command reports on."""

    def __init__(self, records: Iterable[Record], where: Where) -> None:
        self._cells = matching(cells_of(records), where)

    @cached_property
    def frame(self) -> pd.DataFrame:
        return with_choices(identified(self._cells))

    def usual(self) -> list[Shown]:
        return usual(self.frame, more=["mce", "cost"])

    def tables(self, spec: TableSpec) -> list[Shown]:
        """Return one table, or one for each data set if they share no columns."""
        try:
            if spec.path:
                cells = matching(self._cells, spec.where)
                frame = identified(cells if "held_out" in spec.where else without_tuning(cells))
            else:
                frame = self.frame
            spec = _settled(spec, has_labels=len(unlabelled(frame)) < len(frame))
            found = tables_of(frame, spec, set(self._cells["domain"]))
            require(found, f"The table {spec.table} needs {KINDS[spec.table].needs}.")
        except InputError as error:
            raise InputError(f"In {spec.path}: {error}" if spec.path else str(error)) from None
        return found


def _settled(spec: TableSpec, has_labels: bool) -> TableSpec:
    """Return the spec with the kind of table that its other fields imply, if they agree."""
    require_choice("table", kind := spec.table, KINDS)
    has_metric = list(spec.metric) != [ACCURACY.name]
    if len(spec.metric) > 1:
        require(kind in ("accuracy", "metrics"), "Several metrics make a table of their own.")
        kind = "metrics"
    elif kind == "accuracy" and spec.by:
        kind = "classes"
    elif kind == "accuracy" and not (has_labels or has_metric):
        kind = "signs"
    require(not (has_metric and KINDS[kind].metrics), f"The table {kind} takes no metric.")
    require(kind == "classes" or not spec.by, "`by` makes a table of its own. Name no other.")
    require(kind != "paired" or spec.against, "A paired table needs `against: ROW`.")
    require(kind != "paired" or not spec.quoted, "Quoted rows cannot be paired. Drop them.")
    require(kind == "paired" or not spec.over, "`over` chooses the interval of a paired table.")
    return replace(spec, table=kind)


def tables_of(frame: pd.DataFrame, spec: TableSpec, domains: Collection[str] = ()) -> list[Shown]:
    """Return the tables of a settled spec. Quotations may have columns for other `domains`."""
    kind, notes = KINDS[spec.table], []
    if frame.empty or (frame := kind.cells(frame)).empty:
        return []
    names = list(dict.fromkeys(kind.metrics or spec.metric))
    of_answers = ", ".join(name for name in names if name in OF_ANSWERS)
    if of_answers and (rows := list(frame["label"][~frame["has_answers"]].unique())):
        notes.append(f"Cells of {first_few(rows)} lack {of_answers}, as they {NO_ANSWERS}")
    if any(name.startswith("peak_") for name in names) and frame["peak_gib"].isna().any():
        notes.append("Peak memory is left out where it may be that of other work in the process.")
    if {"seconds", "per_second"} & set(names):
        notes.append(_on_hardware(frame))
    measures = [MEASURES[name] if kind.metrics else measure_named(name, frame) for name in names]
    measures = [measure._replace(better=measure.better or spec.better) for measure in measures]
    quotes = quotes_by_method(spec.quoted) if spec.quoted else {}
    frame, items = with_rows(frame, spec.rows, spec.against, quotes)
    base = next(iter(frame["label"][frame["is_base"]]), "")
    subject = kind.subject.format(measure=measures[0].title, base=base, by=spec.by or "class")
    main = ACCURACY if kind.metrics else measures[0]
    is_split = kind.apart and spec.is_for_reading and not spec.path
    found = []
    for part in [part for _, part in frame.groupby(kind.apart)] if is_split else [frame]:
        layout = kind.layout(part, spec, measures)
        layout.notes += filter(None, [kind.note, *notes])
        if quotes:
            _add_quotes(layout, part, quotes, items, measures, domains)
        _add_components(layout, part, spec.components)
        if len(layout.entries):
            found.append(Shown(pivot(subject, layout, part, spec, items), spec, part, main))
    return found


def _on_hardware(frame: pd.DataFrame) -> str:
    rows = frame.groupby("hardware")["label"].unique()
    if len(rows) == 1:
        return f"Timed on {rows.index[0]}."
    ran = (f"{name} ran {first_few(list(labels))}." for name, labels in rows.items())
    return f"The times do not compare, since the hardware differs. {' '.join(ran)}"


def _add_components(layout: Layout, frame: pd.DataFrame, components: Mapping[str, str]) -> None:
    """Add a column for each, with a tick where its setting is on, or has the value after `=`."""
    for place, (head, word) in enumerate(components.items()):
        require(head not in (each.key for each in layout.columns), f"Two columns are named {head}.")
        key, sign, value = word.partition("=")
        values = values_of(frame, key)
        is_on = values == plain(value) if sign else ~values.isin(_OFF)
        layout.entries = pd.concat([layout.entries, one_each(layout.entries, head, is_on)])
        layout.columns.insert(place, Column(head, head, in_words=lambda on, _: "✓" if on else ""))


def _add_quotes(
    layout: Layout,
    frame: pd.DataFrame,
    quotes: Mapping[str, Quote],
    items: Mapping[str, Item],
    measures: Sequence[Measure],
    domains: Collection[str],
) -> None:
    section, *others = layout.entries["section"].unique()
    captions = "; ".join(map(caption, describe(frame)[1].values()))
    require(not others, f"Quoted rows need one protocol. Choose with `where` among: {captions}.")
    ranks = frame.groupby("label")["rank"].first().to_dict()
    rank = -1 if items.keys() & ranks else max(ranks.values())
    for label, item in items.items():
        rank += 1
        if label.endswith(QUOTATION) and (quote := quotes.get(item.name)):
            doubt = "Quoted, not run here, and perhaps under another protocol"
            row = {"protocol": section, "label": label, "rank": rank, "is_base": False}
            row |= {"is_clean_pass": False, "doubts": [Caveat(doubt, f" from {quote.source}")]}
            layout.add(row, quoted_figures(quote, layout.columns, measures, domains), QUOTED)
