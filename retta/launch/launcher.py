"""The choice of a launcher, as a plain value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from retta.launch.request import Request

T = TypeVar("T")
Kind = Literal["serial", "local", "slurm"]


@dataclass(frozen=True)
class Launcher:
    kind: Kind = "serial"
    import_paths: Sequence[Path] = ()  # so that a job finds the modules that its command does
    splits: bool = False  # whether each episode is a job of its own
    jobs_per_gpu: int | None = None

    # On this machine.
    jobs: int | None = None  # the most at a time
    local_parameters: Mapping[str, Any] = field(default_factory=dict)  # for submitit's executor

    # On Slurm.
    request: Request = field(default_factory=Request)
    waits: bool = True
    poll_seconds: float = 20

    @property
    def pack_size(self) -> int:
        """How many jobs run at once in one Slurm job. One that has no GPU counts as having one."""
        return self.jobs_per_gpu * max(1, self.request.gpus) if self.jobs_per_gpu else 1

    def packs(self, jobs: Sequence[T]) -> list[Sequence[T]]:
        """Group neighbouring jobs into packs."""
        return [jobs[i : i + self.pack_size] for i in range(0, len(jobs), self.pack_size)]
