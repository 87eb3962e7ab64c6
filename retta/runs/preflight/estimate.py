"""What a job's unfinished work will take in time, memory and disk."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import mean, median
from typing import Any, NamedTuple

import torch

from retta.data.domain import Domain
from retta.data.images import DamagedImage
from retta.data.samples import evenly_spaced
from retta.errors import InputError, first_line
from retta.runs.devices import resolve_device
from retta.runs.experiment import Experiment
from retta.runs.job import Job
from retta.runs.pace import Clock
from retta.runs.preflight.sampling import Sample, sample_steps
from retta.runs.resources import Resources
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


class _Estimator:
    def __init__(self, resources: Resources, is_exact: bool, are_apart: bool, clock: Clock) -> None:
        self._resources = resources
        self._is_exact = is_exact
        self._are_apart = are_apart
        self._clock = clock
        self._samples: dict[Any, Sample | Unknown] = {}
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
        is_first = (kind := _kind(experiment, self._is_exact)) not in self._samples
        if is_first:
            self._samples[kind] = self._tried(experiment, device)
        if isinstance(sample := self._samples[kind], Unknown):
            return sample

        seconds, disk = 0.0, 0.0
        if is_first or self._are_apart:
            seconds += sample.build_seconds + sample.pace.warm_up
        workers = hardware.choose_workers(experiment.workers, device, 1)
        for leg in (planned.leg for episode in episodes for planned in episode.legs):
            seconds += sample.pace.seconds_for(self._probed(experiment), workers)
            for domain, inputs in self._resources.inputs_by_domain(experiment, leg):
                pace = sample.pace._replace(reading_per_input=self._read(experiment, domain))
                seconds += pace.seconds_for(inputs, workers)
                disk += sample.cell_bytes + inputs * sample.input_bytes
        if seconds / len(episodes) > experiment.checkpoint_seconds:
            disk += 2 * sample.state_bytes  # an episode keeps two checkpoints
        return Estimate(seconds, sample.process_memory, disk, device)

    def _tried(self, experiment: Experiment, device: torch.device) -> Sample | Unknown:
        try:
            with hardware.within_free_memory(device):
                return self._sampled(experiment)
        except Exception as error:  # a user's method can raise anything
            if hardware.is_out_of_memory(error):
                return Unknown(f"it runs out of memory on {device} here", is_too_big=True)
            return Unknown(f"its steps fail with {type(error).__name__}: {first_line(error)}")

    def _sampled(self, experiment: Experiment) -> Sample:
        """Take two steps to see how many are worth timing, and then those on a few legs."""
        sample = partial(
            sample_steps,
            experiment,
            resources=self._resources,
            clock=self._clock,
            whole_batches=False,
        )
        enough_at = self._clock() + _ENOUGH_SECONDS
        first = sample(2)
        steps = _steps_worth_timing(first, experiment.batch_size)
        count = sum(map(len, experiment.scenario.episodes(experiment.domains)))
        legs = evenly_spaced(count, _MOST_LEGS)
        found = [sample(steps, leg=leg) for leg in legs if self._clock() < enough_at] or [first]
        return replace(
            found[0],
            pace=first.pace._replace(per_input=mean(each.pace.per_input for each in found)),
            process_memory=max(each.process_memory for each in found),
        )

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
    period = math.ceil(sample.update_period / batch_size)
    seconds = max(sample.step_seconds[-1], _SECONDS_A_LEG / _MOST_STEPS)
    return 1 + period * math.ceil(_SECONDS_A_LEG / (period * seconds))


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
