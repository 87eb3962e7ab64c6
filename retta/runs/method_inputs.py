"""What a method may ask for by declaring a parameter of that name."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from retta.data.samples import Samples
from retta.learner.capture.snapshots import Constant
from retta.learner.learner import Learner
from retta.methods.parts.fisher import fisher_information
from retta.models.classifier import Classifier
from retta.runs.experiment import Experiment
from retta.runs.method_factory import MethodFactory, Supplies
from retta.runs.resources import Resources
from retta.streams.batches import Stream
from retta.system.files import write_atomically
from retta.system.hashing import digest
from retta.system.locks import claim

_MOST_SOURCE_SAMPLES = 2000  # for a method that declares clean batches and no `source_samples`


class MethodInputs:
    """Supplies the methods of one experiment's lanes.

    Args:
        most: a limit on the clean inputs, for a trial. The Fisher term is then not shared on disk.
        while_waiting: called between clean batches, and while another job computes that term.
    """

    def __init__(
        self,
        experiment: Experiment,
        resources: Resources,
        most: int | None = None,
        while_waiting: Callable[[], None] = lambda: None,
    ) -> None:
        self._experiment = experiment
        self._resources = resources
        self._most = most
        self._while_waiting = while_waiting
        self.prepared: dict[str, Tensor] = {}  # what `Learner.once` has worked out
        self.ran_out = False  # whether a method has read clean batches to their end

    def available(self, classifier: Classifier, learner: Learner) -> Supplies:
        """Return a function for each thing on offer, which is called only if a method asks."""
        experiment = self._experiment
        first = partial(self._resources.opener(experiment), experiment.domains[0])
        supplies = input_supplies(classifier) | {"class_names": lambda: list(first().class_names)}
        if (source := self._resources.source(experiment)) is None:
            return supplies
        batches = partial(self._batches, source, classifier, learner)

        def offered(labelled: bool) -> Iterator[Any]:
            yield from batches(labelled)
            self.ran_out = True

        return supplies | {
            "source_batches": lambda: _Repeatable(partial(offered, False)),
            "labelled_source_batches": lambda: _Repeatable(partial(offered, True)),
            "fisher": lambda: self._fisher(source, classifier, learner, batches(False)),
        }

    def _count(self, source: Samples) -> int:
        return min(source_count(self._experiment.method, source), self._most or len(source))

    def _batches(
        self, source: Samples, classifier: Classifier, learner: Learner, labelled: bool
    ) -> Iterator[Any]:
        """Yield clean batches on the device, each with its labels if those are wanted."""
        experiment, device = self._experiment, learner.device
        # The choice ignores the experiment's seed, so that all seeds share the Fisher term.
        chosen = np.random.default_rng(0).permutation(len(source))[: self._count(source)]
        places = np.stack([np.zeros_like(chosen), chosen], 1)
        options = experiment.batch_size, classifier.input.encode, experiment.skip_damaged
        stream = Stream([source], places, *options)
        for batch in stream.batches(0, device, 0 if self._most else experiment.workers):
            self._while_waiting()
            if batch.inputs is not None:
                inputs = classifier.prepare(batch.inputs.to(device, non_blocking=True))
                yield (inputs, stream.labels(batch).to(device)) if labelled else inputs

    def _fisher(
        self, source: Samples, classifier: Classifier, learner: Learner, batches: Iterator[Tensor]
    ) -> Tensor:
        """Return the Fisher term. One job of a sweep computes it, and the others read it."""
        if self._most:
            return fisher_information(learner, batches)
        name = self._fisher_digest(source, classifier, learner)
        path = self._experiment.cache / f"fisher-{name}.safetensors"
        while True:
            with claim(path.with_suffix(".lock")) as is_ours:
                try:
                    return safetensors.torch.load(path.read_bytes())["fisher"].to(learner.device)
                except (FileNotFoundError, SafetensorError):
                    if is_ours:
                        fisher = fisher_information(learner, batches)
                        write_atomically(path, safetensors.torch.save({"fisher": fisher.cpu()}))
                        return fisher
            self._while_waiting()
            time.sleep(0.5)

    def _fisher_digest(self, source: Samples, classifier: Classifier, learner: Learner) -> str:
        experiment = self._experiment
        model = [experiment.settings["model"], classifier.weights_hash, classifier.input_settings()]
        model += classifier.output_settings().values()
        rests_on = self._resources.code.code_of([experiment.model, fisher_information])
        code = rests_on.digest if rests_on else None
        use = [experiment.settings["data"], list(learner.parameters), learner.precision]
        use += ["deterministic"] if experiment.deterministic else []
        data = [source.fingerprint, source.contents, self._count(source), experiment.batch_size]
        return digest([model, code, use, data])[:16]


def source_count(factory: MethodFactory, source: Samples) -> int:
    """Return how many of the clean inputs the method is given."""
    most = factory.most_source_samples
    return factory.source_samples or min(len(source), most or _MOST_SOURCE_SAMPLES)


def input_supplies(classifier: Classifier) -> Supplies:
    settings = classifier.input_settings()
    return {key: partial(list, settings[key]) for key in ("mean", "std") if settings.get(key)}


@dataclass(frozen=True)
class _Repeatable(Constant):
    """Batches that can be gone through many times."""

    start: Callable[[], Iterator[Any]]

    def __iter__(self) -> Iterator[Any]:
        return self.start()
