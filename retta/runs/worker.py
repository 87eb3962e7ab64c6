"""Running one job: each of its episodes that is not finished and that no one else holds."""

import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from retta.errors import InputError, first_line
from retta.hashing import digest
from retta.locks import claim
from retta.runs import hardware
from retta.runs.cells import Episode
from retta.runs.claims import lock_of, note_running, note_status
from retta.runs.decoding import KILLED_WORKER_ADVICE, is_killed_worker
from retta.runs.evaluation import Evaluation
from retta.runs.job import Job
from retta.runs.loggers import Logger
from retta.runs.signals import Signals

Failures = dict[Path, str]  # the cause, by the episode's folder


def run_job(job: Job, episodes: Sequence[Episode], logger: Logger) -> Failures:
    """Returns when each episode is finished or has failed here; one failure spares the rest."""
    hardware.keep_freed_memory()
    signals, failures = Signals(), Failures()

    @cache
    def evaluation() -> Evaluation:
        # Jobs over other corruptions can start with the same episode, so each has its own file.
        job_id = digest([episode.folder.name for episode in episodes])[:8]
        id_file = episodes[0].folder / f"run-{job_id}.json"
        name = f"{job.settings['method']['name']} severity {job.severity} seed {job.seed}"
        logger.start(id_file, name, episodes[0].cells[0].settings, job.output)
        return Evaluation(job, signals, logger)

    def attempt(episode: Episode) -> bool:
        """False if another job holds the episode."""
        with claim(lock_of(episode.folder)) as is_ours:
            if is_ours and not episode.is_finished():
                note_running(episode.folder)
                try:
                    episode.require_same_data()
                    evaluation().run(episode)
                except BaseException as error:  # a plugin's sys.exit must not end the sweep
                    if signals.stopping:
                        note_status(episode.folder, state="waiting", detail="interrupted")
                        raise
                    failures[episode.folder] = cause = _explain(error, episode.folder)
                    note_status(episode.folder, state="failed", detail=cause)
                else:
                    note_status(episode.folder, state="done", detail="", saved="")
        return is_ours

    waiting = [episode for episode in episodes if not episode.is_finished()]
    announced = False
    with signals.held():
        try:
            while waiting := [episode for episode in waiting if not attempt(episode)]:
                if not announced:
                    logger.say(f"Waiting for another job, which holds {waiting[0].title}")
                    announced = True
                signals.deliver()
                time.sleep(0.5)
        finally:
            results = (cell.record() for episode in episodes for cell in episode.cells)
            logger.finish([record for record in results if record])
        signals.deliver()
    return failures


def _explain(error: BaseException, folder: Path) -> str:
    if isinstance(error, InputError):
        return str(error)
    if hardware.is_out_of_memory(error):
        return hardware.OUT_OF_MEMORY_ADVICE
    if is_killed_worker(error):
        return KILLED_WORKER_ADVICE
    if isinstance(error, OSError):
        return f"{first_line(error)}. Check the disk's space and permissions, then run it again."
    with suppress(OSError):
        (folder / "traceback.txt").write_text("".join(traceback.format_exception(error)))
    return f"{type(error).__name__}: {first_line(error)}. See {folder / 'traceback.txt'}"
