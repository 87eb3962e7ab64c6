"""A table as terminal text, Markdown, CSV or LaTeX. Users' words stay text in each."""

import csv as csv_format
import io
import re
import textwrap
from collections.abc import Callable, Sequence

from rich.cells import cell_len
from tabulate import tabulate

from retta.report import tex
from retta.report.layout import Cell, Column, Row, Table, in_words
from retta.system.files import spreadsheet_text

_BOLD, _UNDERLINED, _PLAIN = "\x1b[1m", "\x1b[4m", "\x1b[0m"


def document(tables: Sequence[Table], form: str, bold: bool = False) -> str:
    others = {"markdown": markdown, "csv": csv, "latex": latex}
    return "\n".join(others[form](t) if form in others else terminal(t, bold) for t in tables)


def named(name: str, part: Row | Column) -> str:
    """Return a row's label or a column's head with its mathematics, as one line of plain text."""
    return _one_line(f"{name} {tex.as_text(part.math)}" if part.math else name)


def terminal(table: Table, bold: bool = False) -> str:
    """Return aligned text, which no terminal's width cuts. Deviations get a line of their own."""
    heads = ["", *(named(column.head, column) for column in table.columns)]
    bodies = [[line for row in section.rows for line in _lines(row)] for section in table.sections]
    texts = [heads, *([text for text, _ in line] for body in bodies for line in body)]
    margin, *widths = (max(map(cell_len, set(column))) for column in zip(*texts, strict=True))
    widths = [1 + max(6, width) for width in widths]

    def aligned(line: Sequence[tuple[str, str]]) -> str:
        (label, _), *cells = line
        parts = [label, " " * (margin - cell_len(label))]
        for (text, style), width in zip(cells, widths, strict=True):
            styled = style + text + _PLAIN if style and bold else text
            parts += [" " * (width - cell_len(text)), styled]
        return "".join(parts).rstrip()

    rule, families = "─" * (margin + sum(widths)), " " * margin
    for family, start, count in table.families():
        span = sum(widths[start : start + count]) - 1
        fits = 0 < len(family) <= span
        families += " " + (_one_line(family).center(span, "─") if fits else " " * span)
    lines = [_one_line(table.heading), families.rstrip(), aligned([(head, "") for head in heads])]
    for section, body in zip(table.sections, bodies, strict=True):
        lines += [rule, _one_line(section.caption), *map(aligned, body)]
    fill = textwrap.TextWrapper(max(len(rule), 100), subsequent_indent="  ").fill
    lines += [rule, *(fill(_one_line(note)) for note in table.footnotes)]
    return "".join(f"{line}\n" for line in lines if line)


def markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*|<>\[\]$&~]|(?<!\w)_|_(?!\w))", r"\\\1", _one_line(text))

    def name(text: str, part: Row | Column) -> str:
        math = part.math.replace(r"\|", r"\Vert ").replace("|", r"\vert ")
        math = math.replace("<", r"\lt ").replace(">", r"\gt ")
        return f"{escaped(text)} ${math}$" if math else escaped(text)

    heads = [name(column.head, column) for column in table.columns]
    for family, start, _ in table.families():
        if family:
            heads[start] = f"{escaped(family)}:<br>{heads[start]}"
    lines = []
    for section in table.sections:
        if section.caption:
            lines.append([f"*{escaped(section.caption)}*", *[""] * len(heads)])
        for row in section.rows:
            cells = _styled(row, escaped, ("**{}**", "<ins>{}</ins>"), " ± ")
            lines.append([name(row.label, row) + escaped(row.remark), *cells])
    sides = ["left", *["right"] * len(heads)]
    body = tabulate(lines, ["Method", *heads], "pipe", disable_numparse=True, colalign=sides)
    notes = table.footnotes if table.shows_notes else []
    return "\n\n".join([f"**{escaped(table.heading)}**", body, *map(escaped, notes)]) + "\n"


def csv(table: Table) -> str:
    """Return unrounded numbers, with deviations in `_sd` columns and marks in `flags`."""
    keys = [spreadsheet_text(column.key) for column in table.columns]
    rows = [row for section in table.sections for row in section.rows]
    captions = [section.caption for section in table.sections for _ in section.rows]
    protocols = [", ".join(filter(None, [table.conditions, caption])) for caption in captions]
    columns: list[list[object]] = [
        ["protocol", *map(spreadsheet_text, protocols)],
        ["method", *(spreadsheet_text(row.label) for row in rows)],
    ]
    for key, *cells in zip(keys, *(row.cells for row in rows), strict=True):
        columns.append([key, *(cell.value for cell in cells)])
        if any(cell.deviation is not None for cell in cells):
            columns.append([f"{key}_sd", *(cell.deviation for cell in cells)])
    marks = ([k + c.marks for k, c in zip(keys, row.cells, strict=True) if c.marks] for row in rows)
    columns.append(["flags", *map(" ".join, marks)])
    if any(row.caveats or row.remark for row in rows):
        notes = (f"{row.remark} {in_words(row.caveats)}".strip() for row in rows)
        columns.append(["notes", *map(spreadsheet_text, notes)])
    text = io.StringIO()
    csv_format.writer(text, lineterminator="\n").writerows(zip(*columns, strict=True))
    return text.getvalue()


def latex(table: Table) -> str:
    """Return a table that needs the packages booktabs and graphicx."""

    def escaped(text: str) -> str:
        return tex.escaped(_one_line(text))

    def name(text: str, part: Row | Column) -> str:
        return f"{escaped(text)} ${part.math}$" if part.math else escaped(text)

    def line(*cells: str) -> str:
        return " & ".join(cells) + r" \\"

    def spanning(count: int, side: str, text: str) -> str:
        return rf"\multicolumn{{{count}}}{{{side}}}{{{text}}}"

    count, families = len(table.columns), table.families()
    lines = [rf"\begin{{tabular}}{{l{'r' * count}}}", r"\toprule"]
    if any(family for family, _, _ in families):
        lines.append(line("", *(spanning(n, "c", escaped(family)) for family, _, n in families)))
        lines += [rf"\cmidrule(lr){{{i + 2}-{i + n + 1}}}" for family, i, n in families if family]
    lines.append(line("Method", *(name(column.head, column) for column in table.columns)))
    for section in table.sections:
        lines.append(r"\midrule")
        if section.caption:
            lines.append(line(spanning(count + 1, "l", rf"\emph{{{escaped(section.caption)}}}")))
        for row in section.rows:
            cite = rf"~\cite{{{row.cite}}}" if row.cite else ""
            cells = _styled(row, escaped, (r"\textbf{{{}}}", r"\underline{{{}}}"), r"$\pm$")
            lines.append(line(name(row.label, row) + cite + escaped(row.remark), *cells))
    notes = " ".join(table.footnotes) if table.shows_notes else ""
    caption = table.caption or f"{table.title}. {notes}".rstrip()
    head = [r"\begin{table}", r"\centering", rf"\caption{{{escaped(caption)}}}"]
    if table.label:
        head.append(rf"\label{{{table.label}}}")
    head.append(r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%")
    lines += [r"\bottomrule", r"\end{tabular}}"]
    if table.caption and notes:
        lines.append(rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {escaped(notes)}}}")
    return "\n".join([*head, *lines, r"\end{table}", ""])


def standalone(tables: Sequence[Table]) -> str:
    """Return a whole LaTeX document. Each table gets a page, as LaTeX holds back only so many."""
    preamble = r"\documentclass{article}", r"\usepackage{booktabs,graphicx}", r"\begin{document}"
    pages = (latex(table) + r"\clearpage" for table in tables)
    return "\n".join([*preamble, *pages, r"\end{document}", ""])


def _lines(row: Row) -> list[list[tuple[str, str]]]:
    """Return a row's one or two lines, as texts with their styles."""
    means = [
        (cell.marks + cell.text(), _BOLD if cell.best else _UNDERLINED if cell.second else "")
        for cell in row.cells
    ]
    lines = [[(named(row.label, row) + row.remark, ""), *means]]
    if any(cell.deviation is not None for cell in row.cells):
        lines.append([("", ""), *((cell.deviation_text("±"), "") for cell in row.cells)])
    return lines


def _styled(
    row: Row, escaped: Callable[[str], str], ranks: tuple[str, str], plus_minus: str
) -> list[str]:
    def styled(cell: Cell) -> str:
        rank = ranks[0] if cell.best else ranks[1] if cell.second else "{}"
        text = cell.text() if isinstance(cell.value, float) else escaped(cell.text())
        marks = escaped(cell.marks) if cell.marks else ""
        return rank.format(text) + cell.deviation_text(plus_minus) + marks

    return list(map(styled, row.cells))


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)
