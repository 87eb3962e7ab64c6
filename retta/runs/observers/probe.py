"""The forgetting probe: how a method, as it stands, does on clean inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from retta.data.domain import CLEAN, Domain
from retta.data.samples import UNLABELLED, Samples
from retta.errors import require
from retta.records.record import CLEAN_ACCURACY
from retta.runs.experiment import Experiment
from retta.runs.lane import Lane
from retta.runs.observers import Observer
from retta.runs.resources import Resources
from retta.runs.scoring.leg_scorer import LegScorer
from retta.runs.scoring.metrics import Accuracy
from retta.streams.batches import Stream
from retta.streams.orders import Indices, shuffled
from retta.system.hashing import derive_seed


@dataclass(frozen=True)
class Probe(Observer):
    experiment: Experiment
    resources: Resources
    between_batches: Callable[[LegScorer], None]

    def end_of_leg(self, leg: LegScorer) -> None:
        """Each batch meets the method as the leg left it, and BatchNorm works as in the run."""
        lane, accuracy = leg.lane, Accuracy()
        stream = self._stream(lane)
        for batch in stream.batches(0, lane.learner.device, self.experiment.workers):
            with lane.state.paused():
                logits = lane.predict(batch)
            if logits is not None:
                accuracy.update(logits.cpu(), stream.labels(batch))
            self.between_batches(leg)
        for cell in leg.cells:
            cell.observed["probe"] = {CLEAN_ACCURACY: accuracy.result()["accuracy"]}

    def _stream(self, lane: Lane) -> Stream:
        experiment = self.experiment
        read = partial(self.resources.data(experiment.data).open, seed=experiment.seed)

        def places(parts: Sequence[Samples]) -> Indices:
            chosen = probed_indices(experiment, parts[0])
            return np.stack([np.zeros_like(chosen), chosen], 1)

        uncut = lane.method.needs_originals
        return self.resources.stream(experiment, [Domain(CLEAN)], read, places, uncut)


def probed_indices(experiment: Experiment, clean: Samples) -> Indices:
    """Return the inputs to probe, which are the same after each domain and for every method."""
    require(UNLABELLED not in clean.labels, "The probe needs clean inputs with labels.")
    count = experiment.samples if experiment.probe is True else experiment.probe
    require(
        experiment.probe is True or (count or 0) <= len(clean),
        f"probe={count} is more than the {len(clean):,} clean inputs. Ask for fewer.",
    )
    rng = np.random.default_rng(derive_seed(experiment.seed, "probe"))
    return shuffled(clean.labels, rng, clean.names)[:count]
