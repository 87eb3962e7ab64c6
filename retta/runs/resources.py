"""What the experiments of one sweep share: loaded models, data sets and their digests."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from retta.data.domain import CLEAN, Domain
from retta.data.images import Crop
from retta.data.listing import FileLists
from retta.data.outliers import Outliers, joined
from retta.data.samples import DataSet, InputSpec, Samples
from retta.errors import Complaints, require
from retta.models.classifier import Classifier
from retta.models.inputs import ImageInput
from retta.records.ledger import Ledger
from retta.runs.class_words import in_words
from retta.runs.code_digest import CodeReader
from retta.runs.experiment import Experiment
from retta.system.calls import call_offering, open_parameters


class Resources:
    """It lasts for one sweep, so the next one in this process meets edited files afresh."""

    def __init__(self, files: FileLists | None = None) -> None:
        self.files = files or FileLists()
        self.data = cache(self._data)
        self.ledger = cache(Ledger)
        self._classifier = lru_cache(3)(self._load)
        self._side = cache(lambda data: self.data(data).image_side())
        self._words = cache(lambda data: in_words(self.data(data).class_names()))
        self._open = cache(self._samples)
        self._outliers = cache(lambda root: Outliers(self.files, root))
        self._source = cache(lambda data, needs: self.data(data).source(needs))
        self.code = CodeReader()
        self._lengths: dict[Any, int] = {}

    def classifier(self, experiment: Experiment) -> Classifier:
        """Shared, so copy it before changing it."""
        load, data = experiment.model, experiment.data
        side = self._side(data) if "image_side" in open_parameters(load) else None
        names = self._words(data) if "class_names" in open_parameters(load) else None
        return self._classifier(
            load, None if self.data(data).example is None else data, side, names
        )

    def model_key(self, experiment: Experiment) -> tuple[object, ...]:
        """Equal for experiments that load the same classifier, and known without loading it."""
        load, data = experiment.model, experiment.data
        asks = {"image_side", "class_names"} & open_parameters(load).keys()
        return (load, data) if asks or self.data(data).example is not None else (load,)

    def check(self, experiment: Experiment, domains: list[Domain]) -> None:
        """Raise unless all the data is there."""
        probed = [Domain(CLEAN)] * bool(experiment.probe)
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
        """For a domain's names, labels and digests. Generated noise here is not the seed's."""
        root = experiment.scenario.outliers if outliers else None
        return partial(self._open, experiment.data, root, self.needs(experiment), seed=0)

    def streamed(self, experiment: Experiment, needs: InputSpec, domain: Domain) -> Samples:
        """With the noise of the experiment's seed."""
        root = experiment.scenario.outliers
        return self._samples(experiment.data, root, needs, domain, experiment.seed)

    def source(self, experiment: Experiment) -> Samples | None:
        """The clean inputs, if the method declares that it needs some."""
        if not experiment.method.needs_source:
            return None
        source = self._source(experiment.data, self.needs(experiment))
        _require_source(experiment, len(source or ()))
        return source

    def stream_length(self, experiment: Experiment, domain: Domain) -> int:
        """The number of inputs in one turn of a domain."""
        own = experiment
        if (key := (own.data, id(own.scenario), domain, own.samples)) not in self._lengths:
            samples, rng = self.opener(own)(domain), np.random.default_rng(0)
            self._lengths[key] = len(own.scenario.indices(samples, rng, own.samples))
        return self._lengths[key]

    def needs(self, experiment: Experiment) -> InputSpec:
        return input_spec_of(self.classifier(experiment))

    def _data(self, make: Callable[..., DataSet]) -> DataSet:
        return call_offering(make, files=self.files)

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
        load: Callable[..., Classifier],
        tensors: Callable[..., DataSet] | None,
        side: int | None,
        names: tuple[str, ...] | None,
    ) -> Classifier:
        example = tensors and self.data(tensors).example
        return call_offering(load, example=example, image_side=side, class_names=names)


def input_spec_of(classifier: Classifier) -> InputSpec:
    crop = Crop(*classifier.input.cut()) if isinstance(classifier.input, ImageInput) else None
    return InputSpec(classifier.classes, crop, classifier.class_names)


def _require_source(experiment: Experiment, size: int) -> None:
    asked = experiment.method.source_samples or 0
    require(
        size or asked, "This method needs clean inputs. Give a folder of them as data.clean=DIR."
    )
    require(
        size,
        "EATA needs clean inputs. Give a folder of them as data.clean=DIR; ImageNet's are also "
        "found as $RETTA_DATA/imagenet. ETA (method=eta, or base=eta) is EATA without them.",
    )
    key = "base" if "base" in experiment.settings["method"] else "method"
    require(
        size >= asked,
        f"EATA asks for {asked:,} clean images, and there are {size:,}. "
        f"Add more, or set {key}.fisher_samples={size}.",
    )
