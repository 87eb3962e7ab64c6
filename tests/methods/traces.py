"""The models and inputs on which other implementations were traced."""

from functools import cache, partial
from pathlib import Path

import torch
from safetensors.torch import load_file

TRACES = Path(__file__).parent.parent / "traces"
NORMS = ("bn", "gn", "ln")
TOP = {"bn": ["layer4"], "gn": ["layer4"], "ln": ["blocks.9", "blocks.10", "blocks.11", "norm"]}
PIXELS = {"mean": [0.5] * 3, "std": [0.5] * 3}
ADAM = {"optimizer": torch.optim.Adam}
NESTEROV = {"optimizer": partial(torch.optim.SGD, momentum=0.9, nesterov=True)}
close = partial(torch.testing.assert_close, rtol=0, atol=1e-8)


@cache
def loaded(name):
    return load_file(TRACES / f"{name}.safetensors")


def traced_model(norm):
    import timm

    if norm == "ln":
        sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "num_heads": 2, "mlp_ratio": 2.0}
        model = timm.create_model("vit_tiny_patch16_224", **sizes, num_classes=10)
    else:
        layer = (
            partial(timm.layers.GroupNorm, num_groups=4) if norm == "gn" else torch.nn.BatchNorm2d
        )
        sizes = {"layers": (1, 1, 1, 1), "channels": (16, 16, 24, 32)}
        model = timm.create_model("resnet18", **sizes, num_classes=10, norm_layer=layer)
    model.load_state_dict(section(loaded(norm), "weights."))
    return model.double()


def assert_weights(model, norm, changed):
    expected = section(loaded(norm), "weights.") | changed
    for key, value in model.state_dict().items():
        close(value.double(), expected[key].double())


def flip(pixels, generator):
    return pixels.flip(-1)


def reverse_patches(images, generator):
    return images.unflatten(3, (4, 8)).unflatten(2, (4, 8)).flip(2, 4).reshape(images.shape)


def as_input(images):
    return (images.double() / 255 - 0.5) / 0.5


def section(trace, prefix):
    return {k.removeprefix(prefix): v for k, v in trace.items() if k.startswith(prefix)}
