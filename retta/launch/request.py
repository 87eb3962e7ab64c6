"""What each Slurm job asks for, as a plain value."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Request:
    options: Mapping[str, object] = field(default_factory=dict)  # by sbatch's names; True is a flag
    gpus: int = 0  # as many as those options ask for
    memory_gb: float | None = None
    minutes: int = 60
    warning_seconds: int = 120
    requeues: int = 0
    array_width: int = 256
    setup: Sequence[str] = ()  # shell lines
    stderr_to_stdout: bool = False

    def sbatch_options(self) -> dict[str, object]:
        """Return all the options of the job's script, but those that name its array and logs."""
        limits: dict[str, object] = {"time": self.minutes}
        if self.memory_gb is not None:
            limits["mem"] = f"{self.memory_gb}GB"
        return limits | dict(self.options)

    def command_line(self) -> str:
        """Spell those options as sbatch takes them, with the signal that warns of the limit."""
        options = {"signal": f"USR2@{self.warning_seconds}"} | self.sbatch_options()
        return " ".join(
            f"--{name}" if value is True else f"--{name}={shlex.quote(str(value))}"
            for name, value in sorted(options.items())
        )
