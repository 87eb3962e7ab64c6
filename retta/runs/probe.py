"""The forgetting probe: how a method, as it stands, does on clean inputs."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from retta.data.samples import UNLABELLED, Samples
from retta.errors import require
from retta.learner.learner import Learner
from retta.runs.experiment import Experiment
from retta.runs.metrics import Accuracy
from retta.streams.batches import Batch, Stream
from retta.streams.orders import Indices, shuffled
from retta.system.hashing import derive_seed


def probed_indices(experiment: Experiment, clean: Samples) -> Indices:
    """The same after each domain, and for every method."""
    require(UNLABELLED not in clean.labels, "The probe needs clean inputs with labels.")
    count = experiment.samples if experiment.probe is True else experiment.probe
    require(
        experiment.probe is True or (count or 0) <= len(clean),
        f"probe={count} is more than the {len(clean):,} clean inputs. Ask for fewer.",
    )
    rng = np.random.default_rng(derive_seed(experiment.seed, "probe"))
    return shuffled(clean.labels, rng, clean.names)[:count]


def clean_accuracy(
    learner: Learner,
    stream: Stream,
    predict: Callable[[Batch], Tensor | None],
    workers: int | None,
    between_batches: Callable[[], None],
) -> float | None:
    """Each batch meets the method as the domain left it, and BatchNorm works as in the run."""
    accuracy, (clean,) = Accuracy(), stream.sources
    for batch in stream.batches(0, learner.device, workers):
        with learner.paused():
            logits = predict(batch)
        if logits is not None:
            accuracy.update(logits.cpu(), torch.from_numpy(clean.labels[batch.indices.numpy()]))
        between_batches()
    return accuracy.result()["accuracy"]
