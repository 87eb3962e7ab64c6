"""Hydra, set up for retta's files and a user's. Only its public calls are used."""

import copy
import logging
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import ClassVar

import hydra
import yaml
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf

from retta.config.trees import Config
from retta.errors import InputError, first_line, require_choice
from retta.system.hashing import digest

# conf/ and sweeps/ lie inside the installed package, and beside it in a checkout.
_PACKAGE = Path(__file__).resolve().parent.parent
ROOT = _PACKAGE if (_PACKAGE / "conf" / "config.yaml").is_file() else _PACKAGE.parent

_HYDRA_VERSION = "1.3"
Answers = dict[tuple[str, ...], bytes]  # pickled, which is the quickest way to a fresh copy
Groups = dict[str, list[str]]  # the options of each


class Loader:
    """Composes from the built-in files, and then from those in a user's folder.

    Hydra takes a tenth of a second to compose, so its answers are kept. A loader lasts for one
    command. An answer from built-in files alone outlasts it, for as long as none of them is edited.
    """

    def __init__(self, user_folder: Path | None = None) -> None:
        self._folders = [ROOT / "sweeps", *([user_folder] if user_folder else [])]
        self._answers = Answers()
        self._built_in_answers, built_in_groups = _answers_from(_digest_of_built_in_files())
        self._options = Groups() if user_folder else built_in_groups

    def compose(self, name: str, overrides: Sequence[str]) -> DictConfig:
        """Return a new, unresolved configuration, with Hydra's own node."""
        if not (is_built_in(name) and all(map(_chooses_built_in_option, overrides))):
            return self._kept_in(self._answers, name, overrides)
        # A built-in method sets only `method` and `base`, and of the other groups only the data
        # can choose one of those. So M methods on N models take M + N answers, and not M × N.
        of_method = [text for text in overrides if text.startswith(("method=", "base="))]
        others = [text for text in overrides if text not in of_method]
        config = self._kept_in(self._built_in_answers, name, others)
        if of_method:
            of_method += [text for text in others if text.startswith("data=")]
            chosen = self._kept_in(self._built_in_answers, name, of_method)
            for group in ("method", "base"):
                config[group] = chosen[group]
                config.hydra.runtime.choices[group] = chosen.hydra.runtime.choices[group]
        return config

    def options(self, group: str) -> list[str]:
        if group not in self._options:
            with self._hydra():
                self._options[group] = (
                    GlobalHydra.instance().config_loader().get_group_options(group)
                )
        return self._options[group]

    def groups(self) -> list[str]:
        with self._hydra():
            found = GlobalHydra.instance().config_loader().list_groups("")
        return [group for group in found if group != "hydra" and self.options(group)]

    def answer(self, name: str, arguments: Sequence[str]) -> None:
        """Let Hydra's own command line answer a question, such as --info."""
        application = hydra.main(str(ROOT / "conf"), name, _HYDRA_VERSION)(lambda config: None)
        usual_argv = sys.argv
        handlers, level = list(logging.root.handlers), logging.root.level  # it prints by logging
        sys.argv = [usual_argv[0], *arguments]
        try:
            with _in_place_of_callers_hydra(self._folders):
                application()
        except SystemExit as stop:
            if stop.code:
                raise
        finally:
            sys.argv = usual_argv
            logging.root.handlers = handlers
            logging.root.setLevel(level)

    def _kept_in(self, answers: Answers, name: str, overrides: Sequence[str]) -> DictConfig:
        if (name, *overrides) not in answers:
            answers[name, *overrides] = pickle.dumps(self._compose(name, overrides))
        return pickle.loads(answers[name, *overrides])

    def _compose(self, name: str, overrides: Sequence[str]) -> DictConfig:
        try:
            with self._hydra():
                config = hydra.compose(name, list(overrides), return_hydra_config=True)
        except yaml.YAMLError as error:
            detail = " ".join(str(error).split())
            raise InputError(f"A config file is not valid YAML: {detail}") from None
        except MissingConfigException as error:
            raise self._missing(error) from None
        except (HydraException, ValueError) as error:
            raise InputError(f"{first_line(error.__cause__ or error)}.") from error
        OmegaConf.set_struct(config, False)
        return config

    def _missing(self, error: MissingConfigException) -> InputError:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        if option.startswith("submitit"):
            return InputError(
                "launcher=local and launcher=slurm need the hydra-submitit-launcher package. "
                "Use launcher=serial, or install it: pip install 'hydra-submitit-launcher<1.3'"
            )
        if group and self.options(group):
            require_choice(group, option, self.options(group))
        return InputError(f"{first_line(error)}.")

    @contextmanager
    def _hydra(self) -> Iterator[None]:
        with _in_place_of_callers_hydra(self._folders):
            hydra.initialize_config_dir(str(ROOT / "conf"), "retta", _HYDRA_VERSION)
            yield


def is_built_in(name: str) -> bool:
    """Return whether -cn NAME is one of retta's own files."""
    return name == "config" or (ROOT / "sweeps" / f"{name}.yaml").is_file()


def built_in_options(group: str) -> dict[str, Config]:
    """Return what each option's own file says, without the files that it includes."""
    paths = sorted((ROOT / "conf" / group).glob("*.yaml"))
    return {path.stem: _parsed(path.read_text("utf-8")) for path in paths}


class _Folders(SearchPathPlugin):
    """Adds folders after conf/. Unlike `hydra.searchpath`, they can hold the primary file."""

    current: ClassVar[Sequence[Path]] = ()  # none while a caller's Hydra runs

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for folder in self.current:
            search_path.append(folder.name, f"file://{folder}")


@contextmanager
def _in_place_of_callers_hydra(folders: Sequence[Path]) -> Iterator[None]:
    """Set aside the process's one Hydra, which a user's own application may hold."""
    callers_hydra = GlobalHydra.instance().hydra
    callers_job = copy.deepcopy(JobRuntime().conf)
    callers_version = VersionBase.instance().version_base
    GlobalHydra.instance().clear()
    Plugins.instance().register(_Folders)
    _Folders.current = folders
    try:
        yield
    finally:
        _Folders.current = ()
        GlobalHydra.instance().clear()
        if callers_hydra:
            GlobalHydra.instance().initialize(callers_hydra)
        JobRuntime().conf = callers_job
        VersionBase.instance().version_base = callers_version


@cache
def _answers_from(files_digest: str) -> tuple[Answers, Groups]:
    return {}, {}


@cache
def _parsed(text: str) -> Config:
    return yaml.safe_load(text)


def _digest_of_built_in_files() -> str:
    paths = [*(ROOT / "conf").rglob("*.yaml"), *(ROOT / "sweeps").glob("*.yaml")]
    return digest({str(path): path.read_text("utf-8") for path in paths})


def _chooses_built_in_option(override: str) -> bool:
    if override.startswith("~"):  # it takes no option of that group
        return True
    group, _, options = override.partition("=")
    names = options.strip("[]").split(",")
    return all((ROOT / "conf" / group / f"{name}.yaml").is_file() for name in names)
