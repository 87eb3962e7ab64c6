"""The main command: check every job, run what is left to do, and print one table."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hydra._internal.utils import get_args_parser
from hydra.errors import MissingConfigException
from omegaconf import OmegaConf

import retta
from retta.cli import slurm
from retta.cli.composer import Composed, Composer
from retta.cli.words import parse_axes
from retta.errors import InputError, require

if TYPE_CHECKING:
    from retta.cli.launchers import Planned
    from retta.runs.worker import Failures


def run_sweep(words: Sequence[str]) -> int:
    if "--version" in words:
        print(f"retta {retta.__version__}")
        return 0
    parser = get_args_parser()
    arguments, others = parser.parse_known_intermixed_args(words)
    require(not others, f"Unknown option {' '.join(others)}. Settings are written as key=value.")
    composer = Composer(arguments.config_name, arguments.config_dir)
    if _answer_help(composer, parser, arguments):
        return 0
    jobs = compose_jobs(composer, arguments.overrides)
    if arguments.cfg or arguments.info:
        for job in jobs:
            print("---\n" * (len(jobs) > 1), end="")
            composer.show(arguments, job.overrides)
        return 0
    return _run(composer, jobs)


def compose_jobs(composer: Composer, words: Sequence[str]) -> list[Composed]:
    try:
        jobs = composer.jobs(parse_axes(words))
    except InputError as error:
        cause = error.__cause__
        if isinstance(cause, MissingConfigException) and "submitit" in str(cause.missing_cfg_file):
            raise InputError(
                "launcher=local and launcher=slurm need the hydra-submitit-launcher package. "
                "Use launcher=serial, or install it: pip install 'hydra-submitit-launcher<1.3'"
            ) from None
        raise
    on_slurm = jobs[0].launcher == "SlurmLauncher"  # a sweep has one launcher
    if on_slurm and slurm.request(composer.compose(jobs[0].overrides)).has_gpu:
        return [_on_gpu(composer, job) for job in jobs]
    return jobs


def _on_gpu(composer: Composer, job: Composed) -> Composed:
    """The YAML's default sees only launcher.gpus. A device that the user chose stays."""
    if job.config["device"] == "cpu" and OmegaConf.is_interpolation(
        composer.compose(job.overrides), "device"
    ):
        overrides = [*job.overrides, "device=cuda"]
        return job._replace(overrides=overrides, config=job.config | {"device": "cuda"})
    return job


def _answer_help(
    composer: Composer, parser: argparse.ArgumentParser, arguments: argparse.Namespace
) -> bool:
    require(not arguments.config_path, "--config-path is not supported. Use --config-dir DIR.")
    require(arguments.cfg or not arguments.resolve, "--resolve goes with --cfg job.")
    if arguments.help:
        arguments.overrides = []
        composer.hydra.app_help(composer.name, parser, arguments)
    elif arguments.hydra_help:
        composer.hydra.hydra_help(composer.name, parser, arguments)
    elif arguments.shell_completion:
        composer.hydra.shell_completion(composer.name, arguments.overrides)
    return bool(arguments.help or arguments.hydra_help or arguments.shell_completion)


def _run(composer: Composer, jobs: Sequence[Composed]) -> int:
    # Torch takes seconds to import, so mistyped settings have been refused by now.
    from retta.cli.launchers import group_name, launch
    from retta.cli.preflight import preflight, prepare_output
    from retta.data.listing import FileLists

    sys.path += [str(folder) for folder in (*composer.user_folders, Path.cwd())]
    files = FileLists()
    planned = preflight(composer, jobs, files)
    if jobs[0].config["dry_run"]:
        _list(planned)
        return 0
    unfinished = [each for each in planned if not all(e.is_finished() for e in each.episodes)]
    if done := sum(len(e.cells) for each in planned for e in each.episodes if e.is_finished()):
        print(f"{done} cell(s) are finished already, and are not run again.", file=sys.stderr)
    prepare_output(unfinished, files)
    failures = launch(composer, unfinished, group_name(composer, planned)) if unfinished else {}
    return 0 if failures is None else _conclude(planned, failures)


def _list(planned: Sequence["Planned"]) -> None:
    for number, (composed, _, episodes) in enumerate(planned, 1):
        cells = [cell for episode in episodes for cell in episode.cells]
        done = sum(bool(cell.record()) for cell in cells)
        words = " ".join(word for word in composed.overrides if not word.startswith("dry_run="))
        print(f"{number:4}  {done}/{len(cells)} cells done  lr={composed.config['lr']:g}  {words}")
    print(f"{len(planned)} job(s). Data, weights and settings are in order; nothing was run.")


def _conclude(planned: Sequence["Planned"], failures: "Failures") -> int:
    from retta.report.accuracy import accuracy_table
    from retta.report.render import terminal

    episodes = [episode for each in planned for episode in each.episodes]
    cells = [cell for episode in episodes for cell in episode.cells]
    if results := [record for cell in cells if (record := cell.record())]:
        asked = [cell.stage.after or cell.stage.corruption for cell in cells]
        print(terminal(accuracy_table(results, asked), bold=sys.stdout.isatty()))
        print(f"Records are in {planned[0].job.output}", file=sys.stderr)
    titles_by_cause: dict[str, list[str]] = {}
    for episode in episodes:
        if not episode.is_finished():
            cause = failures.get(episode.folder, "It did not finish.")
            titles_by_cause.setdefault(cause, []).append(episode.title)
    if titles_by_cause:
        count = sum(map(len, titles_by_cause.values()))
        print(
            f"\n{count} of {len(episodes)} failed; the same command retries them.", file=sys.stderr
        )
    for cause, titles in titles_by_cause.items():
        print(f"failed: {', '.join(titles)}\n  {cause}", file=sys.stderr)
    return 1 if titles_by_cause else 0
