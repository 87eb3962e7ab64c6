"""A whole report as one HTML file that needs nothing else."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from retta.report.commands import provenances
from retta.report.figures import RenderedFigure
from retta.report.layout import AVERAGE, LOWER, Row, Section, Table, notes_on
from retta.report.protocols import caption, describe
from retta.report.render import named
from retta.report.report import Report, Shown, ranking

_WIDTH_STEP = 8  # characters


class Block(NamedTuple):
    """One section as a table of its own, so that its heads and its warnings stand by it."""

    table: Table
    serious: list[str]
    minor: list[str]
    width: int  # in characters; on a narrower screen its rows fold


def page(
    report: Report, shown: Sequence[Shown], drawn: Iterable[RenderedFigure], warned: Iterable[str]
) -> str:
    of_files = [each for each in shown if each.spec.path]
    frames = [each.frame for each in of_files] or [report.frame]
    ranked = of_files[0] if of_files else shown[0]._replace(frame=report.frame)
    tables = [(each.table, list(_blocks(each.table))) for each in shown]
    rows = {repr(row): row for frame in frames for row in provenances(frame)}
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(
        searches=list(_searches(report.winners)),
        rankings=[block for table in ranking(ranked) for block in _ranked(table)],
        measure=ranked.measure,
        tables=tables,
        widths=sorted({block.width for _, blocks in tables for block in blocks}),
        figures=[(each, base64.b64encode(each.files["png"]).decode()) for each in drawn],
        rows=rows.values(),
        warnings=list(dict.fromkeys(warned)),
        named=named,
    )


def _searches(winners: pd.DataFrame) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    if len(winners):
        shared, phrases = describe(winners)
        for protocol, rows in winners.groupby("protocol"):
            yield caption([shared, *phrases[protocol]]), rows.to_dict("records")


def _ranked(table: Table) -> Iterator[tuple[str, list[tuple[Row, float]], list[str]]]:
    """Yield each section's caption, its rows from the best down with their bars, and warnings."""
    for section in table.sections:
        values = [(row, v) for row in section.rows if isinstance(v := row.cells[0].value, float)]
        values.sort(key=lambda pair: pair[1], reverse=table.columns[0].better != LOWER)
        longest = max((abs(value) for _, value in values), default=0) or 1
        bars = [(row, 100 * abs(value) / longest) for row, value in values]
        notes = notes_on([section], serious=True)
        if unranked := [row.label for row in section.rows if row.cells[0].value is None]:
            notes.append(f"Not ranked, for lack of some domain: {', '.join(unranked)}.")
        if bars:
            yield caption([table.conditions, section.caption]), bars, notes


def _blocks(table: Table) -> Iterator[Block]:
    """Yield the sections, each with its average beside the name and without its empty columns."""
    for section in table.sections:
        places = range(len(table.columns))
        order = [i for i in places if any(row.cells[i].value != "" for row in section.rows)]
        order.sort(key=lambda i: table.columns[i].key != AVERAGE)
        columns = [table.columns[i] for i in order]
        rows = [replace(row, cells=[row.cells[i] for i in order]) for row in section.rows]
        width = min(24, max(len(named(row.label, row) + row.remark) for row in rows)) + 2
        for column, *cells in zip(columns, *(row.cells for row in rows), strict=True):
            words = named(column.head, column).split()
            texts = (
                max(cell.text() + cell.marks, cell.deviation_text("±"), key=len) for cell in cells
            )
            width += 1 + max(map(len, [*words, *texts]))
        assumed = [f"Assumed: {line}" for line in section.assumptions]
        yield Block(
            replace(table, columns=columns, sections=[Section(section.caption, rows)]),
            notes_on([section], serious=True),
            [*notes_on([section], serious=False), *assumed],
            -(-width // _WIDTH_STEP) * _WIDTH_STEP,
        )
