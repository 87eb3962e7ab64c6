"""Where models come from. Each factory returns a network and the input it was trained on."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torchvision
from torch import nn

from retta.errors import InputError, first_line, require, require_choice, require_count, unknown
from retta.models import hub
from retta.models.inputs import ImageInput
from retta.models.pocket import ARCHITECTURES, WEIGHTS
from retta.models.publishers import timm_input, torchvision_input
from retta.models.text import TextInput
from retta.models.weight_files import load_checkpoint
from retta.system.hashing import digest

Factory = TypeVar("Factory", bound=Callable[..., Any])


@dataclass(frozen=True)
class Trained:
    network: nn.Module
    input: ImageInput | TextInput | None  # None if the model states none
    assumptions: Sequence[str] = ()
    class_names: Sequence[str] = ()
    input_is_assumed: bool = False  # it is the architecture's, and the weights may be the user's
    built_with: Mapping[str, Any] = field(default_factory=dict)  # choices that no weight shows


def loads_checkpoint(factory: Factory) -> Factory:
    """Declare that a factory takes `checkpoint` and `checkpoint_part`, and loads them itself."""
    vars(factory)["loads_checkpoint"] = True
    return factory


@loads_checkpoint
def from_pocket(
    name: str, checkpoint: Path | None = None, checkpoint_part: str | None = None
) -> Trained:
    require_choice("pocket model", name, ARCHITECTURES)
    network = ARCHITECTURES[name]()
    notes = load_checkpoint(network, checkpoint or WEIGHTS / f"{name}.safetensors", checkpoint_part)
    return Trained(network, ImageInput(32, 32, mean=[0.5], std=[0.5]), notes)


@loads_checkpoint
def from_timm(
    name: str,
    checkpoint: Path | None = None,
    num_classes: int | None = None,
    crop_mode: str | None = None,
    checkpoint_part: str | None = None,
    **options: Any,
) -> Trained:
    """Build one of timm's models. `crop_mode` replaces that of its configuration."""
    import timm  # slow to import, and many runs do without it

    if ":" not in name:
        architecture, _, tag = name.partition(".")
        require_choice("timm model", architecture, timm.list_models())
        if tag and name not in (tagged := timm.list_pretrained(f"{architecture}.*")):
            raise unknown("timm checkpoint", name, tagged)
    build = partial(timm.create_model, pretrained=checkpoint is None)
    network = _built(build, name, num_classes if checkpoint else None, options)
    stated = _stated_by_timm(network, options.get("img_size"), crop_mode)
    trained = replace(stated, built_with=_folder_settings(name) if ":" in name else {})
    return _with_weights(trained, checkpoint, checkpoint_part, num_classes, network.num_classes)


@loads_checkpoint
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
    release, implied = releases[weights], {}
    if checkpoint and name in ("inception_v3", "googlenet"):  # as it builds them for a download
        implied = {} if "transform_input" in options else {"transform_input": True}
        options = {"aux_logits": name != "googlenet", "init_weights": False} | implied | options
    elif checkpoint and name.startswith("vit_"):
        options.setdefault("image_size", release.meta["min_size"][0])
    build = partial(zoo.get_model, weights=None if checkpoint else release)
    network = _built(build, name, num_classes if checkpoint else None, options)
    images, names = torchvision_input(release.transforms()), release.meta["categories"] or ()
    trained = Trained(network, images, class_names=names, built_with=implied)
    return _with_weights(trained, checkpoint, checkpoint_part, num_classes, 1000)


@loads_checkpoint
def from_hub(
    name: str,
    checkpoint: Path | None = None,
    num_classes: int | None = None,
    checkpoint_part: str | None = None,
) -> Trained:
    """Load an image classifier of transformers'. `checkpoint` is a model's folder or its file."""
    kind, base = "AutoModelForImageClassification", name
    if checkpoint and checkpoint.is_dir():
        name, checkpoint = str(checkpoint), None
    if checkpoint:
        config = hub.from_pretrained("AutoConfig", name)
        if checkpoint.name in ("model.safetensors", "pytorch_model.bin"):
            with suppress(InputError):  # unless save_pretrained wrote it, it names no classes
                config.id2label = hub.from_pretrained("AutoConfig", checkpoint.parent).id2label
        config.num_labels = num_classes or config.num_labels
        network = getattr(hub.import_transformers(), kind).from_config(config).float()
    else:
        network = hub.trained_model(kind, name)
    trained, classes = _stated_by_transformers(network, name, base), network.config.num_labels
    if checkpoint and hub.load_renamed(network, checkpoint):
        return replace(trained, input_is_assumed=True)
    return _with_weights(trained, checkpoint, checkpoint_part, num_classes, classes)


@loads_checkpoint
def from_text_hub(
    checkpoint: Path | None = None, max_tokens: int = 128, checkpoint_part: str | None = None
) -> Trained:
    """Load a fine-tuned BERT-like sequence classifier, by its folder or its name on the hub."""
    require(checkpoint, "Give a fine-tuned text classifier as model.checkpoint=DIR.")
    require_count("model.max_tokens", max_tokens, 3)
    network = hub.trained_model("AutoModelForSequenceClassification", str(checkpoint))
    texts = TextInput(hub.from_pretrained("AutoTokenizer", str(checkpoint)), max_tokens)
    names, files = hub.label_names(network.config), _folder_settings(str(checkpoint))
    return Trained(network, texts, class_names=names, built_with=files)


def as_stated(network: Any) -> Trained:
    """Read what a user's own module says of itself, if timm or transformers made it."""
    if hasattr(network, "name_or_path"):
        if network.name_or_path and network.main_input_name != "input_ids":
            with suppress(InputError):  # no processor was saved with it
                return _stated_by_transformers(network, network.name_or_path)
        return Trained(network, None, class_names=hub.label_names(network.config))
    published = getattr(network, "pretrained_cfg", {})
    if published.get("num_classes") == vars(network).get("num_classes", 0):
        return _stated_by_timm(network)
    return Trained(network, None)


def _built(build: Callable[..., Any], name: str, classes: int | None, options: Any) -> Any:
    try:
        return build(name, **options, **({} if classes is None else {"num_classes": classes}))
    except (TypeError, AssertionError) as error:
        raise InputError(f"Cannot build {name} with {options}: {error}.") from error
    except Exception as error:  # each library on the way to the hub has exceptions of its own
        raise InputError(
            f"No weights for {name}: {first_line(error)}. To fill the cache, run this with "
            "dry_run=true where there is internet and HF_HUB_OFFLINE is unset. Or fetch the "
            "weights elsewhere and give them as model.checkpoint=FILE."
        ) from error


def _folder_settings(name: str) -> dict[str, str]:
    """Digest a local model's configuration and vocabulary, which its user may edit."""
    folder, kinds = Path(name.removeprefix("local-dir:")), ("*config*", "*token*", "vocab*")
    files = sorted({file for kind in kinds for file in folder.glob(kind) if file.is_file()})
    return {"files": digest([file.read_bytes().hex() for file in files])[:12]} if files else {}


def _stated_by_timm(network: Any, size: Any = None, crop_mode: str | None = None) -> Trained:
    import timm.data

    changes = {"input_size": size and (3, *timm.layers.to_2tuple(size)), "crop_mode": crop_mode}
    config = timm.data.resolve_model_data_config(network, changes)
    names = network.pretrained_cfg.get("label_names") or ()
    if not names and (subset := timm.data.infer_imagenet_subset(network)):
        names = timm.data.ImageNetInfo(subset).label_names()
    return Trained(network, timm_input(config), class_names=names)


def _stated_by_transformers(network: Any, name: str, base: str | None = None) -> Trained:
    """Ask the processor in `name`, or that of the `base` model if a Trainer saved none there."""
    has_own = any(Path(name).glob("*processor_config.json")) or hasattr(network, "timm_model")
    processor = hub.from_pretrained("AutoImageProcessor", name if has_own else base or name)
    images = hub.processor_input(processor, network.config)
    note = f"No batch holds the shapes that the processor gives, so images are cut to {images.size}"
    notes = [] if images.transform else [f"{note} pixels square. model.input.size changes that."]
    names = hub.label_names(network.config)
    return Trained(network, images, notes, names, built_with=_folder_settings(name))


def _with_weights(
    trained: Trained, checkpoint: Path | None, part: str | None, asked: int | None, classes: int
) -> Trained:
    """Load the user's file, or else check that the published weights have the classes asked for."""
    if checkpoint:
        notes = [*trained.assumptions, *load_checkpoint(trained.network, checkpoint, part)]
        return replace(trained, assumptions=notes, input_is_assumed=True)
    require(
        asked in (None, classes),
        f"The published weights have {classes} classes, not {asked}. "
        "Give your own as model.checkpoint=FILE, or leave model.num_classes unset.",
    )
    return trained
