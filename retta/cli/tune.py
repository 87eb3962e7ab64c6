"""`retta tune`, which takes the overrides of the main command."""

import shlex
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retta.config.command import Command, parse_command
from retta.config.overrides import value_of
from retta.config.trees import omit
from retta.errors import require, require_count, require_range
from retta.system.files import require_writable

if TYPE_CHECKING:
    from retta.tuning.rounds import Rounds, Unfinished

_MOST_TRIALS = 1000
_HELP = """usage: retta tune [key=value ...]

Choose each method's settings on held-out domains, with the same budget for all. It takes the
words of any run. Those that give lr or a setting of the method several values are searched:

  lr=1e-4,1e-3,1e-2              a list
  'lr=interval(1e-5,1e-1)'       an interval; on a log scale if its ends are 10 times apart
  'method.views=int(interval(2,32))'   whole numbers

  trials=N        candidates for each method; by default the whole grid, or 12 with an interval
  corruption=...  the domains to select on (default: holdout); domain=... for natural ones
  oracle=true     select on the test domains, and mark the results as an oracle's
  output=DIR      for the records (default: results/tuning)
  tuned=FILE      where to add the chosen settings (default: tuned.yaml in the output folder)

Then run them: retta tuned=FILE seed=0,1,2"""


def tune(arguments: Sequence[str]) -> int:
    command = parse_command(arguments)
    if command.only_asks:
        print(_HELP)
        return 0
    command, trials = _take(command, "trials")
    command, tuned = _take(command, "tuned")
    if trials is not None:
        require_count("trials", trials)
        require_range("trials", trials, 1, _MOST_TRIALS)
    composer = command.composer
    if "output" not in set(composer.file_words({})).union(*composer.rows()):
        command.axes.setdefault("output", ["results/tuning"])
    with composer.importing():
        return _search(command, trials, tuned, shlex.join(["retta", "tune", *arguments]))


def _take(command: Command, key: str) -> tuple[Command, Any]:
    """Return the command without that key, and the key's value or None."""
    rows = command.composer.rows()
    spellings = {spelling for row in rows for spelling in (row | command.axes).get(key, ())}
    require(len(spellings) < 2, f"Give {key} a single value, which holds for every method.")
    composer = command.composer.with_rows([omit(row, [key]) for row in rows])
    rest = command._replace(composer=composer, axes=omit(command.axes, [key]))
    return rest, value_of(spellings.pop()) if spellings else None


def _search(command: Command, trials: int | None, tuned: object, command_line: str) -> int:
    from retta.config.builder import Builder
    from retta.report.render import terminal
    from retta.runs.resources import Resources
    from retta.runs.status import launcher_lock
    from retta.system import hardware
    from retta.system.locks import claim
    from retta.tuning import outcome
    from retta.tuning.rounds import Rounds
    from retta.tuning.studies import budget_of, studies_of

    builder = Builder(Resources())
    studies = studies_of(command, builder)
    budget = budget_of(studies, trials)
    first = studies[0].row(next(studies[0].examples()))
    job = command.composer.with_rows([first]).sweep({})[0]
    config = job.config
    output = Path(str(config["output"])).expanduser()
    file = Path(str(tuned)).expanduser() if tuned else output / "tuned.yaml"
    ledger = builder.experiment(job).ledger
    _check_file(file, [output, *(builder.resources.ledger(ledger).files if ledger else ())])
    outcome.earlier_entries(file)
    rounds = Rounds(command, builder, studies, budget)
    rounds.check()
    print(outcome.plan_of(rounds.searches, budget), file=sys.stderr)
    hardware.keep_freed_memory()
    # So that `retta status --watch` waits between two rounds.
    with nullcontext() if config["dry_run"] else launcher_lock(output):
        unfinished = rounds.run()
    if unfinished:
        return _report_unfinished(unfinished, rounds)
    if config["dry_run"]:
        return 0
    with claim(output / ".jobs" / "tuned.lock", wait=True):  # another search may be ending too
        outcome.save(rounds.searches, file, command_line)
    print(terminal(outcome.table_of(rounds.searches)))
    outcome.warn_of_doubts(rounds.searches)
    config_dir = ["--config-dir", command.options.config_dir] if command.options.config_dir else []
    print(f"Run them with: {shlex.join(['retta', *config_dir, f'tuned={file}', 'seed=0,1,2'])}")
    return 0


def _check_file(file: Path, taken: Sequence[Path]) -> None:
    """Refuse a tuned file that could not be written, or that would replace the search's work."""
    require_writable(file, "name another file as tuned=FILE")
    require(
        file.resolve() not in map(Path.resolve, taken),
        f"The search keeps its results in {file}. Name another file as tuned=FILE.",
    )


def _report_unfinished(unfinished: "Unfinished", rounds: "Rounds") -> int:
    sweep, failures = unfinished
    if sweep.dry_run:
        print(sweep.listing())
        print(f"That is the next round. {rounds.progress()}")
    elif failures is None:
        print("When these jobs have ended, the same command goes on.", file=sys.stderr)
    else:
        print(sweep.failure_report(failures), file=sys.stderr)
    return 0 if failures is None else 1
