"""The choice of a launcher, as a plain value."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

Item = TypeVar("Item")


@dataclass(frozen=True)
class Launcher:
    kind: str = "serial"  # or "local", "slurm" or "plugin"
    import_paths: Sequence[Path] = ()  # where the user's own modules lie
    options: Mapping[str, Any] = field(default_factory=dict)  # the `launcher` settings
    parameters: Mapping[str, Any] = field(default_factory=dict)  # for submitit's AutoExecutor
    plugin: Callable[[Path, Sequence[Any]], Sequence[Any]] | None = None  # of logs and tasks
    gpus: int = 0  # of each Slurm job

    @property
    def splits(self) -> bool:
        """Whether each episode is a job of its own."""
        return bool(self.options.get("split"))

    @property
    def jobs_per_gpu(self) -> int | None:
        return self.options.get("jobs_per_gpu")

    @property
    def pack_size(self) -> int:
        """How many jobs run at once in one Slurm job. One that has no GPU counts as having one."""
        return self.jobs_per_gpu * max(1, self.gpus) if self.jobs_per_gpu else 1

    def packs(self, jobs: Sequence[Item]) -> list[Sequence[Item]]:
        """Neighbours go together."""
        return [jobs[i : i + self.pack_size] for i in range(0, len(jobs), self.pack_size)]
