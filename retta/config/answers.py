"""What a command prints when it only asks: --help, --cfg, --info and their like."""

import argparse
import textwrap

from omegaconf import OmegaConf

from retta.config import nodes
from retta.config.command import Command
from retta.config.composer import Composed, Composer
from retta.config.launching import launcher_of
from retta.config.sweep_file import OF_THE_FILE
from retta.config.trees import Config, omit
from retta.errors import require

_HELP = """\
retta: online test-time adaptation

  retta [key=value ...]          run, or continue, and print the table
  retta key=a,b ...              the same for every combination; -m may come first
  retta -cn SWEEP [key=value]    a table of the paper: table1 ... table6, appendix1 ... appendix9
  retta ... --cfg job --resolve  show the settings
  retta ... --info               show which files they come from
  retta ... --config-dir DIR     add your own YAML and Python files
  retta tune [key=value ...]     choose settings on held-out domains
  retta report | status | corrupt | download | train | bench | doctor   (each has --help)

Groups, chosen as group=option:

{groups}

{settings}"""


def answer(command: Command) -> None:
    composer, axes, options = command
    if options.help:
        print(_help(composer))
    elif options.hydra_help:
        composer.loader.answer(composer.name, ["--hydra-help"])
    elif options.shell_completion:
        with nodes.resolving():
            composer.loader.answer(composer.name, ["--shell-completion", *options.overrides])
    else:
        _, jobs = launcher_of(composer, composer.sweep(axes))
        for job in jobs:
            if len(jobs) > 1:
                print("---")
            with composer.importing():
                _describe(composer, job, options)


def _help(composer: Composer) -> str:
    loader = composer.loader
    groups = {group: ", ".join(loader.options(group)) for group in loader.groups()}
    keys = [key for key in loader.compose("config", []) if key not in (*groups, *OF_THE_FILE)]
    lines = [f"{group}: {options}" for group, options in groups.items()]
    settings = (
        f"Settings, changed as key=value: {', '.join(map(str, keys))}, and those within a group, "
        "such as data.root and method.estimator."
    )
    return _HELP.format(
        groups="\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines),
        settings=textwrap.fill(settings, 100),
    )


def _describe(composer: Composer, job: Composed, options: argparse.Namespace) -> None:
    if options.info:
        overrides = composer.configs.hydra_overrides(job.choices)
        composer.loader.answer(composer.name, [*overrides, "--info", options.info])
        return
    shown = _shown_config(composer, job, options.cfg, options.resolve)
    path = [] if options.package in (None, "_global_") else options.package.split(".")
    for name in path:
        require(
            isinstance(shown, dict) and name in shown,
            f"There is no {options.package} in --cfg {options.cfg}.",
        )
        shown = shown[name]
    if not isinstance(shown, dict | list):
        print(shown)
        return
    if path:
        print(f"# @package {options.package}")
    print(OmegaConf.to_yaml(shown), end="")


def _shown_config(composer: Composer, job: Composed, part: str, resolve: bool) -> Config:
    tree = composer.configs.tree(job.choices)
    settings = omit(nodes.unresolved(tree), ["hydra"])
    if resolve:
        with nodes.resolving():
            whole = job.config | {key: nodes.resolved(tree[key]) for key in ("base", "model")}
            settings = {key: whole[key] for key in settings}
            if part != "job":
                OmegaConf.resolve(tree.hydra)
    hydra = {"hydra": nodes.unresolved(tree.hydra)}
    return {"job": settings, "hydra": hydra, "all": hydra | settings}[part]
