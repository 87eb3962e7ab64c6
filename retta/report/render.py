"""A table as terminal text, Markdown, CSV or LaTeX. Users' words stay text in each."""

import re
import textwrap
from collections.abc import Callable, Sequence

import pandas as pd
from rich.console import RenderableType
from rich.text import Text

from retta.report import tex
from retta.report.console import drawn, grid, widths_of
from retta.report.layout import Cell, Row, Table, in_words
from retta.system.files import spreadsheet_text


def document(tables: Sequence[Table], form: str, bold: bool = False) -> str:
    others = {"markdown": markdown, "csv": csv, "latex": latex}
    return "\n".join(others[form](t) if form in others else terminal(t, bold) for t in tables)


def terminal(table: Table, bold: bool = False) -> str:
    heads = [Text(), *(Text(_one_line(column.head)) for column in table.columns)]
    bodies = [[line for row in section.rows for line in _lines(row)] for section in table.sections]
    margin, *widths = widths_of([heads, *(line for body in bodies for line in body)])
    widths = [margin, *(1 + max(6, width) for width in widths)]
    rule, families = Text("─" * sum(widths)), " " * margin
    for family, start, count in table.families():
        span = sum(widths[start + 1 : start + count + 1]) - 1
        families += " " + (family.center(span, "─") if 0 < len(family) <= span else " " * span)
    parts: list[RenderableType] = [
        Text(_one_line(table.heading)),
        Text(families.rstrip()),
        grid([heads], widths),
    ]
    for section, body in zip(table.sections, bodies, strict=True):
        parts += [rule, Text(_one_line(section.caption)), grid(body, widths)]
    fill = textwrap.TextWrapper(max(len(rule), 100), subsequent_indent="  ").fill
    parts += [rule, *(Text(fill(_one_line(note))) for note in table.footnotes)]
    return drawn(filter(None, parts), bold)


def markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*|<>\[\]$&~]|(?<!\w)_|_(?!\w))", r"\\\1", _one_line(text))

    heads = [escaped(column.head) for column in table.columns]
    for family, start, _ in table.families():
        heads[start] = f"{escaped(family)}:<br>" * bool(family) + heads[start]
    lines = []
    for section in table.sections:
        lines += [[f"*{escaped(section.caption)}*", *[""] * len(heads)]] * bool(section.caption)
        lines += [_styled(row, escaped, ("**{}**", "<ins>{}</ins>"), " ± ") for row in section.rows]
    body = pd.DataFrame(lines, columns=["Method", *heads]).to_markdown(
        index=False, disable_numparse=True, colalign=["left", *["right"] * len(heads)]
    )
    return (
        "\n\n".join([f"**{escaped(table.heading)}**", body, *map(escaped, table.footnotes)]) + "\n"
    )


def csv(table: Table) -> str:
    """Unrounded. Deviations are in `_sd` columns, marks in `flags` and caveats in `notes`."""
    shared, keys = table.title.partition(": ")[2], [spreadsheet_text(c.key) for c in table.columns]
    rows = [row for section in table.sections for row in section.rows]
    protocols = [
        ", ".join(filter(None, [shared, s.caption])) for s in table.sections for _ in s.rows
    ]
    columns = [
        pd.Series(map(spreadsheet_text, protocols), name="protocol"),
        pd.Series([spreadsheet_text(row.label) for row in rows], name="method"),
    ]
    for key, *cells in zip(keys, *(row.cells for row in rows), strict=True):
        columns.append(pd.Series([cell.value for cell in cells], name=key))
        if any(cell.deviation is not None for cell in cells):
            columns.append(pd.Series([cell.deviation for cell in cells], name=f"{key}_sd"))
    marks = ([k + c.marks for k, c in zip(keys, row.cells, strict=True) if c.marks] for row in rows)
    columns.append(pd.Series(map(" ".join, marks), name="flags"))
    if any(row.caveats for row in rows):
        said = (f"{row.remark.strip()} {in_words(row.caveats)}".lstrip() for row in rows)
        columns.append(pd.Series(map(spreadsheet_text, said), name="notes"))
    return str(pd.concat(columns, axis=1).to_csv(index=False, lineterminator="\n"))


def latex(table: Table) -> str:
    """Needs the packages booktabs and graphicx."""

    def escaped(text: str) -> str:
        return tex.escaped(_one_line(text))

    # pandas draws neither rules nor captions between rows, so they lead the cell that follows.
    count, lines = len(table.columns), []
    for number, section in enumerate(table.sections):
        caption = rf"\multicolumn{{{count + 1}}}{{l}}{{\emph{{{escaped(section.caption)}}}}} \\"
        rows = [
            _styled(row, escaped, (r"\textbf{{{}}}", r"\underline{{{}}}"), r"$\pm$")
            for row in section.rows
        ]
        rows[0][0] = (
            "\\midrule\n" * (number > 0) + f"{caption}\n" * bool(section.caption) + rows[0][0]
        )
        lines += rows
    rules = "".join(f"\\cmidrule(lr){{{i + 2}-{i + n + 1}}}\n" for f, i, n in table.families() if f)
    heads = [f"{rules}Method", *(escaped(column.head) for column in table.columns)]
    families = ["", *(escaped(column.family) for column in table.columns)]
    frame = pd.DataFrame(lines, columns=[families, heads] if rules else heads)
    tabular = frame.style.hide().to_latex(
        column_format="l" + "r" * count, hrules=True, multicol_align="c", sparse_columns=True
    )
    caption = table.caption or " ".join([f"{table.title}.", *table.notes])
    below = rf"\parbox{{\linewidth}}{{\footnotesize {escaped(' '.join(table.footnotes))}}}"
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escaped(caption)}}}",
            *[rf"\label{{{table.label}}}"] * bool(table.label),
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            tabular.rstrip() + "}",
            *[rf"\par\smallskip{below}"] * bool(table.caption),
            r"\end{table}",
            "",
        ]
    )


def standalone(tables: str) -> str:
    """A whole LaTeX document. Each table gets a page, as LaTeX holds back only so many."""
    preamble = r"\documentclass{article}", r"\usepackage{booktabs,graphicx}", r"\begin{document}"
    pages = tables.replace("\\end{table}\n", "\\end{table}\n\\clearpage\n")
    return "\n".join([*preamble, pages + r"\end{document}", ""])


def _lines(row: Row) -> list[list[Text]]:
    """Deviations get a line of their own, to keep fifteen columns narrow."""
    means = [
        Text(cell.marks + cell.text(), "bold" * cell.best + "underline" * cell.second)
        for cell in row.cells
    ]
    deviations = [Text(cell.deviation_text("±")) for cell in row.cells]
    label = Text(_one_line(row.label + row.remark))
    return [[label, *means]] + [[Text(), *deviations]] * any(deviations)


def _styled(
    row: Row, escaped: Callable[[str], str], ranks: tuple[str, str], plus_minus: str
) -> list[str]:
    def styled(cell: Cell) -> str:
        text = (ranks[0] if cell.best else ranks[1] if cell.second else "{}").format(
            escaped(cell.text())
        )
        return text + cell.deviation_text(plus_minus) + escaped(cell.marks)

    return [escaped(row.label + row.remark), *map(styled, row.cells)]


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)
