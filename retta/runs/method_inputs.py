"""What a method may ask for by declaring a parameter of that name."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from retta.data.samples import Samples
from retta.learner.learner import Learner
from retta.methods.eata import fisher_information
from retta.models.classifier import Classifier
from retta.runs.experiment import Experiment
from retta.runs.method_factory import MethodFactory, Supplies
from retta.runs.resources import Resources
from retta.streams.batches import Stream
from retta.system.files import write_atomically
from retta.system.hashing import digest
from retta.system.locks import claim
from retta.system.signals import Signals

_MOST_SOURCE_SAMPLES = 2000  # for a method that declares clean batches and no `source_samples`


def supplies(
    experiment: Experiment,
    resources: Resources,
    classifier: Classifier,
    learner: Learner,
    signals: Signals | None = None,
) -> Supplies:
    """Without `signals` this is a rehearsal, and nothing slow is worked out."""
    first = partial(resources.opener(experiment), experiment.domains[0])
    offers = input_supplies(classifier) | {"class_names": lambda: list(first().class_names)}
    source = resources.source(experiment)
    if source is None:
        return offers
    if signals is None:
        return offers | stand_ins(classifier, learner)
    batches = _SourceBatches(experiment, source, classifier, learner.device, signals)
    rests_on = resources.code.code_of([experiment.model, fisher_information])
    code = rests_on.digest if rests_on else None
    return offers | {
        "source_batches": lambda: batches,
        "fisher": lambda: _shared_fisher(batches, learner, code),
    }


def source_count(recipe: MethodFactory, source: Samples) -> int:
    """How many of the clean inputs the method is given."""
    most = getattr(recipe.makers[0], "keywords", {}).get("source_samples")
    return recipe.source_samples or min(len(source), most or _MOST_SOURCE_SAMPLES)


def input_supplies(classifier: Classifier) -> Supplies:
    own = classifier.input_settings()
    return {key: partial(list, own[key]) for key in ("mean", "std") if own.get(key)}


def stand_ins(classifier: Classifier, learner: Learner) -> Supplies:
    """Of the right shape, for when no clean inputs are to be read."""
    return {
        "source_batches": lambda: [
            classifier.prepare(classifier.input.example().to(learner.device))
        ],
        "fisher": lambda: torch.ones_like(learner.drift()),
    }


@dataclass(frozen=True)
class _SourceBatches:
    """Clean, unlabelled batches on the device. They can be gone through many times."""

    experiment: Experiment
    source: Samples
    classifier: Classifier
    device: torch.device
    signals: Signals

    @property
    def count(self) -> int:
        return source_count(self.experiment.method, self.source)

    def __iter__(self) -> Iterator[Tensor]:
        experiment, classifier = self.experiment, self.classifier
        # The choice ignores the experiment's seed, so that all seeds share the Fisher term.
        chosen = np.random.default_rng(0).permutation(len(self.source))[: self.count]
        places = np.stack([np.zeros_like(chosen), chosen], 1)
        options = experiment.batch_size, classifier.input.encode, experiment.skip_damaged
        stream = Stream([self.source], places, *options)
        for batch in stream.batches(0, self.device, experiment.workers):
            self.signals.deliver()
            if batch.inputs is not None:
                yield classifier.prepare(batch.inputs.to(self.device, non_blocking=True))


def _shared_fisher(batches: _SourceBatches, learner: Learner, model_code: str | None) -> Tensor:
    """One job of a sweep computes it, and the others read it."""
    experiment, classifier, source = batches.experiment, batches.classifier, batches.source
    model = [experiment.settings["model"], classifier.weights_hash, classifier.input_settings()]
    model += classifier.output_settings().values()
    use = [experiment.settings["data"], list(learner.parameters), learner.precision]
    use += ["deterministic"] if experiment.deterministic else []
    data = [source.fingerprint, source.contents, batches.count, experiment.batch_size]
    path = experiment.cache / f"fisher-{digest([model, model_code, use, data])[:16]}.safetensors"
    while True:
        with claim(path.with_suffix(".lock")) as is_ours:
            try:
                return safetensors.torch.load(path.read_bytes())["fisher"].to(learner.device)
            except (FileNotFoundError, SafetensorError):
                if is_ours:
                    fisher = fisher_information(learner, batches)
                    write_atomically(path, safetensors.torch.save({"fisher": fisher.cpu()}))
                    return fisher
        batches.signals.deliver()
        time.sleep(0.5)
