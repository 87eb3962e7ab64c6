"""A lane is a copy of the model with its learner and its method. Each episode builds its own."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from retta.errors import require
from retta.learner.learner import Learner
from retta.methods.method import Method
from retta.methods.state import MethodState
from retta.models.classifier import Classifier
from retta.models.text import TextInput
from retta.runs import devices
from retta.runs.experiment import Experiment
from retta.runs.method_inputs import MethodInputs
from retta.runs.resources import Resources
from retta.streams.batches import Batch
from retta.streams.originals import unpacked
from retta.system.hashing import derive_seed

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Lane:
    classifier: Classifier
    method: Method
    state: MethodState  # all that has changed since the method was built
    layer_names: dict[nn.Module, str]  # in the trained model, before the method could move any

    @property
    def learner(self) -> Learner:
        return self.method.learner

    def prepared(self, encoded: Tensor) -> Tensor:
        """Return a stream's inputs as the model takes them."""
        return self.classifier.prepare(encoded.to(self.learner.device, non_blocking=True))

    def predict(self, batch: Batch) -> Tensor | None:
        """Take one step and return its logits, or None if every input was damaged."""
        if batch.inputs is None:
            return None
        inputs = self.prepared(batch.inputs)
        if batch.originals is None:
            return self.method(inputs)
        pixels, sizes = batch.originals
        images = unpacked(pixels.to(self.learner.device, non_blocking=True), sizes)
        return self.method(inputs, (self.prepared(image)[0] for image in images))


def build_lane(
    experiment: Experiment,
    resources: Resources,
    device: torch.device | None = None,
    inputs: MethodInputs | None = None,
) -> Lane:
    """Build a lane that shares no state with any other. Its random start follows the seed.

    Args:
        device: by default the experiment's.
        inputs: of an earlier lane, so that what is costly is not worked out again.
    """
    device = device or devices.resolve_device(experiment.device)
    inputs = inputs or MethodInputs(experiment, resources)
    devices.make_current(device)
    classifier = resources.copy_of_classifier(experiment, device)
    layer_names = {layer: name for name, layer in classifier.trained.named_modules()}
    learner = experiment.method.learner(classifier.network, classifier.fixed_layers)
    learner.seed = derive_seed(experiment.seed, "method")
    learner.prepared = inputs.prepared
    learner.cautions.on_single_inputs = False  # the preflight warns of those
    with learner.seeded("construction"):
        method = experiment.method.method(learner, inputs.available(classifier, learner))
    require(
        not (method.needs_images and isinstance(classifier.input, TextInput)),
        f"This method, {experiment.settings['method']['name']}, needs an image model. For "
        "text use method=tent, or ReTTA with base=filter and a score-matching estimator.",
    )
    method.check_inputs(classifier.prepare(classifier.input.example().to(device)))
    learner.counts.clear()  # a constructor's passes are no part of the stream
    return Lane(classifier, method, MethodState(method), layer_names)


def trial_lane(
    experiment: Experiment, resources: Resources, device: torch.device = _CPU, clean: int = 2
) -> Lane:
    """Build a lane quickly, on no more than `clean` clean inputs, and write nothing."""
    resources.code.code_of(experiment.method)  # before it runs, and changes its own values
    few = MethodInputs(experiment, resources, most=clean)
    try:
        return build_lane(experiment, resources, device, few)
    except Exception:
        if not few.ran_out:
            raise
    # The method may need more of them, such as some of every class.
    enough = MethodInputs(experiment, resources, most=len(resources.source(experiment) or ()))
    return build_lane(experiment, resources, device, enough)
