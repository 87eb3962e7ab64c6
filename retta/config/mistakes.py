"""What to say about settings and files that would not do what the user meant."""

import warnings
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from retta.config.job_configs import LEARNER_KEYS, JobConfigs
from retta.config.loader import ROOT, built_in_options
from retta.config.overrides import Choices, Grid
from retta.config.trees import Config, is_under, leaves
from retta.errors import InputError, require, some_of, unknown


def check_domains(typed: Grid) -> None:
    given = {key for key in typed if typed[key] not in (["none"], ["null"])}
    require(
        not {"domain", "corruption"} <= given,
        "domain= and corruption= both choose the domains. Give only one of them.",
    )
    for value in typed.get("corruption", ()):
        names = value.strip("[]").split(",")
        if len(set(names)) < len(names):
            warnings.warn(
                f"corruption= visits each corruption once. To repeat one, write domain={value}.",
                stacklevel=2,
            )


def check_single_options(typed: Grid, groups: Sequence[str]) -> None:
    """Refuse null, and a list, whose files Hydra would merge into one option."""
    for group in groups:
        for value in typed.get(group, ()):
            require(
                not value.startswith("[") and value != "null",
                f"{group}={value} names no option. Give one name, or join several with commas "
                "and no brackets.",
            )


def check_keys(typed: Grid, jobs: Sequence[Choices], configs: JobConfigs) -> None:
    """Refuse a typed key that none of the jobs has, and a factory that lacks model=custom."""
    for key in typed:
        if is_under(key, LEARNER_KEYS):  # it is spelled right, and at worst unused
            continue
        if not any(configs.fits(key, choices) for choices in jobs):
            raise _unknown_key(key.lstrip("+"), set[str]().union(*map(configs.keys, jobs)))
    if "model._target_" in typed and "model" not in jobs[0]:
        default = configs.tree({k: v for k, v in jobs[0].items() if k != "model._target_"})
        require(
            "_target_" not in default.model,
            f"model._target_ would be given the settings of the default model, "
            f"{default.hydra.runtime.choices.model}. Add model=custom.",
        )


def check_bases(configs: Sequence[Config], typed: Grid) -> None:
    keys = [key.lstrip("+") for key in typed]
    bases = [config["base"] for config in configs if config["base"]]
    require(
        bases or not any(is_under(key, ["base"]) for key in keys),
        "This method has no base to choose. Take one that has, such as method=retta, or put the "
        "setting under method.",
    )
    for name in sorted({name for base in bases for name in base} - {"name", "title", "learner"}):
        if f"method.{name}" in keys and f"base.{name}" not in keys:
            warnings.warn(
                f"method.{name} does not reach the method's base. To set that too, add "
                f"base.{name}.",
                stacklevel=2,
            )


def check_user_folder(folder: Path) -> None:
    require(folder.is_dir(), f"There is no folder {folder}. Check --config-dir.")
    for path in (*folder.glob("*.y*ml"), *folder.glob("*/*.y*ml")):
        name = path.relative_to(folder)
        if path.suffix == ".yml":
            warnings.warn(f"{path} is ignored. Rename it to end in .yaml.", stacklevel=2)
        elif (ROOT / "conf" / name).exists() or (ROOT / "sweeps" / name).exists():
            warnings.warn(f"{path} loses to the built-in {name}. Rename it.", stacklevel=2)


def _unknown_key(key: str, known: set[str]) -> InputError:
    group, _, name = key.partition(".")
    owners = _options_with(group, name)
    if owners and f"{group}.base.{name}" not in known:
        return InputError(
            f"{key} has no effect with this {group}. Leave it out, or choose one that has it, "
            f"such as {group}={some_of(owners, 3)}."
        )
    parent, _, last = key.rpartition(".")
    names = sorted(known)
    if namesakes := [name for name in names if name.rpartition(".")[2] == last]:
        nearest = min(namesakes, key=lambda name: (name.count("."), not name.startswith("method")))
        return InputError(f"Unknown setting '{key}'. Did you mean '{nearest}'?")
    if group == "model" and not get_close_matches(key, names, cutoff=0.85):
        return InputError(
            f"Unknown setting '{key}'. To pass it to the model's factory, write +{key}."
        )
    siblings = [name for name in names if name.rpartition(".")[0] == parent]
    is_near_one = get_close_matches(key, names, cutoff=0.7)
    return unknown("setting", key, siblings if siblings and not is_near_one else names)


def _options_with(group: str, name: str) -> list[str]:
    """Return the built-in options of a group whose own file has that setting."""
    files = built_in_options(group)
    if group == "base":  # each only includes the method of its name
        files = {option: built_in_options("method").get(option, {}) for option in files}
    return [
        option
        for option, file in files.items()
        if any(is_under(key, [name]) for key in leaves(file.get(group, file)))
    ]
