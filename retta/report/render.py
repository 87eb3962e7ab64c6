"""A table as terminal text, Markdown, CSV or LaTeX. Users' words stay text in each."""

import re
import textwrap
from collections.abc import Callable, Sequence
from itertools import groupby

import pandas as pd

from retta.files import spreadsheet_text
from retta.report.layout import Cell, Table

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "–": "--",
}


def document(tables: Sequence[Table], form: str, bold: bool = False) -> str:
    others = {"markdown": markdown, "csv": csv, "latex": latex}
    return "\n".join(others[form](t) if form in others else terminal(t, bold) for t in tables)


def terminal(table: Table, bold: bool = False) -> str:
    """Deviations get a line of their own, to keep fifteen columns narrow."""
    rows = [row for section in table.sections for row in section.rows]
    margin = max(len(_one_line(row.label)) for row in rows)
    widths = [
        1 + max(6, len(column.head), *(len(r.cells[i].text() + r.cells[i].marks) for r in rows))
        for i, column in enumerate(table.columns)
    ]

    def line(label: str, texts: Sequence[str], strong: Sequence[bool] = ()) -> str:
        cells = [text.rjust(width) for text, width in zip(texts, widths, strict=True)]
        for i in (i for i, is_strong in enumerate(strong) if is_strong and bold):
            cells[i] = f"\033[1m{cells[i]}\033[0m"
        return (_one_line(label).ljust(margin) + "".join(cells)).rstrip()

    families = " " * margin
    for family, start, count in _families(table):
        span = sum(widths[start : start + count]) - 1
        families += " " + (family.center(span, "─") if 0 < len(family) <= span else " " * span)
    rule = "─" * (margin + sum(widths))
    lines = [_one_line(table.title), *filter(None, [families.rstrip()])]
    lines.append(line("", [_one_line(column.head) for column in table.columns]))
    for section in table.sections:
        lines += [rule, *filter(None, [_one_line(section.caption)])]
        for row in section.rows:
            texts, best = [c.marks + c.text() for c in row.cells], [c.best for c in row.cells]
            lines.append(line(row.label, texts, best))
            if any(cell.deviation is not None for cell in row.cells):
                lines.append(line("", [_deviation(cell, "±") for cell in row.cells]))
    notes = [
        textwrap.fill(note, max(len(rule), 100), subsequent_indent="  ") for note in table.notes
    ]
    return "\n".join([*lines, rule, *notes]) + "\n"


def markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*|<>\[\]$&~]|(?<!\w)_|_(?!\w))", r"\\\1", _one_line(text))

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    first_of_family = {start: family for family, start, _ in _families(table) if family}
    heads = [
        (f"{first_of_family[i]}:<br>" if i in first_of_family else "") + escaped(column.head)
        for i, column in enumerate(table.columns)
    ]
    lines = [f"**{escaped(table.title)}**", "", line(["Method", *heads])]
    lines.append(line([":--", *["--:"] * len(heads)]))
    for section in table.sections:
        if section.caption:
            lines.append(line([f"*{escaped(section.caption)}*", *[""] * len(heads)]))
        for row in section.rows:
            cells = [_styled(cell, escaped, "**{}**", " ± ") for cell in row.cells]
            lines.append(line([escaped(row.label), *cells]))
    return "\n".join([*lines, *(f"\n{escaped(note)}" for note in table.notes)]) + "\n"


def csv(table: Table) -> str:
    """Unrounded, with a `_sd` column after each that has deviations, and marks in `flags`."""
    lines, keys = [], [spreadsheet_text(column.key) for column in table.columns]
    for section in table.sections:
        protocol = ", ".join(filter(None, [table.title.partition(": ")[2], section.caption]))
        for row in section.rows:
            line: dict[str, object] = {
                "protocol": spreadsheet_text(protocol),
                "method": spreadsheet_text(row.label),
            }
            pairs = list(zip(keys, row.cells, strict=True))
            for key, cell in pairs:
                line |= {key: cell.value, f"{key}_sd": cell.deviation}
            line["flags"] = " ".join(f"{key}{cell.marks}" for key, cell in pairs if cell.marks)
            lines.append(line)
    frame = pd.DataFrame(lines)
    unused = [key for key in frame if key.endswith("_sd") and frame[key].isna().all()]
    return str(frame.drop(columns=unused).to_csv(index=False, lineterminator="\n"))


def latex(table: Table) -> str:
    """Needs the packages booktabs and graphicx."""

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(c, c if c < "\u0180" else "?") for c in _one_line(text))

    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    count, families = len(table.columns), _families(table)
    lines = [rf"\begin{{tabular}}{{l{'r' * count}}}", r"\toprule"]
    if any(family for family, _, _ in families):
        lines.append(line(["", *(rf"\multicolumn{{{n}}}{{c}}{{{f}}}" for f, _, n in families)]))
        lines += [rf"\cmidrule(lr){{{i + 2}-{i + n + 1}}}" for f, i, n in families if f]
    lines.append(line(["Method", *(escaped(column.head) for column in table.columns)]))
    for section in table.sections:
        lines.append(r"\midrule")
        if section.caption:
            caption = rf"\emph{{{escaped(section.caption)}}}"
            lines.append(line([rf"\multicolumn{{{count + 1}}}{{l}}{{{caption}}}"]))
        for row in section.rows:
            cells = [_styled(cell, escaped, r"\textbf{{{}}}", r"$\pm$") for cell in row.cells]
            lines.append(line([escaped(row.label), *cells]))
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escaped(' '.join([f'{table.title}.', *table.notes]))}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            *lines,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    )


def _styled(cell: Cell, escaped: Callable[[str], str], strong: str, plus_minus: str) -> str:
    text = escaped(cell.text())
    text = strong.format(text) if cell.best else text
    return text + _deviation(cell, plus_minus) + escaped(cell.marks)


def _deviation(cell: Cell, sign: str) -> str:
    return "" if cell.deviation is None else f"{sign}{cell.deviation:{cell.style}}"


def _families(table: Table) -> list[tuple[str, int, int]]:
    """Each run of columns: its family, its first column and its length."""
    runs = groupby(range(len(table.columns)), lambda i: table.columns[i].family)
    return [(family, members[0], len(members)) for family, run in runs if (members := list(run))]


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", text)
