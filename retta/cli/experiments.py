"""The main command: check every job, run what is left to do, and print one table."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import retta
from retta.config.command import parse_command


def run_experiments(words: Sequence[str]) -> int:
    if "--version" in words:
        print(f"retta {retta.__version__}")
        return 0
    command = parse_command(words)
    if command.only_asks:
        from retta.config.answers import answer

        answer(command)
        return 0
    with ExitStack() as stack:
        with _collecting_seldom():
            command.composer.sweep(command.axes)  # refuses a mistake before torch's slow import
            from retta.sweep import planned
            from retta.system import hardware

            sweep = stack.enter_context(planned(command))
        hardware.keep_freed_memory()
        if sweep.dry_run:
            print(sweep.listing())
            return 0
        sys.stderr.writelines(f"{line}\n" for line in sweep.outlook())
        failures = sweep.run()
    if failures is None:
        return 0
    from retta.report.render import terminal
    from retta.report.report import results

    if records := sweep.records():
        visits = (cell.visit for episode in sweep.episodes for cell in episode.cells)
        tables = results(records, [visit.domain for visit in visits if not visit.after])
        print(*(terminal(table, bold=sys.stdout.isatty()) for table in tables), sep="\n")
        print(f"Records are in {sweep.jobs[0].experiment.output}", file=sys.stderr)
    if report := sweep.failure_report(failures):
        print(f"\n{report}", file=sys.stderr)
    return 1 if report else 0


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Hold back the collector, since imports and plans make many objects that last."""
    usual = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
