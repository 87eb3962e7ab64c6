"""EATA's Fisher term, computed by one job of a sweep and read by the others."""

import time
from collections.abc import Iterator

import numpy as np
import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from retta.data.samples import Samples
from retta.errors import InputError, require
from retta.files import write_atomically
from retta.hashing import digest
from retta.learner import Learner
from retta.locks import claim
from retta.methods.eata import fisher_information
from retta.models.classifier import Classifier
from retta.runs.job import Job, needs_of
from retta.runs.signals import Signals
from retta.runs.stream import Stream


def source_samples(job: Job, classifier: Classifier) -> Samples | None:
    if not job.fisher_samples:
        return None
    source = job.data.source(needs_of(classifier))
    if source is None:
        raise InputError(
            "EATA needs clean images for its Fisher term. Give a folder of them as data.clean=DIR, "
            "or use ETA, which is EATA without that term: method=eta, or base=eta."
        )
    key = "base" if "base" in job.settings["method"] else "method"
    require(
        len(source) >= job.fisher_samples,
        f"EATA asks for {job.fisher_samples:,} clean images, and there are {len(source):,}. "
        f"Add more, or set {key}.fisher_samples={len(source)}.",
    )
    return source


def shared_fisher(job: Job, classifier: Classifier, learner: Learner, signals: Signals) -> Tensor:
    source = source_samples(job, classifier)
    assert source is not None
    model = [job.settings["model"], classifier.weights_hash, classifier.input_settings()]
    use = [job.data.outputs, list(learner.parameters), learner.precision, job.batch_size]
    key = digest([model, use, source.fingerprint, job.fisher_samples])[:16]
    path = job.cache / f"fisher-{key}.safetensors"

    def batches() -> Iterator[Tensor]:
        # The choice ignores the run's seed, so that all seeds share the term.
        chosen = np.random.default_rng(0).permutation(len(source))[: job.fisher_samples]
        order = np.stack([np.zeros_like(chosen), chosen], 1)
        stream = Stream([source], order, job.batch_size, classifier.input.encode, job.skip_damaged)
        for batch in stream.batches(0, learner.device, job.workers):
            signals.deliver()
            if batch.inputs is not None:
                yield classifier.prepare(batch.inputs.to(learner.device, non_blocking=True))

    while True:
        with claim(path.with_suffix(".lock")) as is_ours:
            try:
                return safetensors.torch.load(path.read_bytes())["fisher"].to(learner.device)
            except (FileNotFoundError, SafetensorError):
                if is_ours:
                    fisher = fisher_information(learner, batches())
                    write_atomically(path, safetensors.torch.save({"fisher": fisher.cpu()}))
                    return fisher
        signals.deliver()
        time.sleep(0.5)
