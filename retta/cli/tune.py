"""`retta tune`, which takes the words of the main command."""

import shlex
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from retta.config.command import Command, parse_command
from retta.config.overrides import Grid, value_of
from retta.errors import require, require_count, require_range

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
  tuned=FILE      where to write the chosen settings (default: tuned.yaml in the output folder)

Then run them: retta tuned=FILE seed=0,1,2"""


def tune(words: Sequence[str]) -> int:
    command = parse_command(words)
    if command.only_asks:
        print(_HELP)
        return 0
    command, own = _without(command, ("trials", "tuned"))
    if (trials := own.get("trials")) is not None:
        require_count("trials", trials)
        require_range("trials", trials, 1, _MOST_TRIALS)
    if (
        "output"
        not in {key for row in command.composer.rows() for key in row}
        | command.composer.file_words({}).keys()
    ):
        command.axes.setdefault("output", ["results/tuning"])
    return _search(command, trials, own.get("tuned"), words)


def _without(command: Command, keys: Sequence[str]) -> tuple[Command, dict[str, object]]:
    """The command without these keys, and their values."""
    rows = [row | command.axes for row in command.composer.rows()]
    values = {key: {value for row in rows for value in row.get(key, ())} for key in keys}
    for key, own in values.items():
        require(len(own) < 2, f"Give {key} a single value, which holds for every method.")

    def rest(axes: Grid) -> Grid:
        return {key: own for key, own in axes.items() if key not in keys}

    composer = command.composer.with_rows(list(map(rest, command.composer.rows())))
    given = {key: value_of(own.pop()) for key, own in values.items() if own}
    return command._replace(composer=composer, axes=rest(command.axes)), given


def _search(command: Command, trials: object, tuned: object, words: Sequence[str]) -> int:
    from retta.config.builder import Builder
    from retta.report.render import terminal
    from retta.runs.resources import Resources
    from retta.runs.status import launcher_lock
    from retta.system import hardware
    from retta.tuning import outcome
    from retta.tuning.rounds import Rounds
    from retta.tuning.studies import budget_of, studies_of

    builder = Builder(Resources())
    with command.composer.importing():
        studies = studies_of(command, builder)
        budget = budget_of(studies, trials if isinstance(trials, int) else None)
        first = command.composer.with_rows([studies[0].row({})]).sweep({})[0].config
        output = Path(str(first["output"])).expanduser()
        file = Path(str(tuned)).expanduser() if tuned else output / "tuned.yaml"
        outcome.require_writable(file)
        rounds = Rounds(command, builder, studies, budget)
        rounds.check()
        print(outcome.plan_of(rounds.searches, budget), file=sys.stderr)
        hardware.keep_freed_memory()
        # So that `retta status --watch` waits between two rounds.
        with nullcontext() if first["dry_run"] else launcher_lock(output):
            stopped = rounds.run()
        if stopped:
            sweep, failures = stopped
            if sweep.dry_run:
                print(sweep.listing())
                print(f"That is the next round. {rounds.progress()}")
            elif failures is None:
                print("When these jobs have ended, the same command goes on.", file=sys.stderr)
            else:
                print(sweep.failure_report(failures), file=sys.stderr)
            return int(failures is not None)
    if first["dry_run"]:
        return 0
    outcome.save(rounds.searches, file, shlex.join(["retta", "tune", *words]))
    print(terminal(outcome.table_of(rounds.searches)))
    outcome.warn_of_doubts(rounds.searches)
    folder = ["--config-dir", own] if (own := command.options.config_dir) else []
    print(f"Run them with: {shlex.join(['retta', *folder, f'tuned={file}', 'seed=0,1,2'])}")
    return 0
