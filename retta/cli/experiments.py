"""The main command: check every job, run what is left to do, and print one table."""

import sys
from collections.abc import Sequence

import retta
from retta.config.command import answer, parse_command


def run_experiments(words: Sequence[str]) -> int:
    if "--version" in words:
        print(f"retta {retta.__version__}")
        return 0
    command = parse_command(words)
    if command.only_asks:
        answer(command)
        return 0
    command.composer.sweep(command.axes)  # refuses a mistyped setting before torch's slow import
    from retta import hardware
    from retta.sweep import planned

    with planned(command) as sweep:
        if sweep.dry_run:
            print(sweep.listing())
            return 0
        hardware.keep_freed_memory()
        failures = sweep.run()
    if failures is None:
        return 0
    from retta.report.accuracy import accuracy_table
    from retta.report.render import terminal

    if records := sweep.records():
        visits = (cell.visit for episode in sweep.episodes for cell in episode.cells)
        table = accuracy_table(records, [visit.after or visit.domain.name for visit in visits])
        print(terminal(table, bold=sys.stdout.isatty()))
        print(f"Records are in {sweep.jobs[0].experiment.output}", file=sys.stderr)
    if report := sweep.failure_report(failures):
        print(f"\n{report}", file=sys.stderr)
    return 1 if report else 0
