"""Every private call into Hydra and OmegaConf.

Hydra's public `compose` works through one instance per process, which a user's own Hydra
application already holds, and it reads every file again on each call. Its command-line parser,
its help and its launcher plugins have no public interface apart from `hydra.main`.
"""

import argparse
import copy
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime, setup_globals
from hydra.plugins.config_source import ConfigResult
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig
from omegaconf.basecontainer import BaseContainer

from retta.config import resolvers


def argument_parser() -> argparse.ArgumentParser:
    return get_args_parser()


@contextmanager
def own_resolvers() -> Iterator[None]:
    """OmegaConf has one table of resolvers per process, and a caller's may use the same names."""
    callers = dict(BaseContainer._resolvers)
    try:
        setup_globals()
        resolvers.register()
        yield
    finally:
        BaseContainer._resolvers.clear()
        BaseContainer._resolvers.update(callers)


class Loader:
    """Composes the config `name` from these folders. An earlier folder's file wins."""

    def __init__(self, name: str, folders: Sequence[Path]) -> None:
        search_path = create_config_search_path(str(folders[0]))
        for folder in folders[1:]:
            search_path.prepend(folder.name, f"file://{folder}", SearchPathQuery("schema"))
        self.name, self._loader = name, ConfigLoaderImpl(search_path)
        self._loader.repository = ReadOnceRepository(search_path)

    def options(self, group: str) -> list[str]:
        return self._loader.get_group_options(group)

    def compose(self, overrides: Sequence[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        named = JobRuntime().conf
        try:
            JobRuntime().conf = DictConfig({"name": "retta"})
            return self._loader.load_configuration(self.name, list(overrides), mode)
        finally:
            JobRuntime().conf = named

    def application(self) -> Hydra:
        """For --help and its like. It changes the process's Hydra, so it is not for the library."""
        return Hydra("retta", self._loader)

    def launch(self, overrides: Sequence[str], tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        """Run the tasks on a launcher plugin that is not submitit's, such as joblib's."""
        config = self.compose(overrides, RunMode.MULTIRUN)
        context = HydraContext(self._loader, Callbacks(config))
        with own_resolvers():
            launcher = Plugins.instance().instantiate_launcher(
                context, lambda _: tasks[HydraConfig.get().job.num](), config
            )
            return [each.return_value for each in launcher.launch([[]] * len(tasks), 0)]


class ReadOnceRepository(ConfigRepository):
    def __init__(self, search_path: ConfigSearchPath) -> None:
        super().__init__(search_path)
        # Composing alters what it is given, and unpickling is the quickest way to a fresh copy.
        self._pickled: dict[tuple[str, ...], bytes] = {}

    def load_config(self, config_path: str) -> ConfigResult | None:
        key = (config_path, *(source.full_path() for source in self.sources))
        if key not in self._pickled:
            self._pickled[key] = pickle.dumps(super().load_config(config_path))
        return pickle.loads(self._pickled[key])

    def __deepcopy__(self, memo: object) -> Self:
        """Hydra takes a copy each time, only to replace its list of sources."""
        return copy.copy(self)
