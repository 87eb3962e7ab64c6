"""What to say about settings and files that would not do what the user meant."""

import warnings
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

import yaml

from retta.config.overrides import Grid
from retta.config.trees import Config, dotted_keys
from retta.errors import InputError, require, some_of, unknown


def check_domains(typed: Grid) -> None:
    given = {key for key in typed if typed[key] not in (["none"], ["null"])}
    require(
        not {"domain", "corruption"} <= given,
        "domain= and corruption= both choose the domains. Give only one of them.",
    )
    for value in typed.get("corruption", ()):
        if len(set(names := value.strip("[]").split(","))) < len(names):
            warnings.warn(
                f"corruption= visits each corruption once. To repeat one, write domain={value}.",
                stacklevel=2,
            )


def check_bases(configs: Sequence[Config], typed: Sequence[str]) -> None:
    bases = [each["base"] for each in configs if each["method"].get("base") == each["base"]]
    require(
        bases or not any(key.partition(".")[0] == "base" for key in typed),
        "Only ReTTA has a base. Add method=retta, or put the setting under method.",
    )
    for name in sorted({name for base in bases for name in base} - {"name", "title", "learner"}):
        if f"method.{name}" in typed and f"base.{name}" not in typed:
            warnings.warn(
                f"method.{name} does not reach ReTTA's base. To set that too, add base.{name}.",
                stacklevel=2,
            )


def unknown_key(key: str, known: set[str], root: Path) -> InputError:
    group, _, name = key.partition(".")
    if key in ("method.learner.adapt", "method.learner.frozen"):  # every learner takes these
        return InputError(f"This method's file does not list {key}. To add it, write +{key}.")
    if name and f"{group}.base.{name}" not in known and (owners := _having(group, name, root)):
        return InputError(
            f"{key} has no effect with this {group}. Leave it out, or choose one that has it, "
            f"such as {group}={some_of(owners, 3)}."
        )
    ours = sorted(name for name in known if not name.startswith("hydra"))
    namesakes = [name for name in ours if name.rpartition(".")[2] == key.rpartition(".")[2]]
    if namesakes:
        nearest = min(namesakes, key=lambda name: (name.count("."), not name.startswith("method")))
        return InputError(f"Unknown setting '{key}'. Did you mean '{nearest}'?")
    if key.startswith("model.") and not get_close_matches(key, ours, cutoff=0.85):
        return InputError(
            f"Unknown setting '{key}'. To pass it to the model's factory, write +{key}."
        )
    siblings = [name for name in ours if name.rpartition(".")[0] == key.rpartition(".")[0]]
    guess = unknown("setting", key, ours)
    return guess if "Did you mean" in str(guess) else unknown("setting", key, siblings or ours)


def _having(group: str, name: str, root: Path) -> list[str]:
    """The built-in options of a group whose own file has that setting."""
    found = []
    for path in sorted((root / "conf").glob("*/*.yaml")):
        if path.parent.name == group:
            file = path.parent.with_name("method") / path.name if group == "base" else path
            tree = yaml.safe_load(file.read_text("utf-8"))
            found += [path.stem] * (name in dotted_keys(tree.get(group, tree)))
    return found


def check_user_folder(folder: Path, root: Path) -> None:
    require(folder.is_dir(), f"There is no folder {folder}. Check --config-dir.")
    for path in (*folder.glob("*.y*ml"), *folder.glob("*/*.y*ml")):
        name = path.relative_to(folder)
        if path.suffix == ".yml":
            warnings.warn(f"{path} is ignored. Rename it to end in .yaml.", stacklevel=2)
        elif (root / "conf" / name).exists() or (root / "sweeps" / name).exists():
            warnings.warn(f"{path} loses to the built-in {name}. Rename it.", stacklevel=2)
