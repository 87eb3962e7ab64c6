import copy

import pytest
import timm
import torch
from torch import nn

import retta
from retta.errors import InputError

VIT_TOP = ["blocks.9", "blocks.10", "blocks.11", "norm"]


@pytest.mark.parametrize(
    ("name", "frozen", "count"),
    [
        ("resnet50", [], 53_120),
        ("resnet50_gn", ["layer4"], 30_592),
        ("vit_base_patch16_224", [], 38_400),
        ("vit_base_patch16_224", VIT_TOP, 27_648),
    ],
)
def test_the_papers_parameter_counts(name, frozen, count):
    with torch.device("meta"):
        assert len(retta.Learner(timm.create_model(name), frozen=frozen).drift()) == count


def test_mistakes_are_named():
    with pytest.raises(InputError, match="nothing to adapt"):
        retta.Learner(nn.Linear(2, 2))
    with pytest.raises(InputError, match="Did you mean 'layer4'"):
        retta.Learner(timm.create_model("test_resnet"), frozen=["Layer4"])
    with pytest.raises(InputError, match="other parameters"):
        retta.Learner(nn.LayerNorm(2)).load_state_dict(retta.Learner(nn.LayerNorm(3)).state_dict())


def test_source_keeps_the_stored_statistics_and_norm_takes_the_batchs():
    model, x = timm.create_model("test_resnet").eval(), torch.randn(4, 3, 64, 64)
    stored, batch = model(x), copy.deepcopy(model).train()(x)
    learner = retta.Learner(model)
    assert retta.Norm(learner)(x).equal(batch)
    assert retta.Source(learner)(x).equal(stored)


def test_one_value_per_channel_falls_back_on_stored_statistics():
    model, x = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 3)).eval(), torch.randn(1, 4)
    expected = model(x)
    method = retta.ReTTA(retta.EntropyFilter(retta.Learner(model), 1))
    assert method(x).equal(expected)
    assert method.learner.counts["updates"] == 1


def test_a_displacement_is_undone_exactly_even_after_an_error():
    learner = retta.Learner(nn.LayerNorm(4))
    with pytest.raises(KeyError), learner.displaced(torch.full([8], torch.nan)):
        raise KeyError
    assert not learner.drift().any()


def test_a_step_leaves_torchs_tf32_switches_as_they_were():
    before, seen = torch.backends.cudnn.allow_tf32, []
    for precision in ("fp32", "tf32"):
        with retta.Learner(nn.LayerNorm(4), precision=precision).stepping():
            seen.append(torch.backends.cudnn.allow_tf32)
        assert torch.backends.cudnn.allow_tf32 == before
    assert seen == [False, True]


def test_a_model_in_place_of_a_learner_is_explained():
    with pytest.raises(InputError, match="takes a learner"):
        retta.Tent(torch.nn.LayerNorm(2))(torch.ones(1, 2))
