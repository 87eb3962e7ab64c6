"""A job as a Hydra launcher runs it, in a process of its own."""

import os
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from retta.cli.builder import build_job, build_logger
from retta.cli.composer import Composed, resolved
from retta.cli.targets import as_path
from retta.data.listing import FileLists
from retta.errors import InputError, require
from retta.locks import claim
from retta.runs.job import cache_in
from retta.runs.plan import plan
from retta.runs.signals import Interrupted
from retta.runs.worker import Failures, run_job


@dataclass(frozen=True)
class Task:
    folders: Sequence[Sequence[Path]]  # the episodes of each job, by its number
    group: str
    import_paths: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    lifeline: Path | None = None  # a lock; the job stops when the launching process lets it go

    def __call__(self, config: DictConfig) -> Failures:
        os.environ.update(self.environment)
        sys.path += self.import_paths
        if self.lifeline:
            threading.Thread(target=_stop_when_free, args=[self.lifeline], daemon=True).start()
        hydra = HydraConfig.get()
        composed = Composed(list(hydra.overrides.task), resolved(config))
        folders = self.folders[hydra.job.num]
        try:
            job = build_job(composed, FileLists(saved=cache_in(as_path(config.output))))
            episodes = [episode for episode in plan(job) if episode.folder in folders]
            require(episodes, "The weights or settings changed while the job was waiting to start.")
            return run_job(job, episodes, build_logger(composed.config, self.group))
        except InputError as error:  # such as a mount that has no locks on this node
            return dict.fromkeys(folders, str(error))
        except (KeyboardInterrupt, Interrupted):
            return dict.fromkeys(folders, "The job was stopped, or ran out of time and requeues.")


def _stop_when_free(lifeline: Path) -> None:
    with claim(lifeline, wait=True):
        os.kill(os.getpid(), signal.SIGINT)
