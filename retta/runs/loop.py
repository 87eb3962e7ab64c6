"""The one evaluation loop: it reads batches, steps a lane, and saves when that is due."""

import gc
import time
import warnings
import weakref
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from torch import Tensor

from retta.errors import first_line, some_of
from retta.methods.state import Unsaveable, outside_kept
from retta.runs import checkpoints, devices
from retta.runs.cell_files import write_cell
from retta.runs.cells import Episode, LegCells
from retta.runs.checkpoints import section
from retta.runs.experiment import Experiment
from retta.runs.lane import Lane, build_lane
from retta.runs.loggers import Logger
from retta.runs.meter import Meter
from retta.runs.method_inputs import MethodInputs
from retta.runs.observers import Observer
from retta.runs.observers.cosines import Cosines
from retta.runs.observers.display import Display
from retta.runs.observers.predictor import Features, SavedWeights
from retta.runs.observers.probe import Probe
from retta.runs.observers.unadapted import Unadapted
from retta.runs.pace import Clock, Timings
from retta.runs.resources import Resources
from retta.runs.saving import Saver, latest_usable
from retta.runs.scoring.async_scorer import AsyncScorer
from retta.runs.scoring.leg_scorer import LegScorer, Progress, Step
from retta.streams.batches import Batch, Stream
from retta.system.hashing import derive_seed
from retta.system.signals import Signals


class Loop:
    """Runs the episodes of one experiment, each from wherever it stands to its end."""

    def __init__(
        self,
        experiment: Experiment,
        resources: Resources,
        signals: Signals,
        logger: Logger,
        clock: Clock = time.monotonic,
    ) -> None:
        self.experiment = experiment
        self.resources = resources
        self.logger = logger
        self.clock = clock
        self.device = devices.resolve_device(experiment.device)
        self.timings = Timings(clock)
        self._saver = Saver(experiment, signals, self._say_once, clock)
        self._inputs = MethodInputs(experiment, resources, while_waiting=signals.deliver)
        episodes = experiment.scenario.episodes(experiment.domains)
        self._all_inputs = sum(
            resources.leg_length(experiment, leg) for legs in episodes for leg, _ in legs
        )

    def run(self, episode: Episode, later: Sequence[Episode] = ()) -> None:
        """Run an episode. `later` are those that the job has yet to run, for the time left."""
        legs = (each.leg for coming in (episode, *later) for each in coming.legs)
        inputs = [self.resources.leg_length(self.experiment, leg) for leg in legs]
        display = Display(self.experiment, episode, inputs, self.logger, self.timings, self.clock)
        with closing(display):
            lane = self.run_legs(episode, [display, *self.observers(episode)])
        checkpoints.discard(episode.folder)
        model = weakref.ref(lane.learner.model)
        del lane
        if model() is not None:  # a method's hooks can tie it into a cycle
            gc.collect()

    def run_legs(self, episode: Episode, observers: Sequence[Observer]) -> Lane:
        """Take a lane through what is left of an episode, and return it."""
        with outside_kept(self.experiment.method.makers) as restore_outside:
            meter = Meter(self.device, self.clock)
            lane, progress, scores = self._resume(episode, restore_outside)
            self._say_once(devices.announcement(self.device, lane.learner.precision))
            progress.deterministic &= self.experiment.deterministic
            self._saver.begin()
            for planned in episode.legs[progress.leg :]:
                with meter.unmeasured(leaves_memory=True):
                    stream = self.stream(lane, planned)
                    leg = LegScorer(self.experiment, planned.cells, stream, lane, meter, progress)
                    if progress.step:
                        leg.load(scores)
                meter.restart(progress.seconds, progress.peak_memory)
                self._adapt(episode, leg, observers)
                with meter.unmeasured(leaves_memory=True):
                    self._finish(episode, leg, observers)
                progress = progress.of_next_leg(lane.learner.counts)
            _warn_of_leaks(lane)
        return lane

    def observers(self, episode: Episode) -> list[Observer]:
        experiment = self.experiment
        observers: list[Observer] = [Unadapted(experiment, self.resources)]
        if experiment.cosines:
            observers.append(Cosines(experiment.cosines))
        if experiment.save_features:
            observers.append(Features())
        if experiment.probe:
            save = partial(self._saver.save_if_due, episode)
            observers.append(Probe(experiment, self.resources, save))
        if experiment.save_weights:
            plain = partial(self.resources.copy_of_classifier, experiment, self.device)
            observers.append(SavedWeights(plain))
        return observers

    # A sample of steps overrides these three.

    def build(self) -> Lane:
        return build_lane(self.experiment, self.resources, self.device, self._inputs)

    def stream(self, lane: Lane, planned: LegCells) -> Stream:
        experiment = self.experiment
        visits = [cell.visit for cell in planned.cells]
        visited = planned.leg, visits
        places = partial(
            experiment.scenario.places, visited, seed=experiment.seed, length=experiment.samples
        )
        read = partial(self.resources.streamed, experiment, visits)
        uncut = lane.method.needs_originals
        return self.resources.stream(experiment, planned.leg.domains, read, places, uncut)

    def predict(self, lane: Lane, batch: Batch) -> Tensor | None:
        return lane.predict(batch)

    def _adapt(self, episode: Episode, leg: LegScorer, observers: Sequence[Observer]) -> None:
        def score(step: Step) -> None:
            leg.add(step)
            for observer in observers:
                observer.after_step(leg, step)

        start = leg.progress.step
        batches = leg.stream.batches(start, self.device, self.experiment.workers)
        with AsyncScorer(score, self.device) as scoring:
            for number, batch in enumerate(self.timings.timed(batches), start):
                step = Step(number, batch)
                for observer in observers:
                    observer.before_step(leg, step)
                step.logits = self.predict(leg.lane, batch)
                step.notes = leg.lane.learner.notes | step.notes
                scoring.add(step)
                self._saver.save_if_due(episode, leg, scoring.catch_up)

    def _finish(self, episode: Episode, leg: LegScorer, observers: Sequence[Observer]) -> None:
        accuracy = leg.accuracy()
        outcome = "has no labels to score" if accuracy is None else f"scored {accuracy:.2f}%"
        try:
            leg.flush()
            for observer in observers:
                observer.end_of_leg(leg)
            remarks = [write_cell(self.experiment, leg, cell) for cell in leg.cells]
        except OSError as error:
            raise OSError(f"It {outcome}, but could not be saved: {first_line(error)}") from error
        title = episode.title
        if len(episode.legs) > 1:
            title += f" ({leg.cells[0].cell.visit.title})"
        self.logger.say(f"{title} {outcome} in {leg.progress.seconds:.1f} s")
        for remark in filter(None, remarks):
            self.logger.say(f"  {remark}")

    def _resume(
        self, episode: Episode, restore_outside: Callable[[], None]
    ) -> tuple[Lane, Progress, dict[str, Tensor]]:
        """Return a lane at the episode's latest checkpoint, with the progress and scores there."""
        if saved := latest_usable(episode):
            progress, state = saved
            try:
                if progress.unsaved:
                    raise Unsaveable(progress.unsaved)
                lane = self._lane_for(episode)
                lane.state.load(section(state, "learner/"))
            except Unsaveable as reason:
                self.logger.say(f"{episode.title} starts over, since {reason}.")
                restore_outside()
            else:
                self.logger.say(f"{episode.title} resumes after step {progress.step}")
                scores = section(state, "scores/")  # copied, so that the file is let go
                return lane, progress, {key: value.clone() for key, value in scores.items()}
        return self._lane_for(episode), Progress(deterministic=True), {}

    def _lane_for(self, episode: Episode) -> Lane:
        lane = self.build()
        first = episode.cells[0].visit
        lane.learner.seed = derive_seed(self.experiment.seed, "method", *first.key)
        lane.learner.expected_inputs = self._all_inputs
        return lane

    def _say_once(self, line: str) -> None:
        self.logger.say_once(line, self.resources.said)


def _warn_of_leaks(lane: Lane) -> None:
    if leaks := lane.state.leaks():
        warnings.warn(
            f"The method changed {some_of(leaks)}, which lies outside it, so its "
            "results may depend on what ran before. Keep such state on the method.",
            stacklevel=2,
        )
