"""`retta report`."""

import argparse
import sys
import warnings

from retta.cli.tools.options import RUNS, Arguments, Run, choices, path
from retta.errors import require
from retta.report.reading import collector_paused
from retta.system.files import write_atomically

_FORMATS = ("terminal", "markdown", "csv", "latex", "html")
_SUFFIXES = {".md": "markdown", ".csv": "csv", ".tex": "latex", ".html": "html"}
_TABLES = ("accuracy", "rounds", "variants", "open_set", "probe", "summary", "cost", "mce")


def report(parser: argparse.ArgumentParser) -> Run:
    """Make tables, figures or one HTML page from the records under folders, or from ledgers."""
    add = parser.add_argument
    add("folders", type=path, nargs="*", metavar="FOLDER", help=f"or a ledger (default: {RUNS})")
    add("--where", action="append", metavar="KEY=A,B", help="only the cells with these values")
    add("--metric", help="error, top5_accuracy, calibration_error, auroc and others, or several")
    add("--table", action="append", help=f"a table's YAML file, or one of {', '.join(_TABLES)}")
    add("--against", metavar="ROW", help="paired differences from this row instead")
    add("--format", choices=_FORMATS, default="terminal", help="of the tables, or a whole page")
    add("--standalone", action="store_true", help="latex: a whole document, ready for pdflatex")
    add("--output", type=path, help="write to this file instead of printing")
    add("--figures", type=path, metavar="DIR", help="draw PNGs and PDFs here")
    add("--draw", metavar="A,B", help="only these kinds of figure, such as sensitivity")
    add("--setting", metavar="KEY[,KEY]", help="the swept settings to plot against")

    def run(arguments: Arguments) -> None:
        is_page = arguments.format == "html"
        require(
            arguments.figures or is_page or not (arguments.draw or arguments.setting),
            "--draw and --setting choose figures. Add --figures DIR, or --format html.",
        )
        require(
            arguments.format == "latex" or not arguments.standalone,
            "--standalone goes with --format latex.",
        )
        for name in arguments.table or ():
            require(
                name in _TABLES or path(name).is_file(),
                f"--table {name} is no file, and none of {', '.join(_TABLES)}.",
            )
        meant = _SUFFIXES.get(arguments.output.suffix.lower()) if arguments.output else None
        if meant and arguments.format == "terminal":
            warnings.warn(
                f"{arguments.output} gets plain text. Add --format {meant}.", stacklevel=1
            )
        caught: list[warnings.WarningMessage] = []
        try:
            with warnings.catch_warnings(record=True) as caught:  # for the page
                _report(arguments, caught)
        finally:
            for each in caught:
                warnings.warn(each.message, stacklevel=1)

    return run


def _report(arguments: Arguments, caught: list[warnings.WarningMessage]) -> None:
    from retta.report import render
    from retta.report.report import Report

    form, words = arguments.format, (arguments.metric, arguments.setting, arguments.draw)
    metrics, settings, kinds = (str(own).split(",") if own else [] for own in words)
    with collector_paused():
        whole = Report(arguments.folders or [RUNS], arguments.where or [], metrics)
        files = [path(name) for name in arguments.table or () if name not in _TABLES]
        built_in = [name for name in arguments.table or () if name in _TABLES]
        tables = whole.tables(built_in, files, arguments.against, single=form == "csv")
    drawings = []
    if arguments.figures or form == "html":
        from retta.report.figures import KINDS

        kinds = choices("kind of figure", kinds, KINDS) if kinds else []
        drawings = whole.drawings(kinds, settings, with_pdf=bool(arguments.figures))
    if form == "html":
        from retta.report.page import page

        text = page(tables, drawings, whole.sheets, (str(each.message) for each in caught))
    else:
        text = render.document(tables, form, sys.stdout.isatty() and not arguments.output)
    text = render.standalone(text) if arguments.standalone else text
    if arguments.output:
        write_atomically(arguments.output, text.encode(errors="replace"))
    else:
        print(text, end="")
    for drawing in drawings if arguments.figures else ():
        print(f"Drew {drawing.save(arguments.figures)} and its PDF", file=sys.stderr)
