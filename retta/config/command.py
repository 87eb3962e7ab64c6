"""A command's words as a sweep, for the command line and for `retta.evaluate` alike."""

import argparse
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from omegaconf import OmegaConf

from retta.config.composer import Composed, Composer, explained
from retta.config.hydra_internals import argument_parser
from retta.config.overrides import Grid, parse_axes
from retta.config.trees import omit
from retta.errors import InputError, require


class Command(NamedTuple):
    composer: Composer
    axes: Grid
    options: argparse.Namespace

    @property
    def only_asks(self) -> bool:
        """Whether it asks for help or for its settings, and so runs nothing."""
        asking = ("help", "hydra_help", "shell_completion", "cfg", "info")
        return any(getattr(self.options, option) for option in asking)


def parse_command(words: Sequence[str]) -> Command:
    parser = argument_parser()
    parser.error = _refuse  # type: ignore[method-assign]
    options, others = parser.parse_known_intermixed_args(words)
    require(not others, f"Unknown option {' '.join(others)}. Settings are written as key=value.")
    require(not options.config_path, "--config-path is not supported. Use --config-dir DIR.")
    require(options.cfg or not options.resolve, "--resolve goes with --cfg job.")
    if options.package and not options.cfg:
        warnings.warn("--package has no effect: it goes with --cfg job.", stacklevel=2)
    if options.experimental_rerun:
        warnings.warn("--experimental-rerun has no effect: repeat the command.", stacklevel=2)
    composer = Composer(options.config_name, options.config_dir)
    is_help = options.help or options.hydra_help or options.shell_completion
    return Command(composer, {} if is_help else parse_axes(options.overrides), options)


def answer(command: Command) -> None:
    """Hydra's --help, --cfg and their like."""
    composer, axes, options = command
    with explained():
        hydra = composer.loader.application()
        if options.help:
            options.overrides = []
            hydra.app_help(composer.name, argument_parser(), options)
        elif options.hydra_help:
            hydra.hydra_help(composer.name, argument_parser(), options)
        elif options.shell_completion:
            hydra.shell_completion(composer.name, options.overrides)
        else:
            from retta.config.launching import launcher_of

            _, sweep = launcher_of(composer, composer.sweep(axes))
            for composed in sweep:
                print("---\n" * (len(sweep) > 1), end="")
                if options.info:
                    words = composer.for_hydra(composed.choices)
                    hydra.show_info(options.info, composer.name, words)
                else:
                    _show(composer, composed, options)


def _show(composer: Composer, composed: Composed, options: argparse.Namespace) -> None:
    tree = composer.unresolved(composed.choices)
    own = composed.config if options.resolve else omit(tree, ["hydra"])
    shown: Any = {"job": own, "hydra": {"hydra": tree["hydra"]}}.get(options.cfg, tree | own)
    path = [] if options.package in (None, "_global_") else options.package.split(".")
    whole: Any = OmegaConf.create(tree)
    for part in path:
        require(part in (shown or ()), f"There is no {options.package} in --cfg {options.cfg}.")
        shown = shown[part]
    if options.resolve and options.cfg != "job":
        node = OmegaConf.select(whole, ".".join(path) or "hydra")
        plain = OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node
        shown = plain if path else shown | {"hydra": plain}
    if not isinstance(shown, dict | list):
        return print(shown)
    print(f"# @package {options.package}\n" * bool(path) + OmegaConf.to_yaml(shown), end="")
    return None


def _refuse(message: str) -> Any:
    raise InputError(f"{message[0].upper()}{message[1:]}. See retta --help.")
