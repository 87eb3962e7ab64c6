"""Models and image processors of Hugging Face's transformers, an optional dependency."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image
from safetensors.torch import load_file
from torch import Tensor

from retta.errors import InputError, first_line, require, some_of
from retta.models.inputs import ImageInput
from retta.models.publishers import timm_input
from retta.system.hashing import digest
from retta.system.optional import import_optional


def import_transformers() -> Any:
    transformers = import_optional("transformers", "This model")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def from_pretrained(auto_class: str, name: str | Path, **options: Any) -> Any:
    """Load a model, processor, tokenizer or configuration, by its name on the hub or its folder."""
    loader = getattr(import_transformers(), auto_class)
    advice = "Check the name (timm's take model=timm). Without internet, give a folder"
    if Path(name, "adapter_config.json").is_file():
        import_optional("peft", f"The adapter in {name}")
        advice = "Merge the adapter with peft's merge_and_unload, and give a folder"
    try:
        return loader.from_pretrained(str(name), **options)
    except Exception as error:  # each library on the way to the hub has exceptions of its own
        raise InputError(
            f"Cannot load '{name}': {first_line(error)}. {advice} where save_pretrained wrote the "
            "model and its image processor or tokenizer."
        ) from error


def trained_model(auto_class: str, name: str | Path) -> Any:
    """Load a model, and refuse it if transformers had to fill in weights at random."""
    model, report = from_pretrained(auto_class, name, output_loading_info=True, dtype="float32")
    missing = some_of(sorted(report["missing_keys"]), 3)
    require(not missing, f"'{name}' has no trained weights for {missing}. Take a fine-tuned model.")
    return model


def load_renamed(model: Any, path: Path) -> bool:
    """Load a file of `save_pretrained`, whose names transformers translates, if it fits."""
    with suppress(Exception):  # the caller has a better complaint
        options = {"config": model.config, "state_dict": load_file(path), "dtype": "float32"}
        loaded, report = type(model).from_pretrained(None, output_loading_info=True, **options)
        if not any(report.values()):
            model.load_state_dict(loaded.state_dict())
            return True
    return False


def label_names(config: Any) -> list[str]:
    """List the classes of `id2label`, unless it holds only the placeholders of transformers."""
    names = [str(config.id2label.get(index, index)) for index in range(config.num_labels)]
    return [] if names == [f"LABEL_{index}" for index in range(len(names))] else names


def processor_input(processor: Any, config: Any) -> ImageInput:
    """Describe what an image processor gives the model of this configuration.

    Each class of processor reads its settings in its own way, so plain images are put through it.
    If their shape depends on the image's, no batch can hold them, and there is no `transform`.
    """
    if hasattr(processor, "data_config"):
        return timm_input(processor.data_config)
    process = partial(_processed, processor, getattr(config, "num_channels", 3) == 1)
    shapes = {"black": (96, 64), "white": (64, 96), "red": (64, 64)}
    plain = [process(Image.new("RGB", shape, colour)) for colour, shape in shapes.items()]
    black, white, red = (each[len(each) // 2, each.shape[1] // 2].double() for each in plain)
    std = [float(f"{level:.6g}") for level in (1 / (white - black)).tolist()]
    mean = [round(level, 6) + 0.0 for level in (black / (black - white)).tolist()]
    size = getattr(processor, "size", None) or {}
    side = size.get("shortest_edge") or size.get("height") or ImageInput.size
    interpolation = Image.Resampling(getattr(processor, "resample", None) or 0).name.lower()
    images = ImageInput(side, side, interpolation, mean, std, bgr=bool((red - black).argmax() == 2))
    if plain[0].shape != plain[1].shape:
        return images
    transform, (height, width, _) = partial(_unnormalised, process, images), plain[0].shape
    fitting = Image.linear_gradient("L").resize((height, height)).convert("RGB")
    zooms = height == width and transform(fitting).tobytes() != fitting.tobytes()
    return replace(
        images,
        size=height,
        resize=(side if side > height else height * 256 // 224) if zooms else height,
        crop_mode="squash" if size.get("height") else "center",
        transform=transform,
        recipe=f"{type(processor).__name__} {digest(processor.to_json_string())[:8]}",
    )


def _processed(processor: Any, is_grey: bool, image: Image.Image) -> Tensor:
    """Return the processor's values, with the channels last."""
    outputs = processor(image.convert("L") if is_grey else image, return_tensors="pt")
    require(
        "pixel_values" in outputs and outputs["pixel_values"].ndim == 4,
        f"{type(processor).__name__} turns an image into a sequence of tokens or patches, and "
        "retta adapts models that take a grid of pixels. Choose another model.",
    )
    return outputs["pixel_values"][0].permute(1, 2, 0)


def _unnormalised(process: Any, images: ImageInput, image: Image.Image) -> Image.Image:
    """Process the image and undo the normalisation, since corruptions have to come before that."""
    levels = (process(image).numpy() * images.std + images.mean) * 255
    pixels = levels.round().clip(0, 255).astype("uint8")
    return Image.fromarray(pixels[..., ::-1] if images.bgr else pixels)
