"""`retta report`."""

import argparse
import gc
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from retta.cli.tools.options import RUNS, Arguments, Run, choices, path
from retta.errors import require
from retta.system.files import refuse_overwriting, write_atomically

if TYPE_CHECKING:  # pandas is slow to import
    from retta.report.spec import TableSpec

_FORMATS = ("terminal", "markdown", "csv", "latex", "html")
_SUFFIXES = {".md": "markdown", ".csv": "csv", ".tex": "latex", ".html": "html"}
_TABLES = (
    *("accuracy", "rounds", "variants", "open_set", "probe", "signs", "summary", "classes"),
    *("confusion", "cost", "mce"),
)


def report(parser: argparse.ArgumentParser) -> Run:
    """Make tables, figures or one HTML page from the records under folders, or from ledgers."""
    add = parser.add_argument
    add("folders", type=path, nargs="*", metavar="FOLDER", help=f"or a ledger (default: {RUNS})")
    add("--where", action="append", metavar="KEY=A,B", help="only the cells with these values")
    add("--metric", help="error, balanced_accuracy, seconds, peak_gib and others, or several")
    add("--table", action="append", help=f"a table's YAML file, or one of {', '.join(_TABLES)}")
    add("--by", metavar="COLUMN", help="accuracy by class, or by a column of the data's manifest")
    add("--against", metavar="ROW", help="paired differences from this row instead")
    add("--over", choices=("seeds", "inputs"), help="what the interval of --against covers")
    add("--format", choices=_FORMATS, default="terminal", help="of the tables, or a whole page")
    add("--standalone", action="store_true", help="latex: a whole document, ready for pdflatex")
    add("--no-notes", action="store_true", help="latex, markdown: print the notes here instead")
    add("--output", type=path, help="write to this file instead of printing")
    add("--figures", type=path, metavar="DIR", help="draw PNGs and PDFs here")
    add("--draw", metavar="A,B", help="these kinds of figure, such as sensitivity, or all")
    add("--setting", metavar="KEY[,KEY]", help="the swept settings to plot against")

    def run(arguments: Arguments) -> None:
        _check(arguments)
        caught: list[warnings.WarningMessage] = []
        usual = gc.get_threshold()
        try:
            gc.set_threshold(200_000)  # rows hold no cycles, so the collector would search in vain
            with warnings.catch_warnings(record=True) as caught:  # for the page
                _report(arguments, caught)
        finally:
            gc.set_threshold(*usual)
            for each in caught:
                warnings.warn(each.message, stacklevel=1)

    return run


def _check(arguments: Arguments) -> None:
    form, names = arguments.format, arguments.table or []
    require(
        arguments.figures or form == "html" or not (arguments.draw or arguments.setting),
        "--draw and --setting choose figures. Add --figures DIR, or --format html.",
    )
    require(form == "latex" or not arguments.standalone, "--standalone goes with --format latex.")
    require(form != "csv" or len(names) < 2, "A CSV file holds one table. Give one.")
    for name in names:
        require(
            name in _TABLES or path(name).is_file(),
            f"--table {name} is no file, and none of {', '.join(_TABLES)}.",
        )
    require(
        set(names) <= set(_TABLES)
        or not (arguments.against or arguments.by or arguments.metric not in (None, "accuracy")),
        "A table file has its own `against`, `by` and `metric`. Write them there.",
    )
    require(
        not arguments.against or set(names) <= {"accuracy"},
        "--against compares accuracies, and makes a table of its own. Leave out --table.",
    )
    require(arguments.against or not arguments.over, "--over goes with --against ROW.")
    meant = _SUFFIXES.get(arguments.output.suffix.lower()) if arguments.output else None
    if meant and form == "terminal":
        warnings.warn(f"{arguments.output} gets plain text. Add --format {meant}.", stacklevel=1)


def _where(words: list[str]) -> dict[str, list[str]]:
    where: dict[str, list[str]] = {}
    for word in words:
        key, sign, values = word.partition("=")
        require(sign, f"--where takes key=value, such as scenario=continual, not '{word}'.")
        where.setdefault(key, []).extend(values.strip("[]").split(","))
    return where


def _specs(arguments: Arguments) -> list["TableSpec"]:
    """Return the tables that are asked for, or none for the usual ones."""
    from retta.report.spec import TableSpec, read_table_file

    spec = TableSpec(
        metric=(arguments.metric or "accuracy").split(","),
        against=arguments.against,
        over=arguments.over,
        by=arguments.by,
    )
    names = arguments.table or []
    if arguments.against:
        specs = [replace(spec, table="paired")]
    elif names:
        specs = [
            replace(spec, table=n) if n in _TABLES else read_table_file(path(n)) for n in names
        ]
    else:
        is_usual = spec == TableSpec(metric=["accuracy"]) and arguments.format != "csv"
        specs = [] if is_usual else [spec]
    return [replace(spec, is_for_reading=arguments.format != "csv") for spec in specs]


def _report(arguments: Arguments, caught: list[warnings.WarningMessage]) -> None:
    from retta.records.folders import find_records
    from retta.report import render
    from retta.report.report import Report

    form, specs, places = arguments.format, _specs(arguments), arguments.folders or [RUNS]
    if arguments.output:
        files = [file for spec in specs for file in (spec.path, spec.quoted) if file]
        _refuse_as_output(arguments.output, places, files)
    whole = Report(find_records(*places), _where(arguments.where or []))
    shown = [each for spec in specs for each in whole.tables(spec)] if specs else whole.usual()
    tables = [each.table for each in shown]
    if arguments.no_notes:
        tables = [replace(table, shows_notes=False) for table in tables]
    drawn = []
    if arguments.figures or form == "html":
        from retta.report import figures

        kinds = (
            choices("kind of figure", [arguments.draw], [*figures.KINDS, "all"])
            if arguments.draw
            else []
        )
        settings = arguments.setting.split(",") if arguments.setting else []
        formats = ["png", "pdf"] if arguments.figures else ["png"]
        drawn = figures.rendered(figures.figures_of(whole.frame, shown, kinds, settings), formats)
    if form == "html":
        from retta.report.page import page

        text = page(whole.frame, shown, drawn, (str(each.message) for each in caught))
    elif arguments.standalone:
        text = render.standalone(tables)
    else:
        text = render.document(tables, form, sys.stdout.isatty() and not arguments.output)
    if arguments.output:
        write_atomically(arguments.output, text.encode(errors="replace"))
    else:
        print(text, end="")
    for table in tables:
        if form in ("latex", "markdown") and not table.shows_notes and table.footnotes:
            print(f"Notes on '{table.heading}':", *table.footnotes, sep="\n  ", file=sys.stderr)
    if arguments.figures:
        for figure in drawn:
            print(f"Drew {figure.save(arguments.figures)} and its PDF", file=sys.stderr)
        if not drawn:
            print("No figure suits these runs. --draw all draws what it can.", file=sys.stderr)


def _refuse_as_output(output: Path, places: list[Path], files: list[Path]) -> None:
    """Refuse a ledger, a table file, a file of quotations, or one that a cell has left."""
    from retta.records.folders import RESULT, read_record

    ledgers = [each for place in places if place.is_file() for each in (place, place.resolve())]
    beside = [ledger.with_suffix(".settings.json") for ledger in ledgers]
    refuse_overwriting(output, [*ledgers, *beside, *files])
    folder = output.resolve().parent
    if record := read_record(folder):
        kept = [RESULT, *record.file_sizes, "logits.json", "inputs.txt"]
        refuse_overwriting(output, [folder / name for name in kept])
