"""The one evaluation loop: it takes an episode from wherever it stands to its end."""

import copy
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from torch import Tensor
from tqdm import tqdm

from retta import records
from retta.errors import first_line
from retta.files import write_atomically
from retta.hashing import derive_seed
from retta.models.checkpoints import weights_file
from retta.runs import checkpoints, hardware
from retta.runs.fisher import shared_fisher
from retta.runs.job import Job, needs_of
from retta.runs.loggers import Logger
from retta.runs.plan import Episode
from retta.runs.signals import Signals
from retta.runs.stream import Stream
from retta.runs.tally import Progress, Tally, journals_of


class Evaluation:
    """A job's model and method, on their device."""

    def __init__(self, job: Job, signals: Signals, logger: Logger) -> None:
        self.job, self.signals, self.logger = job, signals, logger
        self.classifier = copy.deepcopy(job.load_classifier())
        if job.data.outputs:
            self.classifier.keep_outputs(job.data.outputs)
        self.classifier.to(hardware.resolve_device(job.device))
        self.learner = job.make_learner(self.classifier)
        shared = {}
        if job.fisher_samples:
            shared["fisher"] = shared_fisher(job, self.classifier, self.learner, signals)
        self.method = job.make_method(self.learner, **shared)

    def run(self, episode: Episode) -> None:
        self.learner.reset()
        self.learner.seed = derive_seed(self.job.seed, "method", *episode.cells[0].stage)
        progress, sums = self._resume(episode)
        while progress.cell < len(episode.cells):
            tally = self._tally(episode, progress)
            if sums:
                tally.scores.load(sums)
            self._stream(episode, tally)
            self._finish(episode, tally)
            progress, sums = (
                Progress(progress.cell + 1, counts_at_start={**self.learner.counts}),
                {},
            )
        checkpoints.discard(episode.folder)

    def _stream(self, episode: Episode, tally: Tally) -> None:
        device, stream, start = self.learner.device, tally.stream, tally.progress.step
        title = f"{self.job.settings['method']['name']} {tally.cell.stage.corruption}"
        saved_at = time.monotonic()
        with tqdm(desc=title, total=len(stream), initial=start, leave=False, disable=None) as bar:
            for batch in stream.batches(start, device, self.job.workers):
                logits = None
                if batch.inputs is not None:
                    inputs = self.classifier.prepare(batch.inputs.to(device, non_blocking=True))
                    logits = self.method(inputs)
                if row := tally.add(batch, logits):
                    self.logger.step(tally.cell.stage, row)
                if (accuracy := tally.scores.percent("top1")) is not None:
                    bar.set_postfix_str(f"accuracy {accuracy:.1f}%", refresh=False)
                bar.update()
                stopping = bool(self.signals.pending)
                if stopping or time.monotonic() - saved_at >= self.job.checkpoint_seconds:
                    self._save(episode, tally)
                    saved_at = time.monotonic()
                if stopping:
                    self.signals.deliver()

    def _tally(self, episode: Episode, progress: Progress) -> Tally:
        job, cell, classifier = self.job, episode.cells[progress.cell], self.classifier
        samples = job.data.open(needs_of(classifier), cell.stage.corruption, job.severity, job.seed)
        order = job.scenario.indices(samples, cell.stage, job.seed, job.samples)
        stream = Stream(samples, order, job.batch_size, classifier.input.encode, job.skip_damaged)
        classes = len(job.data.outputs or range(classifier.classes))
        (cell.folder / records.RESULT).unlink(missing_ok=True)  # its journals are about to change
        return Tally(job, cell, stream, self.learner, classes, progress)

    def _finish(self, episode: Episode, tally: Tally) -> None:
        accuracy = tally.scores.percent("top1")
        outcome = "has no labels to score" if accuracy is None else f"scored {accuracy:.2f}%"
        try:
            if self.job.save_weights:
                weights = weights_file(self.classifier.trained)
                write_atomically(tally.cell.folder / records.WEIGHTS, weights)
            tally.finish()
        except OSError as error:
            raise OSError(f"It {outcome}, but could not be saved: {first_line(error)}") from error
        part = f" ({tally.cell.folder.name})" * (len(episode.cells) > 1)
        self.logger.say(f"{episode.title}{part} {outcome} in {tally.progress.seconds:.1f} s")

    def _save(self, episode: Episode, tally: Tally) -> None:
        tally.flush()
        parts = {"learner": self.learner.state_dict(), "scores": tally.scores.sums}
        state = {f"{part}/{k}": v for part, items in parts.items() for k, v in items.items()}
        checkpoints.save(episode.folder, episode.identity, asdict(tally.progress), state)

    def _resume(self, episode: Episode) -> tuple[Progress, Mapping[str, Tensor]]:
        """Load the latest checkpoint whose earlier results and journals are all still there."""
        for facts, state in checkpoints.intact(episode.folder):
            progress = Progress(**facts)
            folder, sizes = episode.cells[progress.cell].folder, progress.journal_sizes
            if all(cell.record() for cell in episode.cells[: progress.cell]) and all(
                name in sizes and _size(folder / name) >= sizes[name]
                for name in journals_of(self.job)
            ):
                self.learner.load_state_dict(_section(state, "learner/"))
                self.logger.say(f"{episode.title} resumes after step {progress.step}")
                return progress, _section(state, "scores/")
        return Progress(), {}


def _section(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else -1
