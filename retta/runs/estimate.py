"""What a job's unfinished work will take in time, memory and disk."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from statistics import mean, median
from typing import Any, NamedTuple

import torch

from retta.data.domain import Domain
from retta.data.images import DamagedImage
from retta.data.samples import evenly_spaced
from retta.errors import InputError, first_line
from retta.methods.state import Unsaveable
from retta.runs.devices import resolve_device
from retta.runs.experiment import Experiment
from retta.runs.job import Job
from retta.runs.method_inputs import source_count
from retta.runs.pace import Clock, Pace
from retta.runs.resources import Resources
from retta.runs.sampling import DiskUse, Sample, clean_inputs, sample_steps
from retta.system import hardware

_MOST_KINDS = 40  # past so many variants, those that differ only in fractions are sampled once
_MOST_LEGS = 5  # a filter keeps more inputs in some domains than in others
_SECONDS_A_LEG, _MOST_STEPS, _ENOUGH_SECONDS = 0.2, 100, 10
_READ = 16  # inputs of each domain, to time the reading


class Estimate(NamedTuple):
    seconds: float
    memory: int
    disk: float
    device: torch.device


class Unknown(NamedTuple):
    why: str
    is_too_big: bool = False


def estimates(
    jobs: Sequence[Job],
    resources: Resources,
    are_apart: bool = False,
    clock: Clock = time.monotonic,
) -> list[Estimate | Unknown | None]:
    """Return each job's estimate, or None if it is finished.

    Jobs that `are_apart` each have a process of their own.
    """
    is_exact = len({_kind(job.experiment, True) for job in jobs}) <= _MOST_KINDS
    estimator = _Estimator(resources, is_exact, are_apart, clock)
    return [estimator.of(job) for job in jobs]


class _Costs(NamedTuple):
    """What the samples of one kind of experiment showed."""

    pace: Pace
    once: float  # seconds on clean inputs
    per_episode: float
    per_leg: float
    memory: int
    disk: DiskUse
    checkpoint_bytes: int


class _Estimator:
    def __init__(self, resources: Resources, is_exact: bool, are_apart: bool, clock: Clock) -> None:
        self._resources = resources
        self._is_exact = is_exact
        self._are_apart = are_apart
        self._clock = clock
        self._costs: dict[Any, _Costs | Unknown] = {}
        self._reading: dict[Any, float] = {}

    def of(self, job: Job) -> Estimate | Unknown | None:
        experiment = job.experiment
        episodes = [episode for episode in job.episodes if not episode.is_finished()]
        if not episodes:
            return None
        try:
            device = resolve_device(experiment.device)
        except InputError:
            why = f"there is no {experiment.device} device here; run this on a node that has one"
            return Unknown(why)
        is_first = (kind := _kind(experiment, self._is_exact)) not in self._costs
        if is_first:
            self._costs[kind] = self._tried(experiment, device)
        if isinstance(costs := self._costs[kind], Unknown):
            return costs

        seconds = len(episodes) * costs.per_episode
        if is_first or self._are_apart:
            seconds += costs.pace.warm_up
        if is_first:
            seconds += costs.once
        disk, workers = 0.0, hardware.choose_workers(experiment.workers, device, 1)
        for leg in (planned.leg for episode in episodes for planned in episode.legs):
            seconds += costs.per_leg + costs.pace.seconds_for(self._probed(experiment), workers)
            for domain, inputs in self._resources.inputs_by_domain(experiment, leg):
                pace = costs.pace._replace(reading_per_input=self._read(experiment, domain))
                seconds += pace.seconds_for(inputs, workers)
                disk += costs.disk.of(inputs)
        if seconds / len(episodes) > experiment.checkpoint_seconds:
            disk += costs.checkpoint_bytes
        return Estimate(seconds, costs.memory, disk, device)

    def _tried(self, experiment: Experiment, device: torch.device) -> _Costs | Unknown:
        try:
            with hardware.within_free_memory(device):
                return self._sampled(experiment)
        except Exception as error:  # a user's method can raise anything
            if hardware.is_out_of_memory(error):
                return Unknown(f"it runs out of memory on {device} here", is_too_big=True)
            return Unknown(f"its steps fail with {type(error).__name__}: {first_line(error)}")

    def _sampled(self, experiment: Experiment) -> _Costs:
        """Take two steps to see how many are worth timing, and then those on a few legs."""
        start = self._clock()
        first, steps = self._sample(experiment, 2, leg=0)
        count = sum(map(len, experiment.scenario.episodes(experiment.domains)))
        found = [first] if steps == 2 else []
        for leg in evenly_spaced(count, _MOST_LEGS)[len(found) :]:
            if not found or self._clock() - start < _ENOUGH_SECONDS:
                found.append(self._sample(experiment, steps, leg)[0])
        per_input = mean(costs.pace.per_input for costs in found)
        return found[0]._replace(
            pace=first.pace._replace(per_input=per_input),
            per_leg=min(costs.per_leg for costs in found),
            memory=max(costs.memory for costs in found),
        )

    def _sample(self, experiment: Experiment, steps: int, leg: int) -> tuple[_Costs, int]:
        """Return what so many steps showed, and how many would be worth timing."""
        sample = sample_steps(experiment, steps, self._resources, leg, self._clock)
        source = self._resources.source(experiment)
        clean = source_count(experiment.method, source) if source else 0
        in_steps = sample.pace.warm_up + sample.pace.seconds_for(sample.inputs)
        costs = _Costs(
            pace=sample.pace,
            once=sample.build_seconds * max(1, clean / clean_inputs(experiment)) if clean else 0,
            per_episode=0 if clean else sample.build_seconds,
            per_leg=max(0, sample.seconds - in_steps),
            memory=sample.process_memory,
            disk=sample.disk,
            checkpoint_bytes=_checkpoint_bytes(sample),
        )
        return costs, _steps_worth_timing(sample, experiment.batch_size)

    def _probed(self, experiment: Experiment) -> int:
        if experiment.probe is True:
            return self._resources.stream_length(experiment, experiment.domains[0])
        return experiment.probe

    def _read(self, experiment: Experiment, domain: Domain) -> float:
        """Return the median seconds for one input, which generated corruptions spread widely."""
        key = experiment.data, self._resources.needs(experiment), domain
        if key not in self._reading:
            samples, times = self._resources.opener(experiment)(domain), [0.0]
            for index in evenly_spaced(len(samples), _READ):
                start = self._clock()
                with suppress(DamagedImage):
                    samples.read(index)
                    times.append(self._clock() - start)
            self._reading[key] = median(times)
        return self._reading[key]


def _steps_worth_timing(sample: Sample, batch_size: int) -> int:
    """Return one step to warm up, and then whole periods, since gathering inputs is cheap."""
    period = math.ceil(sample.lane.method.update_period(batch_size) / batch_size)
    seconds = max(sample.step_seconds[-1], _SECONDS_A_LEG / _MOST_STEPS)
    return 1 + period * math.ceil(_SECONDS_A_LEG / (period * seconds))


def _checkpoint_bytes(sample: Sample) -> int:
    """Return the size of the two checkpoints that an episode keeps."""
    try:
        return 2 * sum(tensor.nbytes for tensor in sample.lane.state.live().values())
    except Unsaveable:
        return 0


def _kind(experiment: Experiment, is_exact: bool) -> Any:
    """Return a key that is equal for experiments whose steps cost the same."""

    def deciding(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: deciding(value) for key, value in node.items()}
        return None if isinstance(node, float) and not is_exact else node

    answers = experiment.save_predictions, experiment.save_logits
    saved = *answers, experiment.save_features, experiment.save_weights
    settings = deciding({**experiment.settings, "lr": None})
    return experiment.model, experiment.data, experiment.device, *saved, repr(settings)
