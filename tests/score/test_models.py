"""Unmodified library models through the jets, against nested autograd on primitives."""

from importlib import import_module

import pytest
import torch
import torchvision

import retta
from retta.learner.norms import is_norm
from retta.models.classifier import load_classifier
from retta.models.factories import from_text_hub
from retta.score import reference
from tests.score.exactness import assert_matches_reference, assert_step_matches, perturbed

BOTH = (False, True)  # by the eager rules and by the fused ones


def from_timm(name, **options):
    return lambda: import_module("timm").create_model(name, num_classes=7, **options)


def from_transformers(family, **options):
    def build():
        import transformers as hf

        config = hf.AutoConfig.for_model(family, **options)
        return hf.AutoModelForImageClassification.from_config(config)

    return build


def group_norm(channels, **options):
    return import_module("timm").layers.GroupNorm(channels, num_groups=4)


SMALL = {"layers": (1, 1, 1, 1), "channels": (8, 8, 16, 16)}
VIT = {"img_size": 64, "embed_dim": 16, "depth": 2, "num_heads": 2}
HF_VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 64}
MODELS = {
    "resnet50_bn": from_timm("resnet50", **SMALL),
    "resnet50_gn": from_timm("resnet50", **SMALL, norm_layer=group_norm),
    "seresnext": from_timm("seresnext26d_32x4d", layers=(1, 1, 1, 1), cardinality=2),
    "vit": from_timm("vit_tiny_patch16_224", **VIT),
    "deit_distilled": from_timm("deit_tiny_distilled_patch16_224", **VIT),
    "beit": from_timm("beit_base_patch16_224", **VIT),
    "eva02": from_timm("eva02_tiny_patch14_224", **VIT, patch_size=16),
    "swin": from_timm(
        "swin_tiny_patch4_window7_224",
        **{"img_size": 64, "embed_dim": 8, "window_size": 4, "depths": (2, 1), "num_heads": (1, 2)},
    ),
    "convnext": from_timm("convnext_atto", depths=(1, 1, 1, 1), dims=(8, 8, 16, 16)),
    "convnextv2": from_timm("convnextv2_atto", depths=(1, 1, 1, 1), dims=(8, 8, 16, 16)),
    "rms_vit": from_timm("vit_tiny_patch16_224", **VIT, norm_layer="rmsnorm"),
    "efficientnet": from_timm("test_efficientnet"),
    "mobilenetv3": from_timm("mobilenetv3_small_050"),
    "regnet": from_timm("regnety_002"),
    "densenet": from_timm("densenet121", block_config=(1, 2, 1, 1), growth_rate=4),
    "resnetv2_bit": lambda: import_module("timm").models.ResNetV2(
        (1, 1), (128, 128), 7, stem_type="fixed"
    ),
    "mixer": from_timm("mixer_s32_224", img_size=64),
    "torchvision_resnet": lambda: torchvision.models.ResNet(
        torchvision.models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=7
    ),
    "torchvision_vit": lambda: torchvision.models.VisionTransformer(64, 16, 2, 2, 16, 32),
    "torchvision_shufflenet": lambda: torchvision.models.shufflenet_v2_x0_5(num_classes=7),
    "hf_vit": from_transformers("vit", **HF_VIT, intermediate_size=32),
    "hf_resnet": from_transformers(
        "resnet", embedding_size=8, hidden_sizes=[16, 16], depths=[1, 1]
    ),
}


def images(count):
    return torch.randn(count, 3, 64, 64, dtype=torch.float64)


@pytest.mark.parametrize("name", ["resnet50_bn", "resnet50_gn", "vit"])
def test_loss_and_gradient_as_adapted(name):
    assert_step_matches(retta.Learner(perturbed(MODELS[name]()), lr=1), images(4), fuse=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_fused_rules_are_as_exact_on_every_model(name):
    assert_step_matches(retta.Learner(perturbed(MODELS[name]()), lr=1), images(4), fuse=True)


@pytest.mark.slow
def test_the_fused_rules_are_exact_on_text(text_model):
    classifier = load_classifier(from_text_hub, text_model)
    learner = retta.Learner(classifier.network.double(), 1, classifier.fixed_layers)
    x = classifier.prepare(classifier.input.encode(2 * ["good", "not very good book"]))
    assert_step_matches(learner, x, fuse=True)


@pytest.mark.parametrize("name", ["resnet50_bn", "resnet50_gn", "vit"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.slow
def test_every_parameter_on_stored_statistics(name, layout):
    model = perturbed(MODELS[name]()).to(memory_format=layout)
    assert_matches_reference(model, images(2), model.parameters(), BOTH)


@pytest.mark.parametrize("name", ["resnet50_bn", "resnet50_gn"])
@pytest.mark.slow
def test_channels_last_as_adapted(name):
    model = perturbed(MODELS[name]()).to(memory_format=torch.channels_last)
    learner = retta.Learner(model, frozen=["layer4"])
    assert_matches_reference(model, images(2), learner.parameters.values(), BOTH)


@pytest.mark.parametrize("name", ["resnet50_bn", "vit"])
def test_the_reference_gradient_is_the_slope_of_the_loss(name):
    """Finite differences check the oracle itself."""
    model = perturbed(MODELS[name]())
    retta.Learner(model)
    scale = next(filter(is_norm, model.modules())).weight
    x, v = torch.randn(2, 3, 3, 64, 64, dtype=torch.float64)
    (slope,) = torch.autograd.grad(reference.score_matching(model, x, v), scale)

    def loss_at(offset):
        scale.data[0] += offset
        loss = reference.score_matching(model, x, v).item()
        scale.data[0] -= offset
        return loss

    assert (loss_at(1e-7) - loss_at(-1e-7)) / 2e-7 == pytest.approx(slope[0].item(), rel=1e-4)
