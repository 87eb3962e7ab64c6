"""The one evaluation loop: it takes an episode from wherever it stands to its end."""

import copy
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor
from tqdm import tqdm

from retta import records
from retta.data.domain import CLEAN, Domain
from retta.data.samples import InputSpec, Samples
from retta.errors import first_line
from retta.methods.parts.crops import Cropping
from retta.models.weight_files import weights_file
from retta.runs import checkpoints, devices
from retta.runs.async_scorer import AsyncScorer, Notes
from retta.runs.budget import SaveBudget
from retta.runs.cells import Episode, LegCells
from retta.runs.checkpoints import section
from retta.runs.cosines import gradient_cosines, mean_cosines
from retta.runs.experiment import Experiment
from retta.runs.leg_scorer import LegScorer, Progress
from retta.runs.loggers import Logger
from retta.runs.method_inputs import supplies
from retta.runs.probe import clean_accuracy, probed_indices
from retta.runs.resources import Resources, input_spec_of
from retta.runs.results import write_result
from retta.runs.status import note_status
from retta.runs.time_left import TimeLeft
from retta.streams.batches import Batch, Stream
from retta.streams.orders import Indices
from retta.streams.originals import uncut, unpacked
from retta.streams.scenario import Visited
from retta.system.files import size_of, write_atomically
from retta.system.hashing import derive_seed
from retta.system.signals import Signals

_STATUS_SECONDS = 2  # between two notes of progress


class Loop:
    """An experiment's model and method, on their device."""

    def __init__(
        self, experiment: Experiment, resources: Resources, signals: Signals, logger: Logger
    ) -> None:
        self.experiment, self.signals, self.logger = experiment, signals, logger
        self.resources, self.data = resources, resources.data(experiment.data)
        self.classifier = classifier = copy.deepcopy(resources.classifier(experiment))
        if self.data.outputs:
            classifier.keep_outputs(self.data.outputs)
        device = devices.resolve_device(experiment.device)
        devices.make_current(device)
        classifier.to(device)
        self.learner = experiment.method.learner(classifier.network, classifier.fixed_layers)
        self.learner.cautions.on_single_inputs = False  # the preflight has warned of those
        legs = [leg for legs in experiment.scenario.episodes(experiment.domains) for leg in legs]
        self.learner.expected_inputs = len(legs) * len(self._open(legs[0]).places)
        logger.say(devices.announcement(device, self.learner.precision))
        offers = supplies(experiment, resources, classifier, self.learner, signals)
        start = time.perf_counter()
        self.method = experiment.method.method(self.learner, offers)
        self.preparing_seconds = time.perf_counter() - start  # mostly for clean inputs
        self._save_at = self._note_at = math.inf
        self._budget = SaveBudget(time.monotonic())
        self._pace = TimeLeft(resources.opener(experiment), experiment.samples)

    def run(self, episode: Episode, later: Sequence[Episode] = ()) -> None:
        """`later` are those that the job has yet to run, for the time left."""
        self.learner.reset()
        self.learner.seed = derive_seed(self.experiment.seed, "method", *episode.cells[0].visit.key)
        progress, scores = self._resume(episode)
        progress.deterministic &= self.experiment.deterministic
        self._save_at = time.monotonic() + self.experiment.checkpoint_seconds
        self._note_at = 0.0
        for own in episode.legs[progress.leg :]:
            tally = self.tally(own, progress)
            rest = [*episode.legs[progress.leg + 1 :], *(leg for e in later for leg in e.legs)]
            self._pace.begin(own, rest)
            if progress.step:
                tally.load(scores)
            self._adapt(episode, tally)
            if self.experiment.probe:
                self._probe(episode, tally)
            self._finish(episode, tally)
            progress = Progress(
                progress.leg + 1,
                deterministic=progress.deterministic,
                counts_at_start={**self.learner.counts},
            )
        checkpoints.discard(episode.folder)

    def tally(self, own: LegCells, progress: Progress) -> LegScorer:
        """With the leg's stream."""
        stream = self._open((own.leg, [cell.visit for cell in own.cells]))
        read = partial(self.resources.streamed, self.experiment)
        stream = self._with_originals(stream, read, own.leg.domains)
        classes = len(self.data.outputs or range(self.classifier.classes))
        return LegScorer(self.experiment, own.cells, stream, self.learner, classes, progress)

    def step(self, tally: LegScorer, batch: Batch, scoring: AsyncScorer, number: int) -> None:
        """`number` counts from 0 within the leg."""
        every, seen = self.experiment.cosines, {}
        if every and number % every == 0 and batch.inputs is not None:
            scoring.catch_up()
            with tally.untimed():
                inputs = self.classifier.prepare(batch.inputs.to(self.learner.device))
                seen = gradient_cosines(self.learner, inputs, tally.stream.labels(batch))
        logits = self._predict(batch)
        scoring.add(batch, logits, self.learner.notes | seen)

    def _open(self, visited: Visited) -> Stream:
        own, needs = self.experiment, input_spec_of(self.classifier)
        sources = [self.resources.streamed(own, needs, domain) for domain in visited[0].domains]
        return self._stream(sources, own.scenario.places(visited, sources, own.seed, own.samples))

    def _stream(self, sources: Sequence[Samples], places: Indices) -> Stream:
        own, encode = self.experiment, self.classifier.input.encode
        return Stream(sources, places, own.batch_size, encode, own.skip_damaged)

    def _with_originals(
        self,
        stream: Stream,
        read: Callable[[InputSpec, Domain], Samples],
        domains: Sequence[Domain],
    ) -> Stream:
        """Corruptions are generated after the cut, and a Dataset's tensors are never cut."""
        is_cut = self.data.example is None and not any(own.generated for own in stream.sources)
        if not (isinstance(self.method, Cropping) and self.method.views > 1 and is_cut):
            return stream
        needs = uncut(input_spec_of(self.classifier))
        return replace(stream, originals=[read(needs, domain) for domain in domains])

    def _predict(self, batch: Batch) -> Tensor | None:
        if batch.inputs is None:
            return None
        device, prepare = self.learner.device, self.classifier.prepare
        inputs = prepare(batch.inputs.to(device, non_blocking=True))
        if batch.originals and isinstance(self.method, Cropping):
            pixels, sizes = batch.originals
            wholes = unpacked(pixels.to(device, non_blocking=True), sizes)
            return self.method(inputs, (prepare(whole)[0] for whole in wholes))
        return self.method(inputs)

    def _adapt(self, episode: Episode, tally: LegScorer) -> None:
        device, stream, start = self.learner.device, tally.stream, tally.progress.step
        names = {own.cell.visit.domain.name for own in tally.cells}
        title = f"{episode.title.partition(' ')[0]} {'mixed' if len(names) > 1 else min(names)}"
        title = " ".join([title, *self.experiment.swept])
        bar = tqdm(desc=title, total=len(stream), initial=start, leave=False, disable=None)

        def score(batch: Batch, logits: Tensor | None, notes: Notes) -> None:
            for visit, row in tally.add(batch, logits, notes):
                self.logger.step(visit, row)
            if (accuracy := tally.accuracy()) is not None:
                bar.set_postfix_str(f"accuracy {accuracy:.1f}%", refresh=False)
            bar.update()
            self._pace.step(len(stream))
            if time.monotonic() >= self._note_at:
                so_far = "" if accuracy is None else f", {accuracy:.1f}% so far"
                left = self._pace.seconds_left(tally.progress.step / len(stream))
                facts = {
                    "accuracy": accuracy,
                    "ends_at": None if left is None else time.time() + left,
                }
                note_status(episode.folder, progress=_place(episode, tally) + so_far, **facts)
                self._note_at = time.monotonic() + _STATUS_SECONDS * (left is not None)

        with bar, AsyncScorer(score, device) as scoring:
            batches = stream.batches(start, device, self.experiment.workers)
            for number, batch in enumerate(batches, start):
                self.step(tally, batch, scoring, number)
                self._save_if_due(episode, tally, scoring.catch_up)

    def _probe(self, episode: Episode, tally: LegScorer) -> None:
        own = self.experiment
        clean = self.data.open(input_spec_of(self.classifier), Domain(CLEAN), own.seed)
        chosen = probed_indices(own, clean)
        stream = self._stream([clean], np.stack([np.zeros_like(chosen), chosen], 1))
        stream = self._with_originals(stream, partial(self.data.open, seed=0), [Domain(CLEAN)])
        save = partial(self._save_if_due, episode, tally)
        with tally.untimed():
            found = clean_accuracy(self.learner, stream, self._predict, own.workers, save)
        for cell in tally.cells:
            cell.probed = {records.CLEAN_ACCURACY: found}

    def _save_if_due(
        self, episode: Episode, tally: LegScorer, catch_up: Callable[[], None] = lambda: None
    ) -> None:
        stopping, interval = bool(self.signals.pending), self.experiment.checkpoint_seconds
        if not (stopping or time.monotonic() >= self._save_at):
            return
        size = sum(tensor.nbytes for tensor in self.learner.live_state().values())
        self._save_at = self._budget.affords_at(size)
        if stopping or not interval or time.monotonic() >= self._save_at:
            catch_up()
            devices.synchronize(self.learner.device)  # the wait is the step's, and not the save's
            start = time.monotonic()
            self._save(episode, tally)
            self._budget.spend(time.monotonic() - start, size)
            if stopping:
                self.signals.deliver()
            self._save_at = time.monotonic() + interval

    def _finish(self, episode: Episode, tally: LegScorer) -> None:
        accuracy = tally.accuracy()
        outcome = "has no labels to score" if accuracy is None else f"scored {accuracy:.2f}%"
        try:
            tally.flush()
            for own in tally.cells:
                if self.experiment.cosines:
                    own.probed |= mean_cosines(own.cell.folder / records.TRACE)
                if self.experiment.save_weights:
                    weights = weights_file(self.classifier.trained)
                    write_atomically(own.cell.folder / records.WEIGHTS, weights)
                write_result(self.experiment, self.classifier, tally, own)
        except OSError as error:
            raise OSError(f"It {outcome}, but could not be saved: {first_line(error)}") from error
        part = f" ({tally.cells[0].cell.visit.title})" * (len(episode.legs) > 1)
        self.logger.say(f"{episode.title}{part} {outcome} in {tally.progress.seconds:.1f} s")

    def _save(self, episode: Episode, tally: LegScorer) -> None:
        tally.flush()
        parts = {"scores": tally.state(), "learner": self.learner.live_state()}
        state = {f"{part}/{k}": v for part, items in parts.items() for k, v in items.items()}
        checkpoints.save(episode.folder, episode.stamp, tally.progress.as_facts(), state)
        place = _place(episode, tally)
        note_status(episode.folder, saved=place, progress=place)

    def _resume(self, episode: Episode) -> tuple[Progress, Mapping[str, Tensor]]:
        """Load the latest checkpoint whose earlier results and journals are all still there."""
        for facts, state in episode.checkpoints():
            progress = Progress.from_facts(facts)
            earlier = (cell for _, cells in episode.legs[: progress.leg] for cell in cells)
            if all(cell.record() for cell in earlier) and all(
                size_of(cell.folder / name) >= own.journal_sizes.get(name, math.inf)
                for cell, own in zip(episode.legs[progress.leg].cells, progress.cells, strict=True)
                for name in cell.needed
                if name != records.WEIGHTS
            ):
                self.learner.load_state_dict(section(state, "learner/"))
                self.logger.say(f"{episode.title} resumes after step {progress.step}")
                scores = section(state, "scores/")  # copied, so that the file is let go
                return progress, {key: value.clone() for key, value in scores.items()}
        return Progress(deterministic=True), {}


def _place(episode: Episode, tally: LegScorer) -> str:
    part = f" of part {tally.progress.leg + 1}/{len(episode.legs)}" * (len(episode.legs) > 1)
    return f"step {tally.progress.step}/{len(tally.stream)}{part}"
