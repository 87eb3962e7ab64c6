"""Models and image processors of Hugging Face's transformers, an optional dependency."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor

from retta.errors import InputError, first_line, require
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
    if Path(name, "adapter_config.json").is_file():
        import_optional("peft", f"The adapter in {name}")
    try:
        return loader.from_pretrained(str(name), **options)
    except Exception as error:  # each library on the way to the hub has exceptions of its own
        raise InputError(
            f"Cannot load '{name}': {first_line(error)}. Check the name, or use model=timm for one "
            "of timm's. Without internet, give a folder where save_pretrained wrote the model and "
            "its image processor or tokenizer."
        ) from error


def trained_model(auto_class: str, name: str | Path) -> Any:
    """Load a model, and refuse it if transformers had to fill in weights at random."""
    model, report = from_pretrained(auto_class, name, output_loading_info=True, dtype="float32")
    missing = sorted(report["missing_keys"])
    require(
        not missing,
        f"'{name}' has no trained weights for {', '.join(missing[:3])}. "
        "Choose a checkpoint that was fine-tuned for classification.",
    )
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
    mode = "L" if getattr(config, "num_channels", 3) == 1 else "RGB"
    black, white, red = (
        _pixel_values(processor, Image.new(mode, shape, colour))
        for colour, shape in [("black", (96, 64)), ("white", (64, 96)), ("red", (64, 64))]
    )
    std = 1 / (_centre(white) - _centre(black))
    mean = -_centre(black) * std
    bgr = bool((_centre(red) * std + mean).argmax() == 2)
    settings = processor.to_dict()
    stated = settings.get("size") or {}
    side = stated.get("shortest_edge") or stated.get("height") or ImageInput.size
    images = ImageInput(
        *(side, side, Image.Resampling(settings.get("resample") or 0).name.lower()),
        mean=[round(level, 6) + 0.0 for level in mean.tolist()],
        std=[float(f"{level:.6g}") for level in std.tolist()],
        bgr=bgr,
    )
    if black.shape != white.shape:
        return images
    transform = _Processing(processor, mode, mean.float(), std.float(), bgr)
    _, height, width = black.shape
    probe = Image.linear_gradient("L").resize((height, height)).convert("RGB")
    resize = height
    if height == width and transform(probe).tobytes() != probe.tobytes():
        resize = side if side > height else int(height / min(settings.get("crop_pct", 0.875), 0.95))
    return replace(
        images,
        size=height,
        resize=resize,
        crop_mode="squash" if stated.get("height") else "center",
        transform=transform,
        recipe=f"{type(processor).__name__} {digest(processor.to_json_string())[:8]}",
    )


@dataclass(frozen=True, eq=False)
class _Processing:
    """A processor with its normalisation undone, since corruptions have to come before that."""

    processor: Any
    mode: str
    mean: Tensor
    std: Tensor
    bgr: bool

    def __call__(self, image: Image.Image) -> Image.Image:
        values = _pixel_values(self.processor, image.convert(self.mode)).permute(1, 2, 0)
        pixels = ((values * self.std + self.mean) * 255).round().clamp(0, 255).to(torch.uint8)
        pixels = pixels.flip(-1) if self.bgr else pixels.expand(-1, -1, 3)
        return Image.fromarray(pixels.contiguous().numpy())


def _pixel_values(processor: Any, image: Image.Image) -> Tensor:
    values = processor(image, return_tensors="pt").get("pixel_values")
    require(
        values is not None and values.ndim == 4,
        f"{type(processor).__name__} turns an image into a sequence of tokens or patches, and "
        "retta adapts models that take a grid of pixels. Choose another model.",
    )
    return values[0]


def _centre(values: Tensor) -> Tensor:
    return values[:, values.shape[1] // 2, values.shape[2] // 2].double()
