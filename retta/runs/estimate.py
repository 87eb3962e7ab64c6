"""What a job's unfinished work will take in time, memory and disk."""

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from retta.data.domain import Domain
from retta.data.images import DamagedImage
from retta.data.samples import spread
from retta.errors import InputError, first_line
from retta.runs.cells import LegCells
from retta.runs.devices import resolve_device
from retta.runs.experiment import Experiment
from retta.runs.job import Job
from retta.runs.resources import Resources
from retta.runs.trial import Costs, costs_of
from retta.system import hardware

_MOST_TRIALS = 40  # past so many variants, those that differ only in fractions share a trial
_READ = 16  # inputs of each domain, to time the reading
_STATUS_BYTES = 300


class Estimate(NamedTuple):
    seconds: float
    memory: int
    disk: float
    device: torch.device


class Unknown(NamedTuple):
    why: str
    is_too_big: bool = False


def estimates(
    jobs: Sequence[Job], resources: Resources, are_apart: bool = False
) -> list[Estimate | Unknown | None]:
    """None for a job that is finished. Jobs that `are_apart` each have a process of their own."""
    is_exact = len({_kind(job.experiment, True) for job in jobs}) <= _MOST_TRIALS
    estimator = _Estimator(resources, is_exact, are_apart)
    return [estimator.of(job) for job in jobs]


class _Estimator:
    def __init__(self, resources: Resources, is_exact: bool, are_apart: bool) -> None:
        self.resources, self.is_exact, self.are_apart = resources, is_exact, are_apart
        self._costs: dict[Any, Costs | Unknown] = {}
        self._reading: dict[Any, float] = {}

    def of(self, job: Job) -> Estimate | Unknown | None:
        own, episodes = job.experiment, [each for each in job.episodes if not each.is_finished()]
        if not (legs := [leg for episode in episodes for leg in episode.legs]):
            return None
        try:
            device = resolve_device(own.device)
        except InputError:
            return Unknown(f"there is no {own.device} device here; run this on a node that has one")
        is_first = (kind := _kind(own, self.is_exact)) not in self._costs
        if is_first:
            self._costs[kind] = self._tried(own, legs, device)
        if isinstance(costs := self._costs[kind], Unknown):
            return costs
        workers = hardware.choose_workers(own.workers, device, 1)
        seconds = costs.once * is_first + costs.warm_up * (is_first or self.are_apart)
        disk = float(_STATUS_BYTES * len(episodes))
        for leg, _ in legs:
            seconds += costs.per_leg + costs.per_input * self._probed(own)
            turns = list(leg.turns or range(len(leg.domains)))
            for place, domain in enumerate(leg.domains):
                inputs, reading = (
                    turns.count(place) * self.resources.stream_length(own, domain),
                    self._read(own, domain),
                )
                each = (
                    max(costs.per_input, reading / workers)
                    if workers
                    else costs.per_input + reading
                )
                seconds += inputs * each
                disk += costs.disk(inputs, math.ceil(inputs / own.batch_size))
        disk += costs.checkpoint_bytes * (seconds / len(episodes) > own.checkpoint_seconds)
        return Estimate(seconds, costs.memory, disk, device)

    def _tried(
        self, own: Experiment, legs: list[LegCells], device: torch.device
    ) -> Costs | Unknown:
        try:
            with hardware.within_free_memory(device):
                return costs_of(own, legs, self.resources)
        except Exception as error:  # a user's method can raise anything
            if hardware.is_out_of_memory(error):
                return Unknown(f"it runs out of memory on {device} here", is_too_big=True)
            return Unknown(f"its steps fail with {type(error).__name__}: {first_line(error)}")

    def _probed(self, own: Experiment) -> int:
        return self.resources.stream_length(own, own.domains[0]) if own.probe is True else own.probe

    def _read(self, own: Experiment, domain: Domain) -> float:
        """The median seconds for one input."""
        if (key := (own.data, self.resources.needs(own), domain)) not in self._reading:
            samples, times = self.resources.opener(own)(domain), [0.0]
            for index in spread(len(samples), _READ):
                start = time.perf_counter()
                try:
                    samples.read(index)
                except DamagedImage:
                    continue
                times.append(time.perf_counter() - start)
            self._reading[key] = float(np.median(times))
        return self._reading[key]


def _kind(own: Experiment, is_exact: bool) -> Any:
    """Equal for experiments whose steps cost the same."""

    def deciding(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: deciding(value) for key, value in node.items()}
        return None if isinstance(node, float) and not is_exact else node

    saved = own.save_predictions, own.save_weights
    settings = deciding({**own.settings, "lr": None})
    return own.model, own.data, own.device, saved, repr(settings)
