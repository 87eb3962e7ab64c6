import copy
import warnings
from functools import partial

import pytest
import safetensors.torch
import timm
import torch
from torch import nn

import retta
from retta.errors import InputError

same = partial(torch.testing.assert_close, rtol=0, atol=0)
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


def with_buffers():
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 3))
    model.register_buffer("bank", torch.zeros(2, 4))
    model.register_buffer("unset", None)
    return retta.Learner(model)


def buffers_of(learner):
    return {name: buffer.clone() for name, buffer in learner.model.named_buffers()}


def by_batch_norm(model):
    model[0].track_running_stats = True
    model(torch.randn(8, 4))


CHANGES = {
    "in place": lambda model: model[0].running_mean.add_(1),
    "by batch norm": by_batch_norm,
    "assigned": lambda model: setattr(model[0], "running_var", torch.rand(4)),
    "grown": lambda model: setattr(model, "bank", torch.rand(4, 5).T),
    "retyped": lambda model: setattr(model, "bank", model.bank.long()),
    "cleared": lambda model: setattr(model, "bank", None),
    "deleted": lambda model: delattr(model, "bank"),
    "set": lambda model: setattr(model, "unset", torch.ones(1)),
    "added": lambda model: model.register_buffer("new", torch.ones(1)),
}


@pytest.mark.parametrize("undo", ["forget", "reset"])
@pytest.mark.parametrize("change", CHANGES)
def test_buffers_are_saved_loaded_and_reset(change, undo):
    used, resumed = with_buffers(), with_buffers()
    source = buffers_of(used)
    with used.stepping():
        CHANGES[change](used.model)
    resumed.load_state_dict(safetensors.torch.load(safetensors.torch.save(used.state_dict())))
    same(buffers_of(resumed), buffers_of(used))
    for learner in (used, resumed):
        getattr(learner, undo)()
        same(buffers_of(learner), source)
        assert learner.model.unset is None and not hasattr(learner.model, "new")


def test_a_state_holds_only_the_buffers_that_differ_and_one_without_any_loads():
    learner = with_buffers()
    retta.Tent(learner)(torch.randn(8, 4))
    plain = learner.state_dict()
    assert {key.split("/")[0] for key in plain} == {"parameters", "optimizer", "counts", "seed"}
    learner.model.bank += 1
    assert learner.state_dict().keys() - plain.keys() == {"buffers/bank"}
    learner.load_state_dict(plain)
    assert not learner.model.bank.any()


def test_a_reset_keeps_what_a_methods_constructor_did_to_the_buffers():
    learner = with_buffers()
    method = retta.EATA(learner, [torch.randn(8, 4)])
    learner.model[0].running_mean.fill_(3)
    learner.model.register_buffer("own", torch.ones(1))
    prepared = buffers_of(learner)
    learner.reset()
    method(torch.randn(8, 4))
    learner.model.own += 1
    learner.reset()
    same(buffers_of(learner), prepared)


def test_a_reset_brings_the_first_tensor_back_and_writes_to_no_other():
    learner, borrowed = with_buffers(), torch.ones(2, 4)
    first = learner.model.bank
    for _ in range(2):
        with learner.stepping():
            first.add_(1)
            learner.model.bank = borrowed
        with torch.inference_mode():
            learner.reset()
        assert learner.model.bank is first and not first.any() and borrowed.all()


def test_a_reset_leaves_a_modules_cache_alone():
    learner = with_buffers()
    with learner.stepping():
        learner.model.register_buffer("cache", torch.ones(1), persistent=False)
    learner.reset()
    assert learner.model.cache == 1


def test_a_buffer_of_another_model_is_refused():
    learner = with_buffers()
    with pytest.raises(InputError, match=r"head\.bank, of a layer that the model lacks"):
        learner.load_state_dict(learner.state_dict() | {"buffers/head.bank": torch.ones(1)})


def test_memory_that_is_no_tensor_is_named_when_saved():
    learner = with_buffers()
    learner.memory["seen"] = [torch.ones(1)]
    with pytest.raises(InputError, match=r"memory\['seen'\] is of type list.*torch.stack"):
        learner.state_dict()


def test_a_learner_that_adapts_nothing_has_empty_weights():
    learner = retta.Learner(nn.LayerNorm(2), adapt="none")
    with learner.displaced(learner.drift()):
        assert learner.weights().shape == learner.source_weights().shape == (0,)
    with pytest.raises(InputError, match="needs adapt=norms"):
        retta.Tent(learner)(torch.randn(2, 2))


def warned(method, *sizes):
    with warnings.catch_warnings(record=True, action="always") as caught:
        for size in sizes:
            method(torch.randn(size, 3, 8, 8))
    return [str(each.message) for each in caught]


class WithSideBranches(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.main, self.unused, self.dropped = (nn.GroupNorm(1, 3) for _ in range(4))

    def forward(self, x):
        self.dropped(x)
        return 9 * self.main(x + self.stem(x).detach()).mean((2, 3))


@pytest.mark.parametrize("make", [retta.Tent, lambda own: retta.ReTTA(retta.EntropyFilter(own, 2))])
def test_layers_that_no_gradient_reaches_are_named_after_the_first_update(make):
    (said,) = warned(make(retta.Learner(WithSideBranches())), 4, 4)
    assert "reaches stem, unused, dropped, so 3" in said
    assert not warned(make(retta.Learner(WithSideBranches(), 1, ["stem", "unused", "dropped"])), 4)
    with pytest.raises(InputError, match="No gradient reaches any"):
        warned(make(retta.Learner(WithSideBranches(), frozen=["main"])), 4)


@pytest.mark.parametrize(
    ("make", "norm", "sizes", "count"),
    [
        (retta.Tent, nn.BatchNorm2d, (1, 1), 1),
        (retta.Norm, nn.BatchNorm2d, (1, 1), 1),
        (retta.Tent, nn.BatchNorm2d, (4, 1), 0),
        (retta.Tent, partial(nn.GroupNorm, 1), (1, 1), 0),
        (retta.Source, nn.BatchNorm2d, (1, 1), 0),
        (partial(retta.MEMO, views=2), nn.BatchNorm2d, (1,), 0),
    ],
)
def test_batch_statistics_of_single_inputs_are_warned_of_once(make, norm, sizes, count):
    model = nn.Sequential(norm(3), nn.Flatten(), nn.Linear(192, 4))
    said = warned(make(retta.Learner(model)), *sizes)
    assert ["batch of one input" in each for each in said] == [True] * count


def test_a_model_in_place_of_a_learner_is_explained():
    with pytest.raises(InputError, match="takes a learner"):
        retta.Tent(torch.nn.LayerNorm(2))(torch.ones(1, 2))
