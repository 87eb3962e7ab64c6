"""Asking the model as it was trained: did adaptation change its answers, or narrow them?"""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from retta.data.samples import OUTLIER
from retta.learner import norms
from retta.learner.learner import Learner
from retta.runs.experiment import Experiment
from retta.runs.lane import Lane
from retta.runs.observers import Observer
from retta.runs.resources import Resources
from retta.runs.scoring.leg_scorer import LegScorer, Step
from retta.runs.scoring.metrics import LAST_PART, LEAST_FOR_SPREAD, top1

_MOST_INPUTS = 256  # that are asked about in the check for a collapse


class Unadapted(Observer):
    """Gives a cell without labels the unadapted answers, and every cell its check for a collapse.

    It asks a copy of its own, since a method may have changed the lane's model in any way. Most
    episodes never need one.
    """

    def __init__(self, experiment: Experiment, resources: Resources) -> None:
        self._experiment = experiment
        self._resources = resources
        self._copy: Learner | None = None

    def before_step(self, leg: LegScorer, step: Step) -> None:
        if step.batch.inputs is None or not any(cell.is_unlabelled for cell in leg.cells):
            return
        with leg.meter.unmeasured(leaves_memory=self._copy is None):
            step.columns["unadapted"] = self._answers(leg.lane, step.batch.inputs, norms.stored)

    def end_of_leg(self, leg: LegScorer) -> None:
        for part, cell in enumerate(leg.cells):
            cell.collapse = cell.scores.collapse.verdict(partial(self._late_answers, leg, part))

    def _late_answers(self, leg: LegScorer, part: int) -> list[Tensor]:
        """Return the answers for a sample from the end of one cell's part of the stream.

        BatchNorm gives two sets: on its stored statistics, and on those that adaptation began with.
        """
        stream, learner = leg.stream, leg.lane.learner
        places = stream.places[stream.places[:, 0] == part]
        places = places[stream.parts[part].labels[places[:, 1]] != OUTLIER]
        late = places[-max(round(LAST_PART * len(places)), LEAST_FOR_SPREAD) :]
        # Even steps could fall in time with an order that takes the classes in turn.
        chosen = np.sort(np.random.default_rng(0).permutation(len(late))[:_MOST_INPUTS])
        sample = replace(stream, places=late[chosen], originals=())
        ways: list[norms.Statistics] = [norms.stored]
        if learner.couples_inputs and learner.parameters and learner.drift().any():
            ways.append(norms.from_batch)
        answers = [[torch.zeros(0, dtype=torch.long)] for _ in ways]
        for step in range(len(sample)):
            if (encoded := sample[step].inputs) is not None:
                for found, statistics in zip(answers, ways, strict=True):
                    found.append(self._answers(leg.lane, encoded, statistics).cpu())
        return [torch.cat(found) for found in answers]

    def _answers(self, lane: Lane, encoded: Tensor, statistics: norms.Statistics) -> Tensor:
        if self._copy is None:
            classifier = self._resources.copy_of_classifier(self._experiment, lane.learner.device)
            self._copy = Learner(classifier.network, adapt="none", precision=lane.learner.precision)
            self._copy.cautions.on_single_inputs = False
        with self._copy.stepping(), torch.no_grad():
            return top1(self._copy.predict(lane.prepared(encoded), statistics))[0]
