"""A table as a table file asks for it: rows chosen, renamed and grouped, with quoted ones."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import pandas as pd

from retta.data.domain import CLEAN
from retta.errors import InputError, require, some_of
from retta.records import Record
from retta.report.accuracy import CLEAN_AFTER, accuracy_by_domain
from retta.report.averages import metrics_table, summary_table
from retta.report.caveats import first_few, notes_on
from retta.report.layout import Row, Section, Table, mark_best
from retta.report.metric import Metric, metric_named
from retta.report.naming import ORACLE
from retta.report.paired import mark_significant, paired_table
from retta.report.places import places_of
from retta.report.quoted import QUOTED, Quote, quoted_row, read_quotes
from retta.report.rounds import rounds_table
from retta.report.selection import matching, row_named
from retta.report.sheet import ROW, sheet_of, variants_of
from retta.report.table_file import Item, TableFile


class Arranged(NamedTuple):
    table: Table
    sheet: pd.DataFrame  # its cells, under their new labels
    metric: Metric


def arranged(file: TableFile, records: Sequence[Record]) -> Arranged:
    try:
        return _arranged(file, records)
    except InputError as error:
        raise InputError(f"In {file.path}: {error}") from None


def _without_tuning(records: Sequence[Record], file: TableFile) -> Sequence[Record]:
    """Nor the candidates of a search on the clean set, which met no other domain."""
    kept = [r for r, at in zip(records, places_of(records), strict=True) if not at.is_held_out]
    variants = variants_of(kept)
    tested = {own for own, record in zip(variants, kept, strict=True) if record["domain"] != CLEAN}
    kept = [
        record for own, record in zip(variants, kept, strict=True) if own in tested or not tested
    ]
    return records if "held_out" in file.where else kept or records


def _arranged(file: TableFile, all_records: Sequence[Record]) -> Arranged:
    records = _without_tuning(matching(all_records, file.where), file)
    sheet = sheet_of(records)
    metrics = [metric_named(name, records) for name in file.metrics]
    metrics = [metric._replace(better=metric.better or file.better) for metric in metrics]
    quotes = {q.method + QUOTED: q for q in read_quotes(file.quoted)} if file.quoted else {}
    rows = _rows(file, sheet, quotes)
    shown = {row.name: row.shown or "" for row in rows}
    against = file.against and _against(file.against, shown, sheet)
    sheet = _relabelled(sheet, shown)
    table = _with_sections(_measured(file, sheet, metrics, against), file.sections)
    if quoted := [(quotes[row.name], shown[row.name]) for row in rows if row.name in quotes]:
        require(
            len(table.sections) == 1,
            "Quoted rows go with one protocol, and these runs have several: "
            f"{'; '.join(section.caption for section in table.sections)}. Choose one with `where`.",
        )
        domains = {record["domain"] for record in all_records}
        added = [quoted_row(*own, table.columns, metrics, domains) for own in quoted]
        table.sections[0].rows = [*table.sections[0].rows, *added]
        sources = "; ".join(f"{label.removesuffix(QUOTED)} from {q.source}" for q, label in quoted)
        table.notes.append(f"Quoted, not run here, and perhaps under another protocol: {sources}.")
    for section in table.sections:
        _finish(section, table, file, against if file.kind != "paired" else None, shown)
    if against and file.kind != "paired":
        table.notes += _on_tests(sheet, against)
    sections = [part for section in table.sections for part in _grouped(section, rows)]
    table = replace(table, sections=sections, caption=file.caption, label=file.label)
    return Arranged(_with_columns(table, file.columns), sheet, metrics[0])


def _rows(file: TableFile, sheet: pd.DataFrame, quotes: dict[str, Quote]) -> list[Item]:
    """By their labels. A new name keeps the mark of an oracle or a quotation."""
    labels = list(sheet.sort_values("rank", kind="stable")["label"].unique())
    rows: list[Item] = []
    for name, shown, group in file.rows or map(Item, labels):
        is_quote = name + QUOTED in quotes and name.casefold() not in map(str.casefold, labels)
        name = row_named(name + QUOTED * is_quote, sheet, list(quotes))
        require(name not in (row.name for row in rows), f"The row '{name}' is listed twice.")
        marks = (mark for mark in (ORACLE, QUOTED) if mark in name and mark not in (shown or name))
        rows.append(Item(name, (shown or name) + "".join(marks), group))
    require(any(row.name in labels for row in rows), "List at least one row that was run here.")
    is_any_listed = any(row.name in quotes for row in rows)
    return rows if is_any_listed else [*rows, *(Item(name, name) for name in quotes)]


def _against(name: str, shown: dict[str, str], sheet: pd.DataFrame) -> str:
    """By its new name or its old one."""
    if name in (shown[label] for label in sheet["label"].unique() if label in shown):
        return name
    require((label := row_named(name, sheet)) in shown, f"List '{label}' among the rows too.")
    return shown[label]


def _relabelled(sheet: pd.DataFrame, shown: dict[str, str]) -> pd.DataFrame:
    """Rows of different protocols may take one name, as a method tuned for each of them would."""
    sheet = sheet[sheet["label"].isin(shown)]
    labels = sheet["label"].map(shown)
    sharing = sheet["label"].groupby([sheet["protocol"], labels]).nunique()
    for _, label in sharing.index[sharing > 1]:
        raise InputError(f"Two rows are named '{label}'. Give each its own name.")
    ranks = labels.map(list(shown.values()).index)
    return sheet.assign(label=labels, rank=ranks).sort_values(["protocol", "rank"], kind="stable")


def _measured(
    file: TableFile, sheet: pd.DataFrame, metrics: Sequence[Metric], against: str | None
) -> Table:
    if len(metrics) > 1:
        return metrics_table(sheet, metrics)
    if file.kind == "paired":
        return paired_table(sheet, against or "", metrics[0])
    if file.kind == "summary":
        return summary_table(sheet, metrics[0], side_by_side=True)
    if file.kind == "rounds":
        table = rounds_table(sheet, metrics[0])
        require(table.sections, "This table needs runs with scenario=recurring.")
        return table
    return accuracy_by_domain(sheet, (), metrics[0])


def _finish(
    section: Section, table: Table, file: TableFile, against: str | None, shown: dict[str, str]
) -> None:
    """Best and second go by the digits that are shown."""
    for cell in section.cells:
        if file.decimals is not None:
            cell.style = f"{'+z' * cell.style.startswith('+')}.{file.decimals}f"
        cell.deviation = cell.deviation if file.deviations else None
    for end in ("", CLEAN_AFTER):
        rivals = [row for row in section.rows if row.label in (own + end for own in shown.values())]
        mark_best(rivals, table.columns)
        if base := next((row for row in rivals if row.label == f"{against}{end}"), None):
            mark_significant(rivals, base)


def _on_tests(sheet: pd.DataFrame, against: str) -> list[str]:
    seeds = sheet.groupby(ROW, sort=False)["seed"].agg(set).to_dict()
    others = [(protocol, label) for protocol, label in seeds if label != against]
    untested = [own for own in others if len(seeds[own] & seeds.get((own[0], against), set())) < 2]
    if untested == others:
        return [f"Nothing was tested against {against}, as no row shares two seeds with it."]
    return [
        f"* differs from {against} by a paired t-test over the shared seeds (two-sided, "
        "p < 0.05, not corrected for the number of tests).",
        *[f"Not tested, for lack of two such seeds: {first_few([own for _, own in untested])}."]
        * bool(untested),
    ]


def _grouped(section: Section, listed: Sequence[Item]) -> list[Section]:
    """A published row, or one of clean passes, stays with the row that it belongs to."""
    places = {item.shown: number for number, item in reversed(list(enumerate(listed)))}
    by_place = defaultdict[int, list[Row]](list)
    for row in section.rows:
        owners = (row.label, row.label.rpartition(": ")[0] or row.label)
        names = (name for own in owners for name in (own, own.removesuffix(CLEAN_AFTER)))
        by_place[next(places[name] for name in names if name in places)].append(row)
    return [
        Section(
            ": ".join(filter(None, [section.caption, group])),
            [row for place in own for row in by_place[place]],
        )
        for group, own in groupby(sorted(by_place), lambda place: listed[place].group)
    ]


def _with_sections(table: Table, listed: Sequence[Item]) -> Table:
    if not listed:
        return table
    require(len(table.sections) > 1, "This table has a single section. Leave out `sections`.")
    require(not any(item.group for item in listed), "Sections cannot be grouped. List them alone.")
    names = [(own.caption,) for own in table.sections]
    found = ((item, table.sections[_place("section", item.name, names)]) for item in listed)
    sections = [Section(item.shown or own.caption, own.rows) for item, own in found]
    outdated = notes_on(table.sections)
    notes = [note for note in table.notes if note not in outdated] + notes_on(sections)
    return replace(table, sections=sections, notes=notes)


def _with_columns(table: Table, listed: Sequence[Item]) -> Table:
    if not listed:
        return table
    names = [(own.key, own.head) for own in table.columns]
    places = [_place("column", item.name, names) for item in listed]
    hidden = [own.key for i, own in enumerate(table.columns) if own.is_averaged and i not in places]
    said = [f"The average also covers {some_of(hidden)}."] * bool(hidden)
    is_grouped = any(item.group for item in listed)
    columns = [
        replace(own, head=item.shown or own.head, family=item.group if is_grouped else own.family)
        for item, own in zip(listed, (table.columns[i] for i in places), strict=True)
    ]
    for row in (row for section in table.sections for row in section.rows):
        row.cells = [row.cells[i] for i in places]
    return replace(table, columns=columns, notes=[*table.notes, *said])


def _place(kind: str, name: str, names: Sequence[Sequence[str]]) -> int:
    """Of the one that has this name, or whose first name holds all its parts between commas."""
    found = [i for i, own in enumerate(names) if name in own]
    parts = set(name.split(", "))
    found = found or [i for i, own in enumerate(names) if parts <= set(own[0].split(", "))]
    fault = f"Several {kind}s fit" if found else f"Unknown {kind}"
    there = "; ".join(own[0] for own in names)
    require(len(found) == 1, f"{fault} '{name}'. The {kind}s are: {there}.")
    return found[0]
