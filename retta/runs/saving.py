"""When an episode is saved, and how it goes on from what was saved."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor

from retta.methods.state import Unsaveable
from retta.runs import checkpoints, devices
from retta.runs.cells import Episode
from retta.runs.experiment import Experiment
from retta.runs.pace import Clock
from retta.runs.scoring.leg_scorer import LegScorer, Progress
from retta.runs.status import note_status
from retta.system.signals import Signals

_SHARE = 0.05
_BYTES_A_SECOND = 100e6  # a slow disk's, for the bytes that no save has timed yet


@dataclass
class SaveBudget:
    """Keeps checkpoints to a small share of a job's time, which is in seconds."""

    start: float
    _spent: float = 0
    _latest_cost: float = 0
    _latest_size: int = 0

    def affords_at(self, size: int) -> float:
        """Return when a save of so many bytes may begin, and still end within the share."""
        cost = self._latest_cost + max(0, size - self._latest_size) / _BYTES_A_SECOND
        return self.start + (self._spent + cost) / _SHARE - cost

    def spend(self, cost: float, size: int) -> None:
        self._spent += cost
        self._latest_cost, self._latest_size = cost, size


class Saver:
    """Saves a job's episodes when that is due, and before a signal stops the job."""

    def __init__(
        self, experiment: Experiment, signals: Signals, say: Callable[[str], None], clock: Clock
    ) -> None:
        self._interval = experiment.checkpoint_seconds
        self._signals = signals
        self._say = say
        self._clock = clock
        self._budget = SaveBudget(clock())
        self._due_at = math.inf

    def begin(self) -> None:
        self._due_at = self._clock() + self._interval

    def save_if_due(
        self, episode: Episode, leg: LegScorer, catch_up: Callable[[], None] = lambda: None
    ) -> None:
        """Save, if it is time. `catch_up` waits until every step so far is scored."""
        is_stopping = bool(self._signals.pending)
        if not is_stopping and self._clock() < self._due_at:
            return
        start = self._clock()
        try:
            state, unsaved = leg.lane.state.live(), ""
        except Unsaveable as reason:
            state, unsaved = {}, str(reason)
            self._say(f"If it is stopped, {episode.title} will start over, since {unsaved}.")
        gathering = self._clock() - start
        size = sum(tensor.nbytes for tensor in state.values())
        self._due_at = self._budget.affords_at(size)
        if is_stopping or not self._interval or self._clock() >= self._due_at:
            catch_up()
            devices.synchronize(leg.lane.learner.device)  # the wait is the step's, not the save's
            start = self._clock()
            leg.progress.unsaved = unsaved
            _save(episode, leg, state)
            self._budget.spend(gathering + self._clock() - start, size)
            if is_stopping:
                self._signals.deliver()
            self.begin()


def latest_usable(episode: Episode) -> tuple[Progress, Mapping[str, Tensor]] | None:
    """Find the latest checkpoint whose earlier records and files are all still there."""
    for facts, state in episode.checkpoints():
        progress = Progress.from_facts(facts)
        earlier = (cell for leg in episode.legs[: progress.leg] for cell in leg.cells)
        current = zip(episode.legs[progress.leg].cells, progress.cells, strict=True)
        if all(cell.record() for cell in earlier) and all(
            saved.can_continue(cell) for cell, saved in current
        ):
            return progress, state
    return None


def _save(episode: Episode, leg: LegScorer, method: Mapping[str, Tensor]) -> None:
    leg.flush()
    state = {f"scores/{key}": value for key, value in leg.state().items()}
    state |= {f"learner/{key}": value for key, value in method.items()}
    checkpoints.save(episode.folder, episode.stamp, leg.progress.as_facts(), state)
    place = leg.place(len(episode.legs))
    note_status(episode.folder, saved="" if leg.progress.unsaved else place, progress=place)
