"""What the experiments of one sweep share: loaded models, data sets and their digests."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from retta.data.domain import CLEAN, Domain
from retta.data.images import Crop
from retta.data.listing import FileLists
from retta.data.outliers import Outliers, joined
from retta.data.samples import UNLABELLED, DataSet, InputSpec, Samples
from retta.errors import Complaints, require
from retta.models.classifier import Classifier
from retta.models.inputs import ImageInput
from retta.records.ledger import Ledger
from retta.runs.code.digest import CodeReader
from retta.runs.experiment import Experiment
from retta.runs.model_loader import ModelLoader
from retta.runs.preflight.class_words import in_words
from retta.streams.batches import Stream
from retta.streams.orders import Indices
from retta.streams.originals import uncut
from retta.streams.scenario import Visit
from retta.streams.schedules import Leg
from retta.system.calls import call_offering


class Resources:
    """Loads each thing once. The next sweep has its own, and so meets edited files afresh."""

    def __init__(self, files: FileLists | None = None) -> None:
        self.files = files or FileLists()
        self.said: set[str] = set()  # the lines that a command prints only once
        self.data = cache(self._data)
        self.ledger = cache(Ledger)
        self._classifier = lru_cache(3)(self._load)
        self._side = cache(lambda data: self.data(data).image_side())
        self._words = cache(lambda data: in_words(self.data(data).class_names()))
        self._open = cache(self._samples)
        self._outliers = cache(lambda root: Outliers(self.files, root))
        self._source = cache(self._clean_inputs)
        self.code = CodeReader()
        self._lengths: dict[Any, int] = {}

    def classifier(self, experiment: Experiment) -> Classifier:
        """Return the model as it was loaded. It is shared, so change only a copy."""
        model, data = experiment.model, experiment.data
        side = self._side(data) if model.needs_image_side else None
        names = self._words(data) if model.needs_class_names else None
        tensors = None if self.data(data).example is None else data
        return self._classifier(model, tensors, side, names)

    def copy_of_classifier(self, experiment: Experiment, device: torch.device) -> Classifier:
        """Return the caller's own copy, which has only the outputs that the data uses."""
        classifier = copy.deepcopy(self.classifier(experiment))
        if outputs := self.data(experiment.data).outputs:
            classifier.keep_outputs(outputs)
            classifier = replace(classifier, classes=len(outputs))
        classifier.to(device)
        return classifier

    def model_key(self, experiment: Experiment) -> tuple[object, ...]:
        """Return a key that is equal for experiments with one classifier, without loading it."""
        model, data = experiment.model, experiment.data
        asks = model.needs_image_side or model.needs_class_names
        return (model, data) if asks or self.data(data).example is not None else (model,)

    def check(self, experiment: Experiment, domains: list[Domain]) -> None:
        """Raise unless all the data is there."""
        probed = [Domain(CLEAN)] if experiment.probe else []
        with Complaints() as complaints:
            complaints.passes(self.data(experiment.data).check, [*domains, *probed])
            if root := experiment.scenario.outliers:
                self._outliers(root).check(domains)

    def check_source(self, experiment: Experiment) -> None:
        """Raise if the method lacks its clean inputs, as far as that shows without a model."""
        data = self.data(experiment.data)
        if experiment.method.needs_source and (size := data.source_size()) is not None:
            _require_source(experiment, size)

    def opener(self, experiment: Experiment, outliers: bool = True) -> Callable[[Domain], Samples]:
        """Return what opens a domain for its names and labels. Its noise is not the seed's."""
        root = experiment.scenario.outliers if outliers else None
        return partial(self._open, experiment.data, root, self.needs(experiment), seed=0)

    def streamed(
        self, experiment: Experiment, visits: Sequence[Visit], needs: InputSpec, domain: Domain
    ) -> Samples:
        """Open a domain with the noise that it has among these visits."""
        scenario = experiment.scenario
        visit = next(visit for visit in visits if visit.domain == domain)
        seed = scenario.noise_seed(experiment.seed, visit)
        return self._samples(experiment.data, scenario.outliers, needs, domain, seed)

    def stream(
        self,
        experiment: Experiment,
        domains: Sequence[Domain],
        open_domain: Callable[[InputSpec, Domain], Samples],
        places: Callable[[Sequence[Samples]], Indices],
        with_originals: bool,
    ) -> Stream:
        """Return the batches of these domains, in the order that `places` gives their inputs."""
        needs, encode = self.needs(experiment), self.classifier(experiment).input.encode
        parts = [open_domain(needs, domain) for domain in domains]
        options = experiment.batch_size, encode, experiment.skip_damaged
        # Corruptions are generated after the cut, and a Dataset's tensors are never cut.
        is_generated = any(part.generated for part in parts)
        is_cut = self.data(experiment.data).example is None and not is_generated
        wanted = domains if with_originals and is_cut else ()
        originals = [open_domain(uncut(needs), domain) for domain in wanted]
        return Stream(parts, places(parts), *options, originals)

    def source(self, experiment: Experiment) -> Samples | None:
        """Return the clean inputs, if the method declares that it needs some."""
        if not experiment.method.needs_source:
            return None
        source = self._source(
            experiment.data,
            self.needs(experiment),
            experiment.method.takes("labelled_source_batches"),
        )
        _require_source(experiment, len(source or ()))
        return source

    def stream_length(self, experiment: Experiment, domain: Domain) -> int:
        """Return the number of inputs in one turn of a domain."""
        scenario = experiment.scenario
        key = experiment.data, id(scenario), domain, experiment.samples
        if key not in self._lengths:
            samples, rng = self.opener(experiment)(domain), np.random.default_rng(0)
            self._lengths[key] = len(scenario.indices(samples, rng, experiment.samples))
        return self._lengths[key]

    def inputs_by_domain(self, experiment: Experiment, leg: Leg) -> list[tuple[Domain, int]]:
        """Return each of a leg's domains with the number of its inputs, over all its turns."""
        turns = list(leg.turns or range(len(leg.domains)))
        return [
            (domain, turns.count(place) * self.stream_length(experiment, domain))
            for place, domain in enumerate(leg.domains)
        ]

    def leg_length(self, experiment: Experiment, leg: Leg) -> int:
        return sum(inputs for _, inputs in self.inputs_by_domain(experiment, leg))

    def needs(self, experiment: Experiment) -> InputSpec:
        return input_spec_of(self.classifier(experiment))

    def _data(self, make: Callable[..., DataSet]) -> DataSet:
        return call_offering(make, files=self.files)

    def _clean_inputs(
        self, data: Callable[..., DataSet], needs: InputSpec, labelled: bool
    ) -> Samples | None:
        if not labelled:
            return self.data(data).source(needs)
        source = self.data(data).labelled_source(needs)
        require(
            source is None or UNLABELLED not in source.labels,
            "This method needs clean inputs with their labels, and these have none. Give them in "
            "a folder for each class, as data.clean=DIR.",
        )
        return source

    def _samples(
        self,
        data: Callable[..., DataSet],
        outliers: Path | None,
        needs: InputSpec,
        domain: Domain,
        seed: int,
    ) -> Samples:
        known = self.data(data).open(needs, domain, seed)
        if outliers is None:
            return known
        require(
            needs.crop and self.data(data).example is None,
            "Outliers are images, and join only data that retta reads as images too.",
        )
        return joined(known, self._outliers(outliers).open(needs, domain, seed))

    def _load(
        self,
        model: ModelLoader,
        tensors: Callable[..., DataSet] | None,
        side: int | None,
        names: tuple[str, ...] | None,
    ) -> Classifier:
        example = tensors and self.data(tensors).example
        return model.load(example=example, image_side=side, class_names=names)


def input_spec_of(classifier: Classifier) -> InputSpec:
    crop = Crop(*classifier.input.cut()) if isinstance(classifier.input, ImageInput) else None
    return InputSpec(classifier.classes, crop, classifier.class_names)


def _require_source(experiment: Experiment, size: int) -> None:
    method = experiment.settings["method"]
    require(
        size,
        f"The method {method['name']} needs clean inputs. Give a folder of them as "
        "data.clean=DIR; ImageNet's are also found as $RETTA_DATA/imagenet. "
        f"{experiment.method.without_source}".rstrip(),
    )
    asked = experiment.method.source_samples or 0
    key = "base" if "base" in method else "method"
    require(
        size >= asked,
        f"The method {method['name']} asks for {asked:,} clean images, and there are {size:,}. "
        f"Add more, or set {key}.fisher_samples={size}.",
    )
