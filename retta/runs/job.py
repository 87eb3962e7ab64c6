"""Everything that one job needs to know, free of the configuration system."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retta.data.images import Crop
from retta.data.samples import DataSet, Needs
from retta.data.scenario import Scenario
from retta.learner import Learner
from retta.methods.method import Method
from retta.models.classifier import Classifier
from retta.models.inputs import ImageInput


@dataclass(frozen=True)
class Job:
    """One method, model, severity and seed, over a list of corruptions."""

    load_classifier: Callable[[], Classifier]  # shared between jobs: copy before changing it
    make_learner: Callable[[Classifier], Learner]
    make_method: Callable[..., Method]  # of the learner, and of `fisher` if it has samples
    data: DataSet
    scenario: Scenario
    corruptions: Sequence[str]
    batch_size: int
    settings: Mapping[str, Any]  # all that decides the results, for their folders and records
    output: Path
    severity: int = 5
    seed: int = 0
    samples: int | None = None
    fisher_samples: int | None = None

    # None of these changes which experiment it is.
    overrides: Sequence[str] = ()
    device: str = "auto"
    workers: int | None = None
    checkpoint_seconds: float = 120
    skip_damaged: bool = False
    save_predictions: bool = False
    save_weights: bool = False

    @property
    def cache(self) -> Path:
        return cache_in(self.output)


def cache_in(output: Path) -> Path:
    """Where a sweep keeps what its jobs share."""
    return output / ".cache"


def needs_of(classifier: Classifier) -> Needs:
    own = classifier.input
    if not isinstance(own, ImageInput):
        return Needs(classifier.classes, None)
    fill = tuple(round(255 * level) for level in own.mean)
    crop = Crop(own.size, own.resize, own.interpolation, own.crop_mode, fill)
    return Needs(classifier.classes, crop)
