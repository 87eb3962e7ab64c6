"""`retta status`."""

import argparse
import sys
from collections import Counter

from retta.cli.tools.options import RUNS, Arguments, Run, path
from retta.errors import require, some_of
from retta.runs.claims import STATES, STATUS, read_status


def status(parser: argparse.ArgumentParser) -> Run:
    """Show which cells under a folder are done, running, failed and waiting."""
    parser.add_argument("folder", type=path, nargs="?", default=RUNS, help="a run's output")
    parser.add_argument("--all", action="store_true", help="list the finished cells too")

    def run(arguments: Arguments) -> None:
        read = {file: read_status(file.parent) for file in sorted(arguments.folder.rglob(STATUS))}
        if foreign := [str(file) for file, status in read.items() if status is None]:
            print(f"Passed over {some_of(foreign)}, which retta did not write.", file=sys.stderr)
        found = sorted(filter(None, read.values()))
        require(found, f"There are no runs under {arguments.folder}. Give a sweep's output folder.")
        for state, title, detail, saved in found:
            if arguments.all or state != "done":
                print(f"{state:8} {title}  {detail}{f' (saved at {saved})' * bool(saved)}".rstrip())
        counts = Counter(each.state for each in found)
        print(", ".join(f"{counts[state]} {state}" for state in STATES))

    return run
