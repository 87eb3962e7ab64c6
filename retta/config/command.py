"""A command's arguments as a sweep, for the command line and for `retta.evaluate` alike."""

import argparse
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from retta.config.composer import Composer
from retta.config.overrides import Grid
from retta.errors import InputError, require

_INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


class Command(NamedTuple):
    composer: Composer
    axes: Grid
    options: argparse.Namespace

    @property
    def only_asks(self) -> bool:
        """Whether it asks for help or for its settings, and so runs nothing."""
        questions = ("help", "hydra_help", "shell_completion", "cfg", "info")
        return any(getattr(self.options, question) for question in questions)


def parse_command(arguments: Sequence[str]) -> Command:
    options, others = _parser().parse_known_intermixed_args(arguments)
    require(not others, f"Unknown option {' '.join(others)}. Write key=value, as in dry_run=true.")
    require(not options.config_path, "--config-path is not supported. Use --config-dir DIR.")
    require(options.cfg or not options.resolve, "--resolve goes with --cfg job.")
    require(options.cfg or not options.package, "--package goes with --cfg job.")
    composer = Composer(options.config_name, options.config_dir)
    is_help = options.help or options.hydra_help or options.shell_completion
    return Command(composer, {} if is_help else composer.grid(options.overrides), options)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See retta --help.")


def _parser() -> _Parser:
    """Return a parser of the options that a Hydra application has."""
    parser = _Parser(add_help=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--config-name", "-cn")
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("--config-path", "-cp")
    parser.add_argument("--multirun", "-m", action="store_true")  # commas sweep without it too
    parser.add_argument("--run", "-r", action="store_true")
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--hydra-help", action="store_true")
    parser.add_argument("--shell-completion", "-sc", action="store_true")
    parser.add_argument("--cfg", "-c", choices=("job", "hydra", "all"))
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("--package", "-p")
    parser.add_argument("--info", "-i", nargs="?", const="all", choices=_INFO)
    return parser
