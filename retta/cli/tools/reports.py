"""`retta report`."""

import argparse
import sys
from typing import TYPE_CHECKING

from retta.cli.tools.options import RUNS, Arguments, Run, path
from retta.errors import require
from retta.files import write_atomically
from retta.report.reading import collector_paused, find_records

if TYPE_CHECKING:
    import pandas as pd


def report(parser: argparse.ArgumentParser) -> Run:
    """Make tables and figures from the records under a folder."""
    parser.add_argument("folder", type=path, nargs="?", default=RUNS, help="a run's output")
    formats = ("terminal", "markdown", "csv", "latex")
    parser.add_argument("--format", choices=formats, default="terminal", help="of the tables")
    tables = ("accuracy", "rounds", "variants", "open_set", "probe", "summary", "cost", "mce")
    parser.add_argument("--table", choices=tables, help="only this one")
    parser.add_argument("--against", metavar="ROW", help="paired differences from this row instead")
    parser.add_argument("--output", type=path, help="write to this file instead of printing")
    parser.add_argument("--figures", type=path, metavar="DIR", help="draw PNGs and PDFs here")

    @collector_paused()
    def tables_written(arguments: Arguments) -> "pd.DataFrame | None":
        """Returns the sheet only for figures, or the collector would search it on resuming."""
        from retta.report import render
        from retta.report.contents import tables_of
        from retta.report.paired import paired_table
        from retta.report.sheet import sheet_of

        require(
            not arguments.against or arguments.table in (None, "accuracy"),
            "--against compares accuracies, and makes a table of its own. Leave out --table.",
        )
        sheet = sheet_of(find_records(arguments.folder))
        is_csv = arguments.format == "csv"  # which holds one table
        only = arguments.table or ("accuracy" if is_csv else None)
        bold = sys.stdout.isatty() and not arguments.output
        against = arguments.against
        tables = [paired_table(sheet, against)] if against else tables_of(sheet, only, not is_csv)
        text = render.document(tables, arguments.format, bold)
        if arguments.output:
            write_atomically(arguments.output, text.encode())
        else:
            print(text, end="")
        return sheet if arguments.figures else None

    def run(arguments: Arguments) -> None:
        if (sheet := tables_written(arguments)) is not None:
            from retta.report.figures import draw_figures

            for file in draw_figures(sheet, arguments.figures, arguments.against):
                print(f"Drew {file} and its PDF", file=sys.stderr)

    return run
