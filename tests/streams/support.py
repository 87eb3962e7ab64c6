"""Streams of inputs that have only names and labels."""

import numpy as np

from retta.data.domain import Domain
from retta.data.samples import Samples

FOG, SNOW = Domain("fog", 5), Domain("snow", 5)


def samples_of(labels):
    return Samples([f"{i:06d}" for i in range(len(labels))], np.asarray(labels), None, "")


def indices(scenario, samples, domain, seed, length):
    ((visited,),) = scenario.episodes([domain])
    return scenario.places(visited, [samples], seed, length)[:, 1]
