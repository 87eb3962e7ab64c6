import argparse
import collections
import os
from functools import partial

import numpy as np
import pytest
import torch
import torchvision
from omegaconf import OmegaConf
from safetensors.torch import save_file, save_model
from torch import nn

import retta
from retta.errors import InputError
from retta.models import factories
from retta.models.classifier import load_classifier
from retta.models.hub import import_transformers
from retta.models.weight_files import load_checkpoint, weights_hash
from retta.score import reference


def small(classes=2):
    return nn.Sequential(
        nn.Conv2d(3, 4, 3),
        nn.BatchNorm2d(4),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4, classes),
    )


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


class Settings(dict):
    pass


class Callback:
    def __reduce__(self):
        return open, ("ran", "w")


class Shell:
    def __reduce__(self):
        return os.mkdir, ("ran",)


WRAPPINGS = {
    "plain": lambda state: state,
    "data_parallel": lambda state: prefixed("module.", state),
    "compiled": lambda state: {"model": prefixed("_orig_mod.module.", state), "epoch": 3},
    "lightning": lambda state: {
        "state_dict": prefixed("model.", state) | {"loss.w": torch.ones(2)}
    },
    "timm": lambda state: {
        "state_dict_ema": {key: value + 1 for key, value in state.items()},
        "state_dict": state,
        "args": argparse.Namespace(lr=0.1),
        "metric": np.float64(0.9),
        "optimizer": {"state": {0: {"momentum_buffer": torch.ones(2)}}},
    },
    "with_ema": lambda state: (
        prefixed("ema.", {key: value + 1 for key, value in state.items()})
        | prefixed("model.", state)
    ),
    "with_objects": lambda state: {
        "state_dict": prefixed("net.", state),
        "hyper_parameters": Settings(config=OmegaConf.create({"sizes": [1]}), act=nn.ReLU()),
        "callbacks": [Callback(), collections.defaultdict(list), np.arange(2), range(3)],
    },
    "with_a_partial": lambda state: {
        "state_dict": state,
        "hyper_parameters": {"optimizer": partial(torch.optim.Adam, lr=0.1), "kind": dict},
        "recent": collections.deque([1.0, 2.0], 5),
        "classes": [np.array(["cat", "dog"]), np.array([None, "owl"])],
    },
    "averaged": lambda state: prefixed("module.", state) | {"n_averaged": torch.tensor(3)},
    "wrapped_inside": lambda state: {k.replace(".", "._orig_mod."): v for k, v in state.items()},
    "in_a_list": lambda state: [state, {"state": {0: {"exp_avg": torch.ones(2)}}}, 3],
    "with_a_loss": lambda state: {"state_dict": state | {"criterion.weight": torch.ones(2)}},
    "old_batch_norm": lambda state: {k: v for k, v in state.items() if "num_batches" not in k},
}


@pytest.mark.parametrize("form", [*WRAPPINGS, "safetensors"])
def test_checkpoints_as_people_save_them(tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    trained, loaded, path = small(), small(), tmp_path / "weights.bin"
    if form == "safetensors":
        save_file(trained.state_dict(), path)
    else:
        torch.save(WRAPPINGS[form](trained.state_dict()), path)
    assert weights_hash(loaded) != weights_hash(trained)
    load_checkpoint(loaded, path)
    assert weights_hash(loaded) == weights_hash(trained)
    assert list(tmp_path.iterdir()) == [path]  # no pickled call was made


@pytest.mark.parametrize(
    ("form", "note"),
    [
        ("plain", ""),
        ("with_objects", ""),
        ("timm", "weights in state_dict are taken, and not those in state_dict_ema"),
        ("with_ema", "weights in model are taken, and not those in ema"),
        ("lightning", "no place for these tensors of the checkpoint: state_dict.loss.w"),
        ("with_a_loss", "no place for these tensors of the checkpoint: criterion.weight"),
        ("old_batch_norm", ""),
    ],
)
def test_loading_says_what_it_chose_and_what_it_left(tmp_path, form, note):
    torch.save(WRAPPINGS[form](small().state_dict()), tmp_path / "w")
    assumptions = load_checkpoint(small(), tmp_path / "w")
    assert [note in each for each in assumptions] == ([True] if note else [])


def test_a_part_of_a_checkpoint_can_be_chosen(tmp_path):
    torch.save(WRAPPINGS["timm"]((trained := small()).state_dict()), tmp_path / "w")
    classifier = load_classifier(small, tmp_path / "w", checkpoint_part="state_dict_ema")
    assert classifier.network[0].weight.equal(trained[0].weight + 1)
    with pytest.raises(InputError, match="choose from: state_dict, state_dict_ema"):
        load_classifier(small, tmp_path / "w", checkpoint_part="ema")


@pytest.mark.parametrize("prefix", ["", "model.", "module.model.", "net."])
def test_constant_buffers_keep_the_models_own_values(tmp_path, prefix):
    wrapper = nn.ModuleDict({"model": small()})
    wrapper.register_buffer("mean", torch.tensor(0.4))
    torch.save(prefixed(prefix, (trained := small()).state_dict()), tmp_path / "w")
    (note,) = load_checkpoint(wrapper, tmp_path / "w")
    assert note.endswith("keep the model's own values: mean.")
    assert weights_hash(wrapper.model) == weights_hash(trained) and wrapper.mean == 0.4


def test_the_tensors_that_a_method_added_are_left_out_and_named(tmp_path):
    save_file(small().state_dict() | {"method.projector": torch.eye(4)}, tmp_path / "w")
    assert load_checkpoint(small(), tmp_path / "w")[0].endswith(": method.projector.")


def test_a_normalising_layer_that_the_model_lacks_is_named(tmp_path):
    state = prefixed("model.", small().state_dict()) | {"normalize.mean": torch.ones(3)}
    torch.save(state, tmp_path / "w")
    assert load_checkpoint(small(), tmp_path / "w")[0].endswith(": normalize.mean.")


def test_half_precision_and_tied_weights_load(tmp_path):
    def tied():
        return nn.Sequential(layer := nn.Linear(2, 2), layer)

    save_model(trained := tied().half(), tmp_path / "w")
    assert load_checkpoint(loaded := tied(), tmp_path / "w") == []
    assert loaded[1].weight.equal(trained[1].weight.float())


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_a_live_module_may_be_in_half_precision_and_have_a_weight_norm():
    model, x = nn.Sequential(nn.utils.weight_norm(nn.Linear(4, 3))).bfloat16(), torch.randn(2, 4)
    torch.testing.assert_close(load_classifier(model, example=x).network(x), model.float()(x))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (small(), "pickled torch.nn"),
        (small(5).state_dict(), r"4.weight is \[5, 4\], not \[2, 4\]"),
        (small()[:2].state_dict(), "lacks 4.weight"),
        (small().state_dict() | {"5.weight": torch.ones(1)}, "has no 5.weight"),
        (prefixed("a.", small().state_dict()) | prefixed("b.", small().state_dict()), "just one"),
        ({k: v for k, v in small().state_dict().items() if "var" not in k}, "lacks 1.running_var"),
        ({"state_dict": prefixed("module.", small()[:2].state_dict())}, "lacks 4.weight"),
        ({"model": small(), "best": torch.ones(1)}, "pickled torch.nn"),
        ({"model": small().state_dict(), "hook": Shell()}, "posix.mkdir"),
        (prefixed("trunk.", small()[:2].state_dict()) | {"head.w": torch.ones(1)}, "head.w beside"),
        ({"epoch": 1}, "holds no weights"),
        (b"<html>", "Cannot read"),
        (b"", "Cannot read"),
    ],
    ids=range(13),
)
def test_checkpoints_that_do_not_fit_are_refused(tmp_path, content, words):
    path = tmp_path / "weights.pt"
    path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
    with pytest.raises(InputError, match=words):
        load_checkpoint(small(), path)


@pytest.mark.parametrize(
    ("factory", "words"),
    [
        (partial(factories.from_timm, "resnet50.tv_in1kk"), "Did you mean 'resnet50.tv_in1k'"),
        (partial(factories.from_timm, "resnet500"), "Did you mean 'resnet50'"),
        (partial(factories.from_torchvision, "resnet50", "IMAGENET1K_V9"), "IMAGENET1K_V9"),
        (small, "random weights"),
    ],
)
def test_other_weights_are_never_substituted(factory, words):
    with pytest.raises(InputError, match=words):
        load_classifier(factory)


def test_a_factorys_own_checkpoint_argument_is_not_the_weights(tmp_path):
    torch.save((trained := small()).state_dict(), tmp_path / "w")

    def build(checkpoint=False) -> factories.Trained:  # an annotation declares nothing
        assert checkpoint is False
        return small()

    classifier = load_classifier(build, tmp_path / "w")
    assert classifier.weights_hash == weights_hash(trained)


def test_a_failed_download_says_how_to_supply_a_file(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.create_model", offline)
    with pytest.raises(InputError, match=r"no route.*model\.checkpoint=FILE"):
        factories.from_timm("resnet50.tv_in1k")


def test_torchvision_with_own_classes(tmp_path):
    torch.save(torchvision.models.shufflenet_v2_x0_5(num_classes=3).state_dict(), tmp_path / "w")
    factory = partial(factories.from_torchvision, "shufflenet_v2_x0_5", num_classes=3)
    assert load_classifier(factory, tmp_path / "w").classes == 3


@pytest.mark.parametrize(
    ("normalization", "white"), [("native", [1, 1, 1]), ("imagenet", [2.249, 2.429, 2.640])]
)
def test_normalisation_is_one_switch(normalization, white):
    classifier = load_classifier(partial(factories.from_pocket, "pocket_ln"), None, normalization)
    image = torch.full((1, 32, 32, 3), 255, dtype=torch.uint8)
    assert classifier.prepare(image)[0, :, 0, 0].tolist() == pytest.approx(white, abs=1e-3)


def test_a_model_that_views_its_features_still_runs(tmp_path):
    class Viewing(nn.Conv2d):
        def forward(self, x):
            return super().forward(x).view(len(x), -1)

    torch.save(Viewing(3, 2, 3).state_dict(), tmp_path / "w")
    assert load_classifier(lambda: Viewing(3, 2, 3), tmp_path / "w", input={"size": 4}).classes == 8


def test_a_model_without_forward_is_told_so():
    with pytest.raises(InputError, match="Give it a forward method"):
        load_classifier(nn.ModuleList([small()]))


def test_a_subset_of_classes_is_all_that_methods_see():
    classifier = load_classifier(partial(factories.from_pocket, "pocket_gn"))
    x = torch.randn(4, 3, 32, 32)
    expected = classifier.network(x)[:, [1, 4, 7]]
    classifier.keep_outputs([1, 4, 7])
    torch.testing.assert_close(retta.AEA(retta.Learner(classifier.network))(x), expected)


class TestText:
    TEXTS = ("good", "not very good book")

    @pytest.fixture
    def classifier(self, text_model):
        return load_classifier(factories.from_text_hub, text_model)

    def test_entering_at_the_embeddings_gives_the_models_own_logits(self, classifier, text_model):
        tokens = import_transformers().AutoTokenizer.from_pretrained(text_model)(
            self.TEXTS, padding=True, return_tensors="pt"
        )
        embedded = classifier.prepare(classifier.input.encode(self.TEXTS))
        torch.testing.assert_close(
            classifier.network(embedded), classifier.trained(**tokens).logits
        )

    def test_score_matching_is_exact_and_blind_to_padding(self, classifier):
        network = classifier.network.double()
        parameters = retta.Learner(network, frozen=classifier.fixed_layers).parameters
        assert all("transformer" in name for name in parameters)
        x = classifier.prepare(classifier.input.encode(self.TEXTS))
        v = torch.randn_like(x)
        losses = retta.score_matching(network, x, v)
        torch.testing.assert_close(losses[:1], retta.score_matching(network, x[:1, :3], v[:1, :3]))
        fast, slow = (
            torch.autograd.grad(loss, list(parameters.values()))
            for loss in (losses.mean(), reference.score_matching(network, x, v))
        )
        torch.testing.assert_close(fast, slow, rtol=1e-8, atol=1e-10)
