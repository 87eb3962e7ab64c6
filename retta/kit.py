"""What the built-in methods are made of, for writing your own.

A method is a `retta.Method` with a `learner` and a `step`. The kit adds:

- the model's features and last dense layer: `predict_with_features`, `head_of`, and a learned map
  between the two, `add_projector` and `projected_logits`;
- inner layers: `layer_outputs`, `layer_inputs`, `replacing` for their weights, and `ViT`;
- an averaged `Teacher`, and a `Queue` of the latest inputs or features;
- statistics of clean inputs: `source_features`, `class_means` and `feature_variance`;
- `load_weights`, for the file of `save_weights` with all that a method added;
- `OnBase`, for a method that builds on another, and `require` to refuse a setting;
- random views of images: `Augmenting`, `jitter`, `augmix` and `shuffle_patches`;
- losses of logits, from `entropy` to `marginal_entropy`, and EATA's `fisher_information`;
- the `Statistics` that `learner.predict` gives BatchNorm: `from_batch`, `stored` and `blended`;
- `SelectiveMethod`, which picks inputs and hands that `Selection` to an `Objective` for a gradient.
  By default this is `weighted_entropy`. ReTTA passes its own, and so runs on your method:

>>> import torch, retta
>>> from retta import kit
>>> class SurerHalf(kit.SelectiveMethod):
...     def step(self, inputs, objective=kit.weighted_entropy):
...         learner = self.learner
...         logits = learner.screen(inputs)
...         h = kit.entropy(logits.detach())
...         kept = learner.select(h <= h.median())
...         if len(kept):
...             learner.descend(objective(learner, self.selection(inputs, logits, kept)))
...         return logits
>>> model = torch.nn.Sequential(torch.nn.LayerNorm(4), torch.nn.Linear(4, 3))
>>> method = retta.ReTTA(SurerHalf(retta.Learner(model)))
>>> logits = method(torch.randn(8, 4))
>>> method.learner.notes["kept"]
4
"""

from retta.errors import require, require_count, require_range
from retta.learner.losses import (
    come,
    divergence,
    energy,
    entropy,
    marginal_entropy,
    max_entropy,
    symmetric_cross_entropy,
    tcc,
)
from retta.learner.norms import Statistics, blended, from_batch, stored
from retta.learner.passes import Predictor
from retta.methods.method import (
    Objective,
    OnBase,
    OnStoredStatistics,
    Selection,
    SelectiveMethod,
    weighted_entropy,
)
from retta.methods.parts.augmix import augmix
from retta.methods.parts.diversity import DiversityWeighted
from retta.methods.parts.fisher import fisher_information
from retta.methods.parts.head import (
    add_projector,
    class_weights,
    head_of,
    predict_with_features,
    projected_logits,
)
from retta.methods.parts.layers import layer_inputs, layer_outputs, replacing
from retta.methods.parts.queue import Queue
from retta.methods.parts.saved import load_weights
from retta.methods.parts.source import class_means, feature_variance, read_vector, source_features
from retta.methods.parts.teacher import Teacher
from retta.methods.parts.views import Augmenting, jitter, plpd, shuffle_patches
from retta.methods.parts.vit import ViT

__all__ = [
    "Augmenting",
    "DiversityWeighted",
    "Objective",
    "OnBase",
    "OnStoredStatistics",
    "Predictor",
    "Queue",
    "Selection",
    "SelectiveMethod",
    "Statistics",
    "Teacher",
    "ViT",
    "add_projector",
    "augmix",
    "blended",
    "class_means",
    "class_weights",
    "come",
    "divergence",
    "energy",
    "entropy",
    "feature_variance",
    "fisher_information",
    "from_batch",
    "head_of",
    "jitter",
    "layer_inputs",
    "layer_outputs",
    "load_weights",
    "marginal_entropy",
    "max_entropy",
    "plpd",
    "predict_with_features",
    "projected_logits",
    "read_vector",
    "replacing",
    "require",
    "require_count",
    "require_range",
    "shuffle_patches",
    "source_features",
    "stored",
    "symmetric_cross_entropy",
    "tcc",
    "weighted_entropy",
]
