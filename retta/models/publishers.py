"""What timm, torchvision and open_clip state about a model's input, in their own transforms."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from torchvision.transforms import CenterCrop, Compose, Resize, ToTensor

from retta.models.inputs import ImageInput


def timm_input(config: Mapping[str, Any]) -> ImageInput:
    """Describe the input of a configuration from `timm.data.resolve_data_config`."""
    from timm.data import create_transform  # slow to import

    _, height, width = config["input_size"]
    share = config["crop_pct"]
    return ImageInput(
        height,
        int(height / share) if height == width else height,
        **{key: config[key] for key in ("interpolation", "mean", "std", "crop_mode")},
        transform=_geometry(create_transform(**config)),
        recipe=None if height == width else f"{width} wide, {share} kept",
    )


def torchvision_input(preset: Any) -> ImageInput:
    """Describe the input of `weights.transforms()`."""
    (size,), (resize,), interpolation = preset.crop_size, preset.resize_size, preset.interpolation
    steps = Compose([Resize(resize, interpolation), CenterCrop(size)])
    return ImageInput(size, resize, interpolation.value, preset.mean, preset.std, transform=steps)


def open_clip_input(stated: Mapping[str, Any]) -> ImageInput:
    """Describe the input of a model's `preprocess_cfg`. What it lacks is as for OpenAI's."""
    from open_clip import transform

    config = transform.PreprocessCfg(**transform.merge_preprocess_dict({}, stated))
    _, height, width = config.input_size
    mode = {"shortest": "center", "squash": "squash", "longest": "border"}[config.resize_mode]
    is_usual = height == width and mode != "border"
    return ImageInput(
        *(height, height, config.interpolation, config.mean, config.std, mode),
        transform=_geometry(transform.image_transform_v2(config, is_train=False)),
        recipe=None if is_usual else f"{width} wide, filled with {config.fill_color}",
    )


def _geometry(pipeline: Compose) -> Compose:
    """Keep the steps that work on images. Corruptions come between those and the rest."""
    return Compose(list(takewhile(lambda s: not isinstance(s, ToTensor), pipeline.transforms)))
