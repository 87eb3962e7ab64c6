"""A job on its way to a process of its own."""

import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from retta.data.listing import FileLists
from retta.errors import InputError, first_line, require
from retta.runs.job import Failures, Job, run_job
from retta.runs.plan import Planner
from retta.runs.resources import Resources
from retta.runs.status import Status, note_failure, read_status
from retta.system import hardware
from retta.system.locks import claim
from retta.system.optional import import_optional
from retta.system.signals import Interrupted, Signals


@dataclass(frozen=True)
class Task:
    experiment: Path  # its pickle, which can be opened only once the user's modules can be found
    identities: Mapping[Path, str]  # of its episodes, by their folders
    group: str
    import_paths: Sequence[Path]
    environment: Mapping[str, str] = field(default_factory=dict)
    lifeline: Path | None = None  # a lock; the job stops when the launching process lets it go

    @property
    def logs(self) -> Path:
        return self.experiment.parent

    def __call__(self) -> Failures:
        if self.lifeline:
            threading.Thread(target=_stop_when_free, args=[self.lifeline], daemon=True).start()
        os.environ.update(self.environment)
        sys.path += map(str, self.import_paths)
        hardware.keep_freed_memory()
        try:
            return self._run()
        except InputError as error:  # such as a mount that has no locks on this node
            cause = str(error)
        except (KeyboardInterrupt, Interrupted):
            cause = "The job was stopped, or ran out of time and requeues."
            return dict.fromkeys(self.identities, cause)
        except Exception as error:  # such as a module that this node lacks
            traceback.print_exc()
            cause = f"{type(error).__name__}: {first_line(error)}. See {self.logs}"
        for folder in self.identities:
            note_failure(folder, cause)
        return dict.fromkeys(self.identities, cause)

    def checkpoint(self) -> Any:
        """Return what submitit is to requeue. The episodes have checkpoints of their own."""
        return import_optional("submitit", "This launcher").helpers.DelayedSubmission(self)

    def _run(self) -> Failures:
        experiment = pickle.loads(self.experiment.read_bytes())
        resources = Resources(FileLists(saved=experiment.cache))
        planned = Planner(resources).plan(experiment)
        episodes = [each for each in planned if each.identity in self.identities.values()]
        require(
            episodes,
            "The weights, data or code changed while the job was waiting. Run the command again. "
            "If this Python session began before the edit, restart it.",
        )
        # One Ctrl-C reaches a job from the terminal, from submitit and by the lifeline.
        signals = Signals(echo_seconds=5)
        return run_job(Job(experiment, episodes), resources, self.group, signals=signals)


def task_of(job: Job, file: Path, group: str, import_paths: Sequence[Path]) -> Task:
    experiment = job.for_another_process()
    try:  # cloudpickle takes lambdas, and classes from a notebook
        file.write_bytes(import_optional("cloudpickle", "This launcher").dumps(experiment))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(
            f"An object of yours cannot be sent to another process: {first_line(error)}. "
            "Use launcher=serial, or make that object inside your own class."
        ) from error
    identities = {episode.folder: episode.identity for episode in job.episodes}
    return Task(file, identities, group, import_paths)


def threads_for(jobs: int) -> str:
    """Return OMP_NUM_THREADS for each of so many jobs side by side. The user's value stands."""
    return os.environ.get("OMP_NUM_THREADS") or str(max(1, hardware.usable_cores() // jobs))


def settled(task: Task, failures: Failures) -> Failures:
    """Give each unfinished episode of a job that has ended a cause, here and on the disk."""
    causes = Failures()
    for folder in task.identities:
        status = read_status(folder) or Status("waiting", folder.name, "")
        if status.state != "done":
            noted = status.detail if status.state == "failed" else "Its job ended early."
            causes[folder] = failures.get(folder) or f"{noted} See {task.logs}"
            note_failure(folder, causes[folder])
    return causes


def _stop_when_free(lifeline: Path) -> None:
    with claim(lifeline, wait=True):
        os.kill(os.getpid(), signal.SIGINT)
