"""From a command line to one composed configuration per job."""

import argparse
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from retta.cli import resolvers
from retta.cli.repository import ReadOnceRepository
from retta.cli.words import Axes, combinations, parse_axes, spelled
from retta.errors import InputError, first_line, require, require_choice, unknown

# conf/ and sweeps/ lie inside the installed package, and beside it in a checkout.
_PACKAGE = Path(__file__).resolve().parent.parent
ROOT = _PACKAGE if (_PACKAGE / "conf" / "config.yaml").is_file() else _PACKAGE.parent

Config = dict[str, Any]


class Composed(NamedTuple):
    overrides: list[str]
    config: Config  # resolved, without Hydra's own node
    launcher: str = "BasicLauncher"  # the name of the Hydra launcher's class


class Composer:
    def __init__(self, config_name: str | None = None, config_dir: str | None = None) -> None:
        resolvers.register()
        self.name = (config_name or "config").removesuffix(".yaml")
        self.user_folders = [Path(config_dir).resolve()] if config_dir else []
        search_path = create_config_search_path(str(ROOT / "conf"))
        for folder in self.user_folders:
            _check_user_folder(folder)
        for folder in (ROOT / "sweeps", *self.user_folders):
            search_path.prepend(folder.name, f"file://{folder}", SearchPathQuery("schema"))
        GlobalHydra.instance().clear()
        self.hydra = Hydra.create_main_hydra2("retta", search_path)
        loader = self.hydra.config_loader
        assert isinstance(loader, ConfigLoaderImpl)
        loader.repository = ReadOnceRepository(search_path)
        self._group_options = cache(loader.get_group_options)
        require_choice("sweep or config", self.name, self._options(""))
        self._keys: dict[tuple[str, ...], list[str]] = {}

    def compose(self, overrides: list[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        with _explained():
            return self.hydra.compose_config(self.name, overrides, mode)

    def jobs(self, typed: Axes) -> list[Composed]:
        """The sweep's rows, crossed with its axes; a typed value replaces the sweep's.

        A setting such as `method.chunk` goes to the jobs that have it, and must fit at least one.
        """
        rows = [row | typed for row in self.rows()]
        fitting, known = dict[tuple[str, ...], dict[str, str]](), set[str]()
        for choices in (choices for row in rows for choices in combinations(row)):
            keys = self._keys_for(choices)
            known.update(keys)
            kept = {key: value for key, value in choices.items() if self._fits(key, keys)}
            fitting[tuple(sorted(spelled(kept)))] = kept
        for key in typed:
            if not self._fits(key, list(known)):
                raise _unknown_key(key.lstrip("+"), known)
        jobs = [self._job(choices) for choices in fitting.values()]
        _check_bases(jobs, [key.lstrip("+") for key in typed])
        return jobs

    def show(self, arguments: argparse.Namespace, overrides: list[str]) -> None:
        """Hydra's --cfg and --info."""
        with _explained():
            if arguments.info:
                self.hydra.show_info(arguments.info, self.name, overrides)
            else:
                options = arguments.cfg, arguments.package, arguments.resolve
                self.hydra.show_cfg(self.name, overrides, *options)

    def rows(self) -> list[Axes]:
        """Each row of the sweep, with the axes that all rows share."""
        if self.name == "config":
            return [{}]
        primary = self.compose([])
        require(
            "rows" in primary, f"{self.name}.yaml must start with `defaults: [config, _self_]`."
        )
        common = parse_axes(f"{k}={v}" for k, v in (primary.hydra.sweeper.params or {}).items())
        return [common | parse_axes(row.split()) for row in primary.rows or [""]]

    def _job(self, choices: Mapping[str, str]) -> Composed:
        config = self.compose(spelled(choices))
        if config.pocket is True and config.data.name != "pocket":
            require(
                config.model.get("pocket"),
                "pocket=true needs a model with a pocket twin: one of the paper's image models.",
            )
            kept = {k: v for k, v in choices.items() if not k.startswith(("data.", "model."))}
            corruption = choices.get("corruption") or config.hydra.runtime.choices.corruption
            twin = {"model": config.model.pocket, "data": "pocket", "corruption": corruption}
            return self._job(kept | twin)
        launcher = config.hydra.launcher._target_.rpartition(".")[2]
        return Composed(spelled(choices), resolved(config), launcher)

    def _keys_for(self, choices: Mapping[str, str]) -> list[str]:
        """The keys that these choices' settings must be among."""
        groups = {key: value for key, value in choices.items() if self._options(key.lstrip("+"))}
        for key, value in groups.items():
            for option in value.strip("[]").split(","):
                require_choice(key, option.strip("'\" "), self._options(key.lstrip("+")))
        # Composing is slow, so only the groups that can bring one of these keys are chosen.
        owners = {key.lstrip("+").partition(".")[0] for key in choices if "." in key}
        owners |= {"data", "launcher"} if owners else set()  # these set keys of other groups
        chosen = tuple(spelled({k: v for k, v in groups.items() if k.lstrip("+") in owners}))
        if chosen not in self._keys:
            self._keys[chosen] = list(_dotted(OmegaConf.to_container(self.compose(list(chosen)))))
        return self._keys[chosen]

    def _fits(self, key: str, keys: list[str]) -> bool:
        bare = key.lstrip("+")
        is_addition = key.startswith("+") and "." in bare and bare.partition(".")[0] in keys
        return bare in keys or is_addition or bool(self._options(bare))

    def _options(self, group: str) -> list[str]:
        return [] if "." in group else self._group_options(group)


def resolved(config: DictConfig) -> Config:
    with _explained():
        own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        plain = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
    assert isinstance(plain, dict)
    return {str(key): value for key, value in plain.items()}


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except yaml.YAMLError as error:
        raise InputError(
            f"A config file is not valid YAML: {' '.join(str(error).split())}"
        ) from None
    except (HydraException, OmegaConfBaseException) as error:
        message = first_line(error).rpartition("InputError raised while resolving interpolation: ")
        key = getattr(error, "full_key", None)
        missing = "Missing mandatory value" in message[2]
        remedy = f"Give a value for {key}" + ", or choose a model" * (key == "model._target_")
        raise InputError(f"{remedy if missing else message[2]}.") from error


def _check_bases(jobs: list[Composed], typed: list[str]) -> None:
    bases = [c["base"] for _, c, _ in jobs if c["method"].get("base") == c["base"]]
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


def _dotted(node: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(node, dict):
        for key, value in node.items():
            yield f"{prefix}{key}"
            yield from _dotted(value, f"{prefix}{key}.")


def _unknown_key(key: str, known: set[str]) -> InputError:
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


def _check_user_folder(folder: Path) -> None:
    require(folder.is_dir(), f"There is no folder {folder}. Check --config-dir.")
    for path in (*folder.glob("*.y*ml"), *folder.glob("*/*.y*ml")):
        name = path.relative_to(folder)
        if path.suffix == ".yml":
            warnings.warn(f"{path} is ignored. Rename it to end in .yaml.", stacklevel=2)
        elif (ROOT / "conf" / name).exists() or (ROOT / "sweeps" / name).exists():
            warnings.warn(f"{path} loses to the built-in {name}. Rename it.", stacklevel=2)
