"""Asking the model as it was, to tell whether adaptation is what narrowed its predictions."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from retta.data.samples import OUTLIER
from retta.learner import norms
from retta.learner.learner import Learner
from retta.runs.metrics import LAST_PART, LEAST_FOR_SPREAD, top1
from retta.streams.batches import Stream

_MOST_INPUTS = 256


@torch.no_grad()
def unadapted_predictions(
    learner: Learner, stream: Stream, source: int, prepare: Callable[[Tensor], Tensor]
) -> list[Tensor]:
    """For a sample from the end of one source's part of the stream. The learner stays as it is.

    BatchNorm gives two answers: on its stored statistics, and on those that adaptation starts with.
    """
    places = stream.places[stream.places[:, 0] == source]
    places = places[stream.sources[source].labels[places[:, 1]] != OUTLIER]
    late = places[-max(round(LAST_PART * len(places)), LEAST_FOR_SPREAD) :]
    # Even steps could fall in time with an order that takes the classes in turn.
    chosen = np.sort(np.random.default_rng(0).permutation(len(late))[:_MOST_INPUTS])
    sample = replace(stream, places=late[chosen])
    has_moved = bool(learner.parameters and learner.drift().any())
    ways = [norms.stored, *[norms.from_batch] * (has_moved and learner.couples_inputs)]
    predicted = [[torch.zeros(0, dtype=torch.long)] for _ in ways]
    as_it_was = learner.holding(learner.source_weights()) if has_moved else nullcontext()
    with learner.uncounted(), as_it_was:
        for step in range(len(sample)):
            if (encoded := sample[step].inputs) is not None:
                inputs = prepare(encoded.to(learner.device))
                for own, statistics in zip(predicted, ways, strict=True):
                    own.append(top1(learner.predict(inputs, statistics))[0].cpu())
    return [torch.cat(own) for own in predicted]
