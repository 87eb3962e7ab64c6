"""Hydra's store of config files, made to read each once however many jobs a sweep composes."""

import copy
import pickle
from typing import Self

from hydra._internal.config_repository import ConfigRepository
from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.config_source import ConfigResult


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
        """Hydra takes a copy for each job, only to replace its list of sources."""
        return copy.copy(self)
