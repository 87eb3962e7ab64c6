"""The norm layers of timm, torchvision and transformers adapt like torch's own."""

import copy
from importlib import import_module

import numpy as np
import pytest
import torch
from torch import nn

import retta
from retta.learner.norms import batch_norms, is_norm, norms_left_out, top_layers
from retta.models.cifar import from_cifar
from retta.models.classifier import load_classifier
from retta.models.weight_files import weights_hash
from tests.score.exactness import assert_matches_reference

CHANNELS_FIRST = [
    *(f"timm.layers.{name}" for name in ("RmsNorm2d", "SimpleNorm2d", "LayerNorm2d", "GroupNorm1")),
    *(f"timm.layers.EvoNorm2d{kind}" for kind in ("B0", "B1", "B2", "S0", "S0a", "S1", "S2")),
    *("timm.layers.FilterResponseNormTlu2d", "timm.layers.FilterResponseNormAct2d"),
    *(
        "timm.layers.BatchNormAct2d",
        "timm.layers.RmsNormAct2d",
        "timm.layers.RmsNorm2dFp32",
        "timm.layers.norm.LayerNormExp2d",
    ),
    "torchvision.models.convnext.LayerNorm2d",
]
CHANNELS_LAST = [
    *("timm.layers.RmsNorm", "timm.layers.SimpleNorm", "timm.layers.grn.GlobalResponseNorm"),
    "transformers.models.convnextv2.modeling_convnextv2.ConvNextV2GRN",
    "transformers.models.llama.modeling_llama.LlamaRMSNorm",
    "transformers.models.t5.modeling_t5.T5LayerNorm",
]
FROZEN = [
    "torchvision.ops.FrozenBatchNorm2d",
    "timm.layers.norm_act.FrozenBatchNormAct2d",
    "transformers.models.detr.modeling_detr.DetrFrozenBatchNorm2d",
]


def imported(path):
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)


def around(*layers):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 32, 3), *layers, nn.Tanh(), nn.Flatten(), nn.Linear(128, 3))
    for value in model[1:-1].state_dict().values():
        if value.is_floating_point():
            value.uniform_(0.5, 1.5)
    return model.double().eval()


def images():
    return torch.randn(4, 3, 4, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("path", [*CHANNELS_FIRST, *CHANNELS_LAST, *FROZEN])
def test_it_adapts_with_an_exact_gradient(path):
    from torchvision.ops import Permute

    norm = imported(path)(32)
    model = around(Permute([0, 2, 3, 1]) if path in CHANNELS_LAST else nn.Identity(), norm)
    learner = retta.Learner(model)
    assert (
        {"2.weight"}
        <= set(learner.parameters)
        == {f"2.{k}" for k, _ in model[2].named_parameters()}
    )
    casts_to_single = any(word in path for word in ("Evo", "Filter", "Fp32", "Llama", "T5"))
    tolerance = 1e-4 if casts_to_single else 1e-8
    assert_matches_reference(model, images(), learner.parameters.values(), tolerance=tolerance)


@pytest.mark.parametrize("shift", [-5.5, -30])
def test_a_channel_that_is_switched_off_leaves_the_global_response_norm_finite(shift):
    norm = imported("timm.layers.grn.GlobalResponseNorm")(32, channels_last=False)
    model = around(nn.GroupNorm(1, 32), nn.GELU(), norm)
    model[1].weight.data[0], model[1].bias.data[0] = 0.1, shift
    x, v, gradients = images(), images().flip(0), []
    for dtype in (torch.float64, torch.float32):
        learner = retta.Learner(model.to(dtype))
        loss = retta.score_matching(learner.predict, x.to(dtype), v.to(dtype)).mean()
        gradients.append(learner.gradient(loss, len(x)).float())
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("path", FROZEN)
@pytest.mark.parametrize("method", ["Source", "Norm", "Tent"])
def test_a_frozen_batch_norm_gives_the_results_of_a_real_one(path, method):
    frozen = around(imported(path)(32), nn.ReLU())
    real, keys = around(nn.BatchNorm2d(32), nn.ReLU()), list(frozen.state_dict())
    real.load_state_dict(frozen.state_dict(), strict=False)
    methods = [getattr(retta, method)(retta.Learner(model, 0.1)) for model in (frozen, real)]
    for _ in range(2):
        torch.testing.assert_close(*(adapt(images()) for adapt in methods))
    assert list(frozen.state_dict()) == keys


def test_a_model_after_timms_freeze_keeps_its_activations_and_gets_another_identity():
    import timm

    real = timm.create_model("test_efficientnet").eval()
    timm.utils.freeze(frozen := copy.deepcopy(real))
    x, before = torch.randn(4, 3, 32, 32), weights_hash(frozen)
    one, other = (load_classifier(model, example=x[:2]) for model in (frozen, real))
    assert top_layers(frozen) == top_layers(real) and not batch_norms(frozen)
    assert one.weights_hash == before and one.output_settings() != other.output_settings() == {}
    torch.testing.assert_close(*(retta.Norm(retta.Learner(c.network))(x) for c in (one, other)))


@pytest.mark.slow
def test_norm_on_a_frozen_resnet20_scores_as_on_the_real_one(shared):
    import timm.utils

    real = from_cifar("cifar_resnet20", checkpoint=shared / "cifar10/resnet20-12fca82f.th").network
    timm.utils.freeze(frozen := copy.deepcopy(real))
    x = torch.from_numpy(np.load(shared / "cifar10/cifar10.npz")["test_images"][:64])
    x = x.permute(0, 3, 1, 2) / 255  # not normalised, which only a batch's statistics make up for
    one, other, stored = (
        method(retta.Learner(model))(x)
        for method, model in [(retta.Norm, frozen), (retta.Norm, real), (retta.Source, real)]
    )
    assert one.equal(other) and not one.argmax(1).equal(stored.argmax(1))


def test_a_block_is_no_norm_layer_whatever_its_name():
    from timm.models.eva import EvaBlockPostNorm
    from timm.models.levit import ConvNorm

    assert not any(map(is_norm, [ConvNorm(3, 3), EvaBlockPostNorm(8, 2, init_values=1.0)]))


def test_the_layers_that_are_left_out_are_named():
    class MyNorm(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(1))

    model = nn.Sequential(nn.BatchNorm1d(2), nn.LayerNorm(2), nn.GroupNorm(1, 2), MyNorm())
    assert norms_left_out(model, batch_norms(model)) == ["1", "2", "3"]
    assert norms_left_out(model, retta.Learner(model, frozen=["2"]).parameters.values()) == [
        "2",
        "3",
    ]


@pytest.mark.parametrize(
    ("name", "top"),
    [
        ("resnet50", ["layer4"]),
        ("resnet152", ["layer4"]),
        ("vit_base_patch16_224", ["blocks.9", "blocks.10", "blocks.11", "norm"]),
        ("convnext_tiny", ["stages.3", "head"]),
    ],
)
def test_top_layers_follow_from_the_structure(name, top):
    with torch.device("meta"):
        assert top_layers(imported("timm.create_model")(name)) == top


def test_a_trunk_that_is_registered_twice_is_not_frozen_whole():
    with torch.device("meta"):
        trunk, head = imported("timm.create_model")("resnet18"), nn.Linear(1000, 7)
    parts = {"featurizer": trunk, "classifier": head, "network": nn.Sequential(trunk, head)}
    assert top_layers(nn.ModuleDict(parts)) == ["featurizer.layer4"]
