"""Unmodified library models through the jets, against nested autograd on primitives."""

from functools import partial

import pytest
import timm
import torch
import torchvision
import transformers as hf
from torch.distributions import Categorical

import retta
from retta.learner.norms import is_norm
from retta.score import reference
from tests.support import slow_but


def from_timm(name, **options):
    return lambda: timm.create_model(name, num_classes=7, **options)


SMALL = {"layers": (1, 1, 1, 1), "channels": (8, 8, 16, 16)}
VIT = {"img_size": 64, "embed_dim": 16, "depth": 2, "num_heads": 2}
HF_VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 64}
MODELS = {
    "resnet50_bn": from_timm("resnet50", **SMALL),
    "resnet50_gn": from_timm(
        "resnet50", **SMALL, norm_layer=partial(timm.layers.GroupNorm, num_groups=4)
    ),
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
    "efficientnet": from_timm("test_efficientnet"),
    "mobilenetv3": from_timm("mobilenetv3_small_050"),
    "regnet": from_timm("regnety_002"),
    "densenet": from_timm("densenet121", block_config=(1, 2, 1, 1), growth_rate=4),
    "resnetv2_bit": lambda: timm.models.ResNetV2((1, 1), (128, 128), 7, stem_type="fixed"),
    "mixer": from_timm("mixer_s32_224", img_size=64),
    "torchvision_resnet": lambda: torchvision.models.ResNet(
        torchvision.models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=7
    ),
    "torchvision_vit": lambda: torchvision.models.VisionTransformer(64, 16, 2, 2, 16, 32),
    "torchvision_shufflenet": lambda: torchvision.models.shufflenet_v2_x0_5(num_classes=7),
    "hf_vit": lambda: hf.ViTForImageClassification(hf.ViTConfig(**HF_VIT, intermediate_size=32)),
    "hf_resnet": lambda: hf.ResNetForImageClassification(
        hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 16], depths=[1, 1])
    ),
}


def assert_matches_reference(model, x, parameters):
    """By the eager rules and by the fused ones. Returns the directions and the gradient."""
    v = torch.randn_like(x)
    slow = reference.score_matching(model, x, v)
    g_slow = gradient(slow, parameters)
    assert g_slow.norm() > 0
    for fuse in (False, True):
        fast = retta.score_matching(model, x, v, fuse=fuse).mean()
        assert abs(fast - slow) <= 1e-8 * abs(slow)
        assert (gradient(fast, parameters) - g_slow).norm() <= 1e-8 * g_slow.norm()
    return v, g_slow


def gradient(loss, parameters):
    parts = torch.autograd.grad(loss, parameters, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def assert_fused_chunks_match(learner, x, v, g_ssm):
    """A whole step of ReTTA, with a λ₁ that makes its two terms equally long."""
    logits = learner.model(x.contiguous().requires_grad_())
    fit = Categorical(logits=getattr(logits, "logits", logits)).entropy().mean()
    g_fit = gradient(fit, list(learner.parameters.values()))
    lambda1 = float(g_fit.norm() / g_ssm.norm())
    options = {"directions": lambda *_: v, "tcc": False, "lambda1": lambda1, "chunk": 2}
    retta.ReTTA(retta.EntropyFilter(learner, 2), fuse=True, **options)(x)
    expected = -learner.lr * (g_fit + lambda1 * g_ssm)
    assert learner.notes["fused"]
    assert (learner.drift() - expected).norm() <= 1e-8 * expected.norm()


def perturbed(model):
    """Fresh models have zero scales and heads, behind which errors could hide."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model.double().eval()


@pytest.mark.parametrize("name", slow_but(MODELS, "resnet50_bn"))
def test_loss_and_gradient_as_adapted(name):
    model = perturbed(MODELS[name]())
    learner = retta.Learner(model, lr=1)
    x = torch.randn(4, 3, 64, 64, dtype=torch.float64)
    v, g_ssm = assert_matches_reference(model, x, list(learner.parameters.values()))
    assert_fused_chunks_match(learner, x, v, g_ssm)


@pytest.mark.parametrize("name", ["resnet50_bn", "resnet50_gn", "vit"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.slow
def test_every_parameter_on_stored_statistics(name, layout):
    model = perturbed(MODELS[name]()).to(memory_format=layout)
    x = torch.randn(2, 3, 64, 64, dtype=torch.float64)
    assert_matches_reference(model, x, list(model.parameters()))


@pytest.mark.parametrize("name", ["resnet50_bn", "resnet50_gn"])
@pytest.mark.slow
def test_channels_last_as_adapted(name):
    model = perturbed(MODELS[name]()).to(memory_format=torch.channels_last)
    learner = retta.Learner(model, frozen=["layer4"])
    x = torch.randn(2, 3, 64, 64, dtype=torch.float64)
    assert_matches_reference(model, x, list(learner.parameters.values()))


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
