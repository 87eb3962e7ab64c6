"""The choice of a launcher, as a plain value."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Launcher:
    kind: str = "serial"  # or "local", "slurm" or "plugin"
    import_paths: Sequence[Path] = ()  # where the user's own modules lie
    options: Mapping[str, Any] = field(default_factory=dict)  # the `launcher` settings
    parameters: Mapping[str, Any] = field(default_factory=dict)  # for submitit's AutoExecutor
    plugin: Callable[[Path, Sequence[Any]], Sequence[Any]] | None = None  # of logs and tasks

    @property
    def splits(self) -> bool:
        """Whether each episode is a job of its own."""
        return bool(self.options.get("split"))
