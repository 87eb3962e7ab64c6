"""The source models of the natural-domain benchmarks, in the form that their authors save."""

from collections import OrderedDict
from pathlib import Path

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

from retta.errors import require, require_choice
from retta.models.factories import Trained, loads_checkpoint
from retta.models.inputs import ImageInput
from retta.models.weight_files import load_checkpoint


@loads_checkpoint
def from_adacontrast(
    checkpoint: Path | None = None,
    name: str = "resnet50",
    num_classes: int = 126,
    checkpoint_part: str | None = None,
) -> Trained:
    """Load DomainNet-126's usual network: a ResNet, a bottleneck and a weight-normalised head."""
    encoder = nn.Sequential(_resnet(name, num_classes=256), nn.BatchNorm1d(256))
    network = nn.Sequential(OrderedDict(encoder=encoder, fc=_RowNormalised(256, num_classes)))
    notes = load_checkpoint(network, checkpoint, checkpoint_part)
    return Trained(network, ImageInput(224, 256, crop_mode="squash"), notes)


@loads_checkpoint
def from_domainbed(
    checkpoint: Path | None = None,
    name: str = "resnet50",
    num_classes: int | None = None,
    checkpoint_part: str | None = None,
) -> Trained:
    """Load DomainBed's model.pkl, from ERM or an algorithm that keeps its layout."""
    require(num_classes, "Give the number of the checkpoint's classes as model.num_classes=N.")
    backbone = _resnet(name)
    classifier = nn.Linear(backbone.fc.in_features, num_classes or 0)
    backbone.fc = nn.Identity()
    featurizer = nn.Sequential(OrderedDict(network=backbone))
    parts = OrderedDict(featurizer=featurizer, classifier=classifier)
    as_saved = nn.ModuleDict({**parts, "network": nn.Sequential(*parts.values())})  # all twice
    notes = load_checkpoint(as_saved, checkpoint, checkpoint_part)
    return Trained(nn.Sequential(parts), ImageInput(224, 224, crop_mode="squash"), notes)


def _resnet(name: str, **options: int) -> torchvision.models.ResNet:
    require_choice("ResNet", name, [f"resnet{depth}" for depth in (18, 34, 50, 101, 152)])
    return torchvision.models.get_model(name, **options)


class _RowNormalised(nn.Linear):
    """A dense layer as saved by `weight_norm`, which is deprecated and defeats `deepcopy`."""

    def __init__(self, inputs: int, outputs: int) -> None:
        nn.Module.__init__(self)
        self.in_features, self.out_features = inputs, outputs
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.weight_g = nn.Parameter(torch.ones(outputs, 1))
        self.weight_v = nn.Parameter(torch.ones(outputs, inputs))

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return self.weight_g * F.normalize(self.weight_v)
