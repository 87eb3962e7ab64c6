"""Experiments for timing: the configured model with random weights, on images of noise."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor

from retta.config.builder import Builder
from retta.config.composer import ROOT, Composer
from retta.config.overrides import parse_axes, quoted
from retta.data.images import IMAGENET_C_QUALITY
from retta.errors import require_choice
from retta.learner.learner import Learner
from retta.models import cifar, pocket
from retta.models.factories import Trained
from retta.models.inputs import ImageInput
from retta.models.templates import import_open_clip
from retta.models.zero_shot import ZeroShot
from retta.runs.experiment import Experiment
from retta.runs.resources import Resources
from retta.score.fusion import Fuse

_SMALL = pocket.ARCHITECTURES | cifar.ARCHITECTURES  # for 32 pixels
_CLEAN_IMAGES = 2000  # the most that a built-in method demands
_DISTINCT_IMAGES = 32

# The paper's layers, too thin for arithmetic to count.
THIN_SIDE = 64
_THIN_RESNET = {"channels": (4, 4, 4, 4), "zero_init_last": False}
THIN: dict[str, dict[str, Any]] = {
    "resnet50": _THIN_RESNET,
    "resnet50_gn": _THIN_RESNET | {"norm_layer": partial(timm.layers.GroupNorm, num_groups=2)},
    "vit_base_patch16_224": {"img_size": THIN_SIDE, "embed_dim": 24, "num_heads": 2},
}


@dataclass(frozen=True)
class Setting:
    model: str  # an option of model=, or timm's name
    batch_size: int
    device: str
    precision: str = "fp32"
    kept: float = 0.5  # the share of a batch that each filter keeps
    repeats: int = 3
    fuse: Fuse = "auto"  # as in a long run
    config_dir: str | None = None

    @property
    def kept_count(self) -> int:
        return max(1, round(self.kept * self.batch_size))

    @property
    def overrides(self) -> list[str]:
        is_option = (ROOT / "conf" / "model" / f"{self.model}.yaml").is_file()
        model = [f"model={self.model}"] if is_option else ["model=timm", f"model.name={self.model}"]
        return [
            *model,
            f"model._target_={__name__}.untrained",
            f"batch_size={self.batch_size}",
            f"device={quoted(self.device)}",
            f"precision={self.precision}",
            f"fuse={self.fuse}",
            "lr=1e-6",
        ]

    def architecture(self) -> str:
        """Return the network's name, without the tag of its weights."""
        (job,) = Composer().sweep(parse_axes(self.overrides))
        node = job.config["model"]
        name = str(node.get("name")).partition(".")[0]
        if not node.get("pretrained"):
            require_choice("model", name, (*_SMALL, *timm.list_models()))
        return name


class Rig:
    """Builds the experiments of one setting, which share their model and their images."""

    def __init__(self, setting: Setting, folder: Path) -> None:
        self.setting = setting
        self.composer = Composer(config_dir=setting.config_dir)
        self.resources = Resources()
        self._builder = Builder(self.resources)
        self._folder = folder

    def experiment(self, overrides: Sequence[str]) -> Experiment:
        folder = quoted(str(self._folder))
        data = ["data=folder", f"data.root={folder}", f"data.clean={folder}", "corruption=none"]
        learner = f"+method.learner._target_={__name__}.FixedShare"
        row = parse_axes([*self.setting.overrides, *data, learner]) | parse_axes(overrides)
        (job,) = self.composer.with_rows([row]).sweep({})  # a row may hold others' settings
        experiment = self._builder.experiment(job)
        make_learner = partial(self._keeping, experiment.method.make_learner)
        return replace(experiment, method=replace(experiment.method, make_learner=make_learner))

    def _keeping(self, make_learner: Any, *arguments: Any, **options: Any) -> Learner:
        learner = make_learner(*arguments, **options)
        learner.kept = self.setting.kept_count
        learner.expected_inputs = sys.maxsize
        return learner


@contextmanager
def rigged(setting: Setting, images: int = 0) -> Iterator[Rig]:
    """Give a rig whose data set has at least so many images."""
    with TemporaryDirectory() as folder:
        side = 32 if setting.architecture() in _SMALL else 224
        _write_noise(Path(folder, "0"), max(images, _CLEAN_IMAGES), side)
        rig = Rig(setting, Path(folder))
        with rig.composer.importing():
            yield rig


class FixedShare(Learner):
    """Keeps the first `kept` inputs at each filter, since random weights would pass none."""

    kept: int

    def select(self, mask: Tensor) -> Tensor:
        if mask.is_meta:
            return torch.arange(min(self.kept, len(mask)), device=mask.device)
        return super().select(torch.arange(len(mask), device=mask.device) < self.kept)

    def generator(self, purpose: str) -> torch.Generator:
        return torch.Generator() if self.device.type == "meta" else super().generator(purpose)


def untrained(name: str, pretrained: str | None = None, thin: bool = False, **_: Any) -> Trained:
    """Build a model's architecture with random weights, which are the same in every process."""
    torch.manual_seed(0)
    architecture = name.partition(".")[0]
    if architecture in _SMALL:
        return Trained(_SMALL[architecture](), ImageInput(32, 32))
    if pretrained:  # only open_clip's models have such a tag
        clip = import_open_clip().create_model(name)
        return Trained(ZeroShot(clip, list("abcdefghij")), ImageInput(224, 224))
    if thin:
        network = timm.create_model(architecture, num_classes=10, **THIN[architecture])
        return Trained(network, ImageInput(THIN_SIDE, THIN_SIDE))
    network = timm.create_model(name)
    with torch.no_grad():  # timm starts some scales at zero, which would switch branches off
        for parameter in network.parameters():
            if parameter.ndim == 1:
                parameter += 0.2 * torch.rand_like(parameter)
    side = network.pretrained_cfg["input_size"][-1]
    return Trained(network, ImageInput(side, side))


def _write_noise(folder: Path, count: int, side: int) -> None:
    """Write JPEG files of noise, which is the slowest kind of picture to decode."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for number in range(_DISTINCT_IMAGES):
        pixels = rng.integers(256, size=(side, side, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=IMAGENET_C_QUALITY)
    for number in range(_DISTINCT_IMAGES, count):
        (folder / f"{number}.jpg").hardlink_to(folder / f"{number % _DISTINCT_IMAGES}.jpg")
