"""Six float64 steps of each method against traces recorded from other implementations."""

from functools import partial
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file

import retta

TRACES = Path(__file__).parent.parent / "traces"
RESNET = {"layers": (1, 1, 1, 1), "channels": (16, 16, 24, 32), "num_classes": 10}
VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "num_heads": 2, "mlp_ratio": 2.0}
MODELS = {
    "bn": lambda: timm.create_model("resnet18", **RESNET),
    "gn": lambda: timm.create_model(
        "resnet18", **RESNET, norm_layer=partial(timm.layers.GroupNorm, num_groups=4)
    ),
    "ln": lambda: timm.create_model("vit_tiny_patch16_224", **VIT, num_classes=10),
}
TOP = {"bn": ["layer4"], "gn": ["layer4"], "ln": ["blocks.9", "blocks.10", "blocks.11", "norm"]}


def reverse_patches(images, generator):
    return images.unflatten(3, (4, 8)).unflatten(2, (4, 8)).flip(2, 4).reshape(images.shape)


def sine_directions(inputs, generator):
    n = torch.arange(3072, dtype=torch.float64).view(3, 32, 32)
    return 2**0.5 * torch.sin(0.37 * n**2 + 50 * inputs)


def as_input(images):
    return (images.double() / 255 - 0.5) / 0.5


def section(trace, prefix):
    return {k.removeprefix(prefix): v for k, v in trace.items() if k.startswith(prefix)}


@pytest.mark.parametrize("norm", MODELS)
@pytest.mark.parametrize("name", ["tent", "eata", "sar", "deyo", "retta", "retta_eq15"])
def test_trace(norm, name):
    trace = load_file(TRACES / f"{norm}.safetensors")
    model = MODELS[norm]()
    model.load_state_dict(section(trace, "weights."))
    frozen = [] if name in ("tent", "eata") else TOP[norm]
    learner = retta.Learner(model.double(), lr=float(trace["lr"]), frozen=frozen)
    deyo = retta.DeYO(learner, plpd_threshold=0.2, destroy=reverse_patches)
    clean = as_input(trace["source_images"])
    method = {
        "tent": lambda: retta.Tent(learner),
        "eata": lambda: retta.EATA(learner, source_batches=clean, max_similarity=0.4),
        "sar": lambda: retta.SAR(learner),
        "deyo": lambda: deyo,
        "retta": lambda: retta.ReTTA(deyo, directions=sine_directions),
        "retta_eq15": lambda: retta.ReTTA(deyo, estimator="eq15", directions=sine_directions),
    }[name]()
    close = partial(torch.testing.assert_close, rtol=0, atol=1e-8)

    for step, images in enumerate(trace["images"]):
        close(method(as_input(images)), trace[f"{name}.logits"][step])
        if name.startswith("retta"):
            close(learner.notes["lambda1"], trace[f"{name}.lambda1"][step])

    expected = section(trace, "weights.") | section(trace, f"{name}.final.")
    for key, value in model.state_dict().items():
        close(value.double(), expected[key].double())
