"""Would a loss lead where the labels lead? Only the runner asks, so no method sees a label."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from retta.learner import losses
from retta.learner.learner import Learner
from retta.methods.parts.chunks import fixed_size
from retta.runs.observers import Observer
from retta.runs.scoring.leg_scorer import LegScorer, Step
from retta.score.directions import gaussian
from retta.score.estimators import ssm

NAMES = ("entropy_cosine", "ssm_cosine", "ssm_length_ratio", "balanced_lambda1")


@dataclass(frozen=True)
class Cosines(Observer):
    """Notes `gradient_cosines` in the trace at every so many steps, and their means in the cell."""

    every: int

    def before_step(self, leg: LegScorer, step: Step) -> None:
        if step.number % self.every == 0 and step.batch.inputs is not None:
            with leg.meter.unmeasured():
                inputs = leg.lane.prepared(step.batch.inputs)
                labels = leg.stream.labels(step.batch)
                step.notes |= gradient_cosines(leg.lane.learner, inputs, labels)

    def end_of_leg(self, leg: LegScorer) -> None:
        for cell in leg.cells:
            cell.observed["cosines"] = cell.trace.means(NAMES)


@torch.enable_grad()
def gradient_cosines(learner: Learner, inputs: Tensor, labels: Tensor) -> dict[str, float]:
    """Return the cosines of ∇H and of g_SSM with the supervised gradient, over the whole batch.

    Beside them stand ‖g_SSM‖/‖∇H‖, and the λ₁ that the paper's balance would give those two.
    """
    if not any(p.requires_grad for p in learner.model.parameters()) or not (labels >= 0).any():
        return {}
    generator = learner.generator("cosines")
    size = len(inputs) if learner.couples_inputs else fixed_size(inputs)
    wholes = inputs, gaussian(inputs, generator), labels.to(inputs.device).clamp(min=-1)
    sums = torch.zeros_like(learner.weights()).repeat(3, 1)
    with learner.uncounted():
        for x, v, y in zip(*(whole.split(size) for whole in wholes), strict=True):
            (term,) = ssm(learner.predict, x, v, generator)
            matching, logits = term.loss, term.logits
            supervised = F.cross_entropy(logits, y, ignore_index=-1, reduction="sum")
            terms = supervised, losses.entropy(logits).sum(), matching
            sums += torch.stack([learner.gradient(t, len(x), t is not matching) for t in terms])
    g_labels, g_entropy, g_ssm = sums.double()
    found = [(g @ g_labels) / (g.norm() * g_labels.norm()) for g in (g_entropy, g_ssm)]
    found += [g_ssm.norm() / g_entropy.norm(), losses.balance(g_entropy, g_ssm)]
    return dict(zip(NAMES, map(float, found), strict=True))
