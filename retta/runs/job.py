"""A job runs those episodes of one experiment that are unfinished and that no one else holds."""

import time
import traceback
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from retta.errors import InputError, first_line, require
from retta.records.predictions import inputs_file, write_inputs
from retta.runs import devices
from retta.runs.cells import Episode
from retta.runs.experiment import Experiment
from retta.runs.loop import Loop
from retta.runs.pace import Clock
from retta.runs.repeatable import repeatable_kernels
from retta.runs.resources import Resources
from retta.runs.scoring.late_metrics import add_late_metrics
from retta.runs.status import lock_of, note_running, note_status
from retta.streams.decoding import KILLED_WORKER_ADVICE, is_killed_worker
from retta.system import hardware
from retta.system.calls import call_offering
from retta.system.hashing import digest
from retta.system.locks import claim
from retta.system.signals import Signals

Failures = dict[Path, str]  # the cause, by the episode's folder

_LOST = (
    "After that CUDA error this process cannot use its GPU, so it stops here. The same command "
    "continues, and with launcher=local such an error ends only its own job."
)


class Job(NamedTuple):
    experiment: Experiment
    episodes: Sequence[Episode]

    def for_another_process(self) -> Experiment:
        """Return the experiment with its code's digests, which objects lose when they travel."""
        return replace(self.experiment, code=self.episodes[0].request.code)


def without_repeats(jobs: Sequence[Job]) -> list[Job]:
    """Leave each episode to one job: the first of those that ask the most of it."""
    chosen: dict[tuple[Path, str], Episode] = {}
    for experiment, episodes in jobs:
        for episode in episodes:
            work = experiment.output, episode.identity
            earlier = chosen.setdefault(work, episode)
            if not earlier.request.covers(episode.request):
                require(
                    episode.request.covers(earlier.request),
                    "Two jobs differ only in what they measure or save, so they have the same "
                    "cells. Ask for all of it in one job, with a name for each metric.",
                )
                chosen[work] = episode
    require(
        len({episode.folder for episode in chosen.values()}) == len(chosen),
        "Two jobs differ only in the data they read, or in their code. Run them apart, each with "
        "its own data.name=NAME, scenario.name=NAME or method.name=NAME.",
    )
    kept = {id(episode) for episode in chosen.values()}
    distinct = (Job(job.experiment, [e for e in job.episodes if id(e) in kept]) for job in jobs)
    return [job for job in distinct if job.episodes]


def run_job(
    job: Job,
    resources: Resources,
    group: str = "",
    keep_going: bool = True,
    signals: Signals | None = None,
    clock: Clock = time.monotonic,
) -> Failures:
    """Run a job, and return when each of its episodes is finished or has failed here.

    `group` names the sweep to a logger. Without `keep_going`, the first failure is raised.
    """
    (experiment, episodes), signals, failures = job, signals or Signals(), Failures()
    logger = call_offering(experiment.logger, group=group)

    @cache
    def loop() -> Loop:
        # Jobs over other domains can start with the same episode, so each has its own file.
        job_id = digest([episode.folder.name for episode in episodes])[:8]
        id_file = episodes[0].folder / f"run-{job_id}.json"
        severity = f" severity {level}" if (level := experiment.domains[0].severity) else ""
        name = f"{experiment.settings['method']['name']}{severity} seed {experiment.seed}"
        logger.start(id_file, name, episodes[0].cells[0].settings, experiment.output)
        return Loop(experiment, resources, signals, logger, clock)

    def finish(episode: Episode) -> None:
        if add_late_metrics(experiment, episode):
            logger.say(f"{episode.title} has its new metrics, from the logits that it kept")
            return
        with repeatable_kernels(experiment.deterministic):
            loop().run(episode, [each for each in waiting if each.folder not in begun])

    def attempt(episode: Episode) -> bool:
        """Run an episode if it is unfinished. Return False if another job holds it."""
        with claim(lock_of(episode.folder)) as is_ours:
            if is_ours and not episode.is_finished():
                note_running(episode.folder)
                begun.add(episode.folder)
                try:
                    episode.require_folder()
                    finish(episode)
                except BaseException as error:  # a plugin's sys.exit must not end the sweep
                    if signals.stopping:
                        note_status(episode.folder, state="waiting", detail="interrupted")
                        raise
                    failures[episode.folder] = cause = _explain(error, episode.folder)
                    note_status(episode.folder, state="failed", detail=cause)
                    if not keep_going:
                        raise
                    if devices.is_gpu_lost():
                        message = f"{episode.title} failed: {cause}\n{_LOST}"
                        raise devices.GpuLost(message) from error
                else:
                    note_status(episode.folder, state="done", detail="", saved="")
                    enter_in_ledger(Job(experiment, [episode]), resources)
        return is_ours

    waiting = [episode for episode in episodes if not episode.is_finished()]
    announced, begun = False, set[Path]()
    with signals.held():
        try:
            while waiting := [episode for episode in waiting if not attempt(episode)]:
                if not announced:
                    logger.say(f"Waiting for another job, which holds {waiting[0].title}")
                    announced = True
                signals.deliver()
                time.sleep(0.5)
        finally:
            logger.finish([record for episode in episodes for record in episode.records()])
        signals.deliver()
    return failures


def update_finished(job: Job, resources: Resources) -> None:
    """Give a job's finished cells today's columns of their manifests, and enter them."""
    for cell in (cell for episode in job.episodes for cell in episode.cells):
        if cell.inputs.columns and inputs_file(cell.folder):
            with suppress(OSError):  # the folder may be someone else's
                write_inputs(cell.folder, job.experiment.output, cell.inputs)
    enter_in_ledger(job, resources)


def enter_in_ledger(job: Job, resources: Resources) -> None:
    """Add a job's finished episodes to its ledger, if it has one."""
    if not (path := job.experiment.ledger):
        return
    finished = (episode for episode in job.episodes if episode.is_finished())
    try:
        resources.ledger(path).add([r for episode in finished for r in episode.finished_records()])
    except OSError as error:  # no reason to stop, since the folders hold the work
        warnings.warn(
            f"The ledger {path} could not be written: {error.strerror}. Once that is mended, the "
            "same command enters the finished cells.",
            stacklevel=2,
        )


def joined(failures: Iterable[Failures]) -> Failures:
    return {folder: cause for each in failures for folder, cause in each.items()}


def _explain(error: BaseException, folder: Path) -> str:
    if hardware.is_out_of_memory(error):
        return hardware.OUT_OF_MEMORY_ADVICE
    if isinstance(error, InputError):
        return str(error)
    if is_killed_worker(error):
        return KILLED_WORKER_ADVICE
    if isinstance(error, OSError):
        return f"{first_line(error)}. Check the disk's space and permissions, then run it again."
    with suppress(OSError):
        (folder / "traceback.txt").write_text("".join(traceback.format_exception(error)))
    return f"{type(error).__name__}: {first_line(error)}. See {folder / 'traceback.txt'}"
