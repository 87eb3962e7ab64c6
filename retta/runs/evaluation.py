"""The one evaluation loop: it takes an episode from wherever it stands to its end."""

import copy
import math
import time
from collections.abc import Mapping

from torch import Tensor
from tqdm import tqdm

from retta import records
from retta.errors import first_line
from retta.files import size_of, write_atomically
from retta.hashing import derive_seed
from retta.models.checkpoints import weights_file
from retta.runs import checkpoints, devices
from retta.runs.behind import Behind, Notes
from retta.runs.cells import Episode
from retta.runs.claims import note_status
from retta.runs.fisher import shared_fisher
from retta.runs.job import Job
from retta.runs.loggers import Logger
from retta.runs.plan import open_stream, stream_length
from retta.runs.results import write_result
from retta.runs.signals import Signals
from retta.runs.stream import Batch
from retta.runs.tally import LegTally, Progress, journals_of

_MOST_TIME_SAVING = 0.05  # the share of a run that its checkpoints may take


class Evaluation:
    """A job's model and method, on their device."""

    def __init__(self, job: Job, signals: Signals, logger: Logger) -> None:
        self.job, self.signals, self.logger = job, signals, logger
        self.classifier = copy.deepcopy(job.load_classifier())
        if job.data.outputs:
            self.classifier.keep_outputs(job.data.outputs)
        device = devices.resolve_device(job.device)
        devices.make_current(device)
        self.classifier.to(device)
        self.learner = job.make_learner(self.classifier)
        self.learner.expected_inputs = stream_length(job, self.classifier)
        logger.say(devices.announcement(device, self.learner.precision))
        shared = {}
        if job.fisher_samples:
            shared["fisher"] = shared_fisher(job, self.classifier, self.learner, signals)
        self.method = job.make_method(self.learner, **shared)

    def run(self, episode: Episode) -> None:
        self.learner.reset()
        self.learner.seed = derive_seed(self.job.seed, "method", *episode.cells[0].stage.name)
        progress, sums = self._resume(episode)
        while progress.leg < len(episode.legs):
            tally = self._tally(episode, progress)
            for number, own in enumerate(tally.cells if sums else ()):
                own.scores.load(_section(sums, f"{number}/"))
            self._stream(episode, tally)
            self._finish(episode, tally)
            progress, sums = Progress(progress.leg + 1, counts_at_start={**self.learner.counts}), {}
        checkpoints.discard(episode.folder)

    def _stream(self, episode: Episode, tally: LegTally) -> None:
        device, stream, start = self.learner.device, tally.stream, tally.progress.step
        names = {own.cell.stage.corruption for own in tally.cells}
        title = f"{self.job.settings['method']['name']} {'mixed' if len(names) > 1 else min(names)}"
        bar = tqdm(desc=title, total=len(stream), initial=start, leave=False, disable=None)

        def score(batch: Batch, logits: Tensor | None, notes: Notes) -> None:
            for stage, row in tally.add(batch, logits, notes):
                self.logger.step(stage, row)
            if (accuracy := tally.accuracy()) is not None:
                bar.set_postfix_str(f"accuracy {accuracy:.1f}%", refresh=False)
            bar.update()

        save_at = time.monotonic() + self.job.checkpoint_seconds
        with bar, Behind(score, device) as scoring:
            for batch in stream.batches(start, device, self.job.workers):
                logits = None
                if batch.inputs is not None:
                    inputs = self.classifier.prepare(batch.inputs.to(device, non_blocking=True))
                    logits = self.method(inputs)
                scoring.add(batch, logits, self.learner.notes)
                stopping, now = bool(self.signals.pending), time.monotonic()
                if stopping or now >= save_at:
                    scoring.catch_up()
                    self._save(episode, tally)
                    if stopping:
                        self.signals.deliver()
                    save_at = time.monotonic() + self._pause(time.monotonic() - now)

    def _pause(self, seconds_to_save: float) -> float:
        """Until the next checkpoint. Only checkpoint_seconds=0 gets one per step at any cost."""
        asked = self.job.checkpoint_seconds
        return asked and max(asked, seconds_to_save / _MOST_TIME_SAVING)

    def _tally(self, episode: Episode, progress: Progress) -> LegTally:
        job, cells = self.job, episode.legs[progress.leg]
        stream = open_stream(job, self.classifier, [cell.stage for cell in cells])
        classes = len(job.data.outputs or range(self.classifier.classes))
        if not job.save_predictions:
            for cell in cells:
                cell.drop_unless_whole(records.PREDICTIONS)
        return LegTally(job, cells, stream, self.learner, classes, progress)

    def _finish(self, episode: Episode, tally: LegTally) -> None:
        accuracy = tally.accuracy()
        outcome = "has no labels to score" if accuracy is None else f"scored {accuracy:.2f}%"
        try:
            tally.flush()
            for own in tally.cells:
                if self.job.save_weights:
                    weights = weights_file(self.classifier.trained)
                    write_atomically(own.cell.folder / records.WEIGHTS, weights)
                write_result(self.job, tally, own)
        except OSError as error:
            raise OSError(f"It {outcome}, but could not be saved: {first_line(error)}") from error
        part = f" ({tally.cells[0].cell.stage.title})" * (len(episode.legs) > 1)
        self.logger.say(f"{episode.title}{part} {outcome} in {tally.progress.seconds:.1f} s")

    def _save(self, episode: Episode, tally: LegTally) -> None:
        tally.flush()
        parts = {f"scores/{number}": own.scores.sums for number, own in enumerate(tally.cells)}
        parts["learner"] = self.learner.state_dict()
        state = {f"{part}/{k}": v for part, items in parts.items() for k, v in items.items()}
        checkpoints.save(episode.folder, episode.identity, tally.progress.as_facts(), state)
        part = f" of part {tally.progress.leg + 1}" * (len(episode.legs) > 1)
        note_status(episode.folder, saved=f"step {tally.progress.step}/{len(tally.stream)}{part}")

    def _resume(self, episode: Episode) -> tuple[Progress, Mapping[str, Tensor]]:
        """Load the latest checkpoint whose earlier results and journals are all still there."""
        for facts, state in checkpoints.intact(episode.folder):
            progress = Progress.from_facts(facts)
            earlier = (cell for leg in episode.legs[: progress.leg] for cell in leg)
            if all(cell.record() for cell in earlier) and all(
                size_of(cell.folder / name) >= own.journal_sizes.get(name, math.inf)
                for cell, own in zip(episode.legs[progress.leg], progress.cells, strict=True)
                for name in journals_of(self.job)
            ):
                self.learner.load_state_dict(_section(state, "learner/"))
                self.logger.say(f"{episode.title} resumes after step {progress.step}")
                return progress, _section(state, "scores/")
        return Progress(), {}


def _section(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
