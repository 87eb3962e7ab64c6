"""Where models come from. Each factory returns a network and the input it was trained on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torchvision
from torch import nn

from retta.errors import InputError, first_line, require, require_choice, require_count, unknown
from retta.models.hub import from_pretrained, import_transformers, trained_model
from retta.models.inputs import IMAGENET_MEAN, IMAGENET_STD, FittedInput, ImageInput
from retta.models.pocket import ARCHITECTURES, WEIGHTS
from retta.models.text import TextInput
from retta.models.weight_files import load_checkpoint

_OFFLINE = (
    "To fill the cache, run this with dry_run=true where there is internet and HF_HUB_OFFLINE is "
    "unset. Or fetch the weights elsewhere and give them as model.checkpoint=FILE."
)


class Trained(NamedTuple):
    network: nn.Module
    input: ImageInput | TextInput
    assumptions: Sequence[str] = ()


def from_pocket(
    name: str, checkpoint: Path | None = None, checkpoint_part: str | None = None
) -> Trained:
    require_choice("pocket model", name, ARCHITECTURES)
    network = ARCHITECTURES[name]()
    said = load_checkpoint(network, checkpoint or WEIGHTS / f"{name}.safetensors", checkpoint_part)
    return Trained(network, ImageInput(32, 32, mean=[0.5], std=[0.5]), said)


def from_timm(
    name: str,
    checkpoint: Path | None = None,
    num_classes: int | None = None,
    crop_mode: str | None = None,
    checkpoint_part: str | None = None,
    **options: Any,
) -> Trained:
    """`crop_mode` replaces that of the checkpoint's configuration."""
    import timm  # slow to import, and many runs do without it

    if ":" not in name:
        architecture, _, tag = name.partition(".")
        require_choice("timm model", architecture, timm.list_models())
        if tag and name not in (tagged := timm.list_pretrained(f"{architecture}.*")):
            raise unknown("timm checkpoint", name, tagged)
    if checkpoint and num_classes is not None:
        options["num_classes"] = num_classes
    try:
        network = timm.create_model(name, pretrained=checkpoint is None, **options)
    except TypeError as error:
        raise InputError(f"timm cannot build {name} with {options}: {error}.") from error
    except Exception as error:  # each library on the way to the hub has exceptions of its own
        raise InputError(f"No weights for {name}: {first_line(error)}. {_OFFLINE}") from error
    said = _finish(network, checkpoint, checkpoint_part, num_classes, network.num_classes)
    own = network.pretrained_cfg
    size = options.get("img_size", own["input_size"][-1])
    resize = int(size / min(own.get("crop_pct", 0.875), 1))
    fields = size, resize, own["interpolation"], own["mean"], own["std"]
    mode = crop_mode or own.get("crop_mode") or "center"
    images = ImageInput(*fields) if mode == "center" else FittedInput(*fields, mode)
    return Trained(network, images, said)


def from_torchvision(
    name: str,
    weights: str = "IMAGENET1K_V1",
    checkpoint: Path | None = None,
    num_classes: int | None = None,
    checkpoint_part: str | None = None,
    **options: Any,
) -> Trained:
    zoo = torchvision.models
    require_choice("torchvision classifier", name, zoo.list_models(zoo))
    releases = zoo.get_model_weights(name).__members__
    require_choice(f"weights for {name}", weights, releases)
    if checkpoint and num_classes is not None:
        options["num_classes"] = num_classes
    try:
        network = zoo.get_model(name, weights=None if checkpoint else releases[weights], **options)
    except TypeError as error:
        raise InputError(f"torchvision cannot build {name} with {options}: {error}.") from error
    except (OSError, RuntimeError) as error:
        raise InputError(f"No weights for {name}: {first_line(error)}. {_OFFLINE}") from error
    said = _finish(network, checkpoint, checkpoint_part, num_classes, 1000)
    own = releases[weights].transforms()
    geometry = own.crop_size[0], own.resize_size[0], own.interpolation.value
    return Trained(network, ImageInput(*geometry, own.mean, own.std), said)


def from_hub(
    name: str,
    checkpoint: Path | None = None,
    num_classes: int | None = None,
    checkpoint_part: str | None = None,
) -> Trained:
    """An image classifier from Hugging Face. `checkpoint` is a model folder or a weights file."""
    kind = "AutoModelForImageClassification"
    if checkpoint and checkpoint.is_dir():
        name, checkpoint = str(checkpoint), None
    if checkpoint:
        config = from_pretrained("AutoConfig", name)
        config.num_labels = num_classes or config.num_labels
        network = getattr(import_transformers(), kind).from_config(config).float()
    else:
        network = trained_model(kind, name)
    said = _finish(network, checkpoint, checkpoint_part, num_classes, network.config.num_labels)
    return Trained(network, _hub_input(name), said)


def from_text_hub(checkpoint: Path | None = None, max_tokens: int = 128) -> Trained:
    """A fine-tuned BERT-like sequence classifier, by its folder or its name on the hub."""
    if checkpoint is None:
        raise InputError("Give a fine-tuned text classifier as model.checkpoint=DIR.")
    require_count("model.max_tokens", max_tokens, 3)
    network = trained_model("AutoModelForSequenceClassification", checkpoint)
    return Trained(network, TextInput(from_pretrained("AutoTokenizer", checkpoint), max_tokens))


def _finish(
    network: nn.Module, checkpoint: Path | None, part: str | None, asked: int | None, trained: int
) -> list[str]:
    require(
        checkpoint or asked in (None, trained),
        f"The published weights have {trained} classes, not {asked}. "
        "Give your own as model.checkpoint=FILE, or leave model.num_classes unset.",
    )
    return load_checkpoint(network, checkpoint, part) if checkpoint else []


def _hub_input(name: str) -> ImageInput:
    if Path(name).is_dir() and not (Path(name) / "preprocessor_config.json").exists():
        raise InputError(
            f"{name} has no preprocessor_config.json, so the model's input is unknown. "
            "Save its image processor there too, with save_pretrained."
        )
    own = from_pretrained("AutoImageProcessor", name).to_dict()
    side = own["size"].get("shortest_edge") or own["size"]["height"]
    size = own["crop_size"]["height"] if own.get("do_center_crop") else side
    resize = int(side / own["crop_pct"]) if own.get("crop_pct") and side < 384 else side
    mean, std = own.get("image_mean", IMAGENET_MEAN), own.get("image_std", IMAGENET_STD)
    if not own.get("do_normalize", True):
        mean, std = [0.0], [1.0]
    interpolation = "bicubic" if own.get("resample") == 3 else "bilinear"
    return ImageInput(size, max(size, resize), interpolation, mean, std)
