"""A whole report as one HTML file that needs nothing else."""

import base64
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from retta.report.figures import RenderedFigure
from retta.report.labels import ROW
from retta.report.layout import AVERAGE, LOWER, Section, Table, notes_on
from retta.report.measures import ACCURACY, Measure
from retta.report.naming import SETTING, columns_under, plain, rows_of
from retta.report.protocols import caption, describe
from retta.report.render import named
from retta.report.report import Shown, tables_of
from retta.report.searches import is_tuning
from retta.report.spec import TableSpec

# Hydra reads such a word as the same text without its quotes.
_NEEDLESS_QUOTES = re.compile(r"(?<=[=\[,])'(?!(?i:true|false|null|inf|nan)')([A-Za-z_/][\w./-]*)'")


def page(
    frame: pd.DataFrame,
    shown: Sequence[Shown],
    drawn: Iterable[RenderedFigure],
    warned: Iterable[str],
) -> str:
    """Return the page. It opens with any search's choices, and the ranking of its first table."""
    of_files = [each.frame for each in shown if each.spec.path]
    is_search = is_tuning(frame) & frame["is_chosen"].groupby(frame["protocol"]).transform("any")
    was_searched = frame.groupby(["protocol", "title"])["is_chosen"].transform("any")
    has_lost = was_searched & ~frame["is_chosen"]
    rows = {repr(row): row for cells in of_files or [frame] for row in provenances(cells)}
    rankings = {
        "Chosen settings": _ranking(frame[is_search & ~has_lost], ACCURACY),
        "Ranking": _ranking(of_files[0] if of_files else frame[~is_search], shown[0].measure),
    }
    options: Any = {"autoescape": True, "undefined": StrictUndefined, "trim_blocks": True}
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), **options)
    return templates.get_template("page.html").render(
        rankings={heading: table for heading, table in rankings.items() if table},
        tables=[(each.table, list(_blocks(each.table))) for each in shown],
        figures=[(each, base64.b64encode(each.files["png"]).decode()) for each in drawn],
        rows=rows.values(),
        warnings=dict.fromkeys(warned),
        named=named,
        notes_on=notes_on,
    )


def provenances(frame: pd.DataFrame) -> Iterator[tuple[str, str, list[str], dict[str, str]]]:
    """Yield how each row was run: its label, its protocol, its commands and its settings."""
    conditions, phrases = describe(frame)
    seeds: dict[tuple[int, str], dict[tuple[str, str], set[int]]] = {}
    for cell in frame[[*ROW, "seed", "words", "origin"]].drop_duplicates().itertuples():
        words = {word.partition("=")[0].lstrip("+"): word for word in cell.words}
        words.pop("seed", None)
        config_dir, sweep, has_objects = cell.origin
        folder = ["--config-dir", config_dir] if config_dir else []
        remark = "  # and objects given from Python" if has_objects else ""
        remark += f"  # a row of the sweep {sweep!r}" if sweep else ""
        command = " ".join(map(_as_typed, ["retta", *folder, *words.values()]))
        of_row = seeds.setdefault((cell.protocol, cell.label), {})
        of_row.setdefault((command, remark), set()).add(cell.seed)
    settings = rows_of(columns_under(SETTING, frame.drop_duplicates(ROW)).sort_index(axis=1))
    for ((protocol, label), commands), row in zip(seeds.items(), settings.values(), strict=True):
        lines = [f"{c} seed={plain(sorted(some))[1:-1]}{r}" for (c, r), some in commands.items()]
        values = {k: v if isinstance(v, str) else plain(v) for k, v in row.items() if v is not None}
        yield label, caption(phrases[protocol]) or conditions, lines, values


def _as_typed(word: str) -> str:
    """Return a word with the fewest quotes that a shell needs."""
    word = re.sub(r"^(domain|corruption)=\[([^,\[\]]+)\]$", r"\1=\2", word)
    word = _NEEDLESS_QUOTES.sub(r"\1", word)
    return f'"{word}"' if "'" in word and not set(word) & set('"$`\\!') else shlex.quote(word)


def _ranking(frame: pd.DataFrame, measure: Measure) -> Table | None:
    """Return the rows' averages, from the best down."""
    cells = frame[measure.of(frame).notna() & bool(measure.style)].assign(is_chosen=False)
    sign = 1 if measure.better == LOWER else -1
    for shown in tables_of(cells, TableSpec("metrics", [measure.name], measure.better)):
        for section in shown.table.sections:
            ranked = [row for row in section.rows if row.cells[0].value is not None]
            ranked.sort(key=lambda row: sign * float(row.cells[0].value or 0))
            section.rows = [*ranked, *(row for row in section.rows if row.cells[0].value is None)]
        return shown.table
    return None


def _blocks(table: Table) -> Iterator[tuple[Table, int]]:
    """Yield each section as a table of its own, with the width that it needs in characters.

    Its average stands beside the name, and its empty columns are left out.
    """
    for section in table.sections:
        places = range(len(table.columns))
        order = [i for i in places if any(row.cells[i].value != "" for row in section.rows)]
        order.sort(key=lambda i: table.columns[i].key != AVERAGE)
        columns = [table.columns[i] for i in order]
        rows = [replace(row, cells=[row.cells[i] for i in order]) for row in section.rows]
        width = min(20, max(len(row.label + row.remark) for row in rows)) + 2
        for column, *cells in zip(columns, *(row.cells for row in rows), strict=True):
            texts = [text for c in cells for text in (c.text() + c.marks, c.deviation_text("±"))]
            width += 1 + max(map(len, [*named(column.head, column).split(), *texts]))
        part = Section(section.caption, rows, list(dict.fromkeys(section.assumptions)))
        yield replace(table, columns=columns, sections=[part]), width
