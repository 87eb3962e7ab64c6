"""The field's CIFAR classifiers, and where their published weights are found."""

from collections.abc import Callable
from functools import partial
from hashlib import sha256
from pathlib import Path

import torch
from torch import nn

from retta.errors import InputError, first_line, require, require_choice, require_count
from retta.models.cifar_networks import resnet, resnext29, wide_resnet
from retta.models.factories import Trained, loads_checkpoint
from retta.models.inputs import ImageInput
from retta.models.weight_files import load_checkpoint

ARCHITECTURES: dict[str, Callable[..., nn.Module]] = {
    "cifar_resnet20": partial(resnet, 20, classes=10),
    "cifar_resnet20_gn": partial(resnet, 20, classes=10, norm=partial(nn.GroupNorm, 8)),
    "cifar_resnet56": partial(resnet, 56, classes=10),
    "cifar_wrn28": partial(wide_resnet, 28, 10, classes=10),
    "cifar_augmix_wrn": partial(wide_resnet, 40, 2, classes=10),
    "cifar_augmix_resnext": partial(resnext29, classes=10),
}
_IN_ROBUSTBENCH = {  # the name there, and the input's mean and deviation
    "cifar_wrn28": ("Standard", 0.0, 1.0),
    "cifar_augmix_wrn": ("Hendrycks2020AugMix_WRN", 0.5, 0.5),
    "cifar_augmix_resnext": ("Hendrycks2020AugMix_ResNeXt", 0.5, 0.5),
}
ADDRESS = "https://github.com/akamaster/pytorch_resnet_cifar10/raw/d5489e8/pretrained_models"
SHA256 = {
    "cifar_resnet20": "12fca82f0bebc4135bf1f32f6e3710e61d5108578464b84fd6d7f5c1b04036c8",
    "cifar_resnet56": "4bfd97631478d6b638d2764fd2baff3edb1d7d82252d54439343b6596b9b5367",
}


@loads_checkpoint
def from_cifar(
    name: str,
    num_classes: int = 10,
    checkpoint: Path | None = None,
    checkpoint_part: str | None = None,
    robustbench_dir: Path | None = None,
) -> Trained:
    """Load a CIFAR model. `robustbench_dir` is its `model_dir`, if not ./models or ./ckpt."""
    require_choice("CIFAR model", name, ARCHITECTURES)
    require_count("model.num_classes", num_classes, 2)
    known = (10, 100) if "augmix" in name else (10,)
    require(
        checkpoint or (name in SHA256 | _IN_ROBUSTBENCH and num_classes in known),
        f"{name} has no published weights for {num_classes} classes. Give yours as "
        "model.checkpoint=FILE: `retta train cifar_resnet20_gn` makes that model's. For CIFAR-100 "
        "choose model=cifar_augmix_resnext.",
    )
    network = ARCHITECTURES[name](classes=num_classes)
    if name in _IN_ROBUSTBENCH:
        title, mean, std = _IN_ROBUSTBENCH[name]
        images = ImageInput(32, 32, mean=[mean], std=[std])
        checkpoint = checkpoint or _saved_by_robustbench(title, num_classes, robustbench_dir)
    else:
        images, checkpoint = ImageInput(32, 32), checkpoint or _downloaded(name)
    notes = load_checkpoint(network, checkpoint, checkpoint_part)
    if name in _IN_ROBUSTBENCH and checkpoint.stem == title:
        return Trained(network, images)  # its `mu` and `sigma` are those of `images`
    is_other = name in SHA256 and sha256(checkpoint.read_bytes()).hexdigest() != SHA256[name]
    return Trained(network, images, notes, input_is_assumed=is_other or name in _IN_ROBUSTBENCH)


def _saved_by_robustbench(title: str, classes: int, given: Path | None) -> Path:
    folders = [given] if given else [Path("models"), Path("ckpt")]
    threats = ("corruptions", "Linf", "L2") if title == "Standard" else ("corruptions",)
    paths = [f / f"cifar{classes}" / threat / f"{title}.pt" for f in folders for threat in threats]
    if found := next(filter(Path.is_file, paths), None):
        return found
    raise InputError(
        f"RobustBench's weights are not at {paths[0]}. Its package saves them there with "
        f"load_model('{title}', dataset='cifar{classes}', threat_model='corruptions'). Or give its "
        "folder as model.robustbench_dir=DIR, or choose a model: cifar_resnet20 downloads itself, "
        "and model=cifar takes your own."
    )


def _downloaded(name: str) -> Path:
    file = f"{name.removeprefix('cifar_')}-{SHA256[name][:8]}.th"
    path = Path(torch.hub.get_dir()) / "checkpoints" / file
    try:
        if not path.is_file():
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(f"{ADDRESS}/{file}", str(path), SHA256[name], False)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Cannot fetch {ADDRESS}/{file}: {first_line(error)}. Fetch it elsewhere, and give it "
            "as model.checkpoint=FILE."
        ) from error
    return path
