"""The benchmarks' own networks, and their checkpoints in the published forms."""

import hashlib
import shutil
from functools import partial

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import retta
from retta.errors import InputError
from retta.models import cifar
from retta.models.classifier import load_classifier
from retta.models.domain_networks import from_adacontrast, from_domainbed
from tests.score.exactness import assert_matches_reference
from tests.support import random_images, record_in, slow_but, write_classes

# The number of parameters, and a few of the published files' keys.
PUBLISHED = {
    ("cifar_wrn28", 10): (36_479_194, "block3.layer.0.convShortcut.weight fc.bias bn1.weight"),
    ("cifar_augmix_wrn", 10): (2_243_546, "block1.layer.5.bn2.running_var conv1.weight"),
    ("cifar_augmix_wrn", 100): (2_255_156, "fc.weight"),
    ("cifar_augmix_resnext", 10): (6_807_882, "stage_1.0.downsample.1.bias conv_1_3x3.weight"),
    ("cifar_augmix_resnext", 100): (6_900_132, "stage_3.2.conv_conv.weight classifier.bias"),
    ("cifar_resnet20", 10): (269_722, "layer3.2.bn2.weight linear.bias"),
}


@pytest.mark.parametrize(("name", "classes"), PUBLISHED)
def test_an_architecture_has_the_published_size_and_names(name, classes):
    with torch.device("meta"):
        network, (size, keys) = cifar.ARCHITECTURES[name](classes=classes), PUBLISHED[name, classes]
        assert network(torch.empty(2, 3, 32, 32)).shape == (2, classes)
    assert sum(parameter.numel() for parameter in network.parameters()) == size
    assert set(keys.split()) <= network.state_dict().keys()


def test_a_wide_blocks_shortcut_takes_the_activated_input_only_where_the_width_changes():
    network, x = cifar.ARCHITECTURES["cifar_augmix_wrn"]().eval(), torch.randn(1, 32, 8, 8)
    same, wider = network.block1.layer[1], network.block2.layer[0]
    for block in (same, wider):
        nn.init.zeros_(block.conv2.weight)
    torch.testing.assert_close(same(x), x)
    torch.testing.assert_close(wider(x), wider.convShortcut(wider.bn1(x).relu()))


@pytest.mark.parametrize(
    "name",
    slow_but(["cifar_resnet20", "cifar_augmix_wrn", "cifar_augmix_resnext"], "cifar_resnet20"),
)
def test_score_matching_is_exact_on_them(name):
    learner = retta.Learner(cifar.ARCHITECTURES[name]().double())
    x = torch.randn(2, 3, 32, 32, dtype=torch.float64)
    assert_matches_reference(learner.model, x, learner.parameters.values())


@pytest.mark.parametrize(("folder", "prefix"), [("models", ""), ("ckpt", "module.model.")])
def test_robustbenchs_file_is_found_where_it_saves_it(tmp_path, monkeypatch, folder, prefix):
    monkeypatch.chdir(tmp_path)
    factory = partial(cifar.from_cifar, "cifar_augmix_wrn")
    with pytest.raises(InputError, match="load_model\\('Hendrycks2020AugMix_WRN'"):
        factory()
    network = cifar.ARCHITECTURES["cifar_augmix_wrn"]().eval()
    state = network.state_dict() | {name: torch.full((1, 3, 1, 1), 0.5) for name in ("mu", "sigma")}
    (place := tmp_path / folder / "cifar10/corruptions").mkdir(parents=True)
    saved = {"state_dict": {prefix + key: value for key, value in state.items()}}
    torch.save(saved, path := place / "Hendrycks2020AugMix_WRN.pt")
    classifier, pixels = load_classifier(factory), torch.from_numpy(random_images(2))
    expected = network(pixels.permute(0, 3, 1, 2) / 127.5 - 1)
    torch.testing.assert_close(classifier.network(classifier.prepare(pixels)), expected)
    assert classifier.assumptions == load_classifier(factory, path).assumptions == []
    assert load_classifier(factory, path.rename("mine.pt")).assumptions


def test_only_the_published_file_of_a_built_in_model_assumes_nothing(shared, tmp_path):
    factory = partial(cifar.from_cifar, "cifar_resnet20")
    published = load_classifier(factory, shared / "cifar10/resnet20-12fca82f.th", image_side=32)
    assert published.assumptions == []
    assert published.weights_hash.startswith("bb7e61c2")  # as in the committed ledgers
    torch.save(cifar.ARCHITECTURES["cifar_resnet20"]().state_dict(), tmp_path / "mine")
    assert "model.input.mean" in load_classifier(factory, tmp_path / "mine").assumptions[-1]


def test_another_networks_checkpoint_is_refused(tmp_path):
    torch.save(cifar.ARCHITECTURES["cifar_resnet56"]().state_dict(), tmp_path / "deep.th")
    with pytest.raises(InputError, match=r"deep\.th does not fit"):
        cifar.from_cifar("cifar_resnet20", checkpoint=tmp_path / "deep.th")


def test_a_download_is_kept_only_if_its_checksum_is_right(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cifar, "ADDRESS", tmp_path.as_uri())
    torch.save(cifar.ARCHITECTURES["cifar_resnet20"]().state_dict(), made := tmp_path / "made")
    shutil.copy(made, tmp_path / "resnet20-12fca82f.th")
    with pytest.raises(InputError, match="invalid hash"):
        cifar.from_cifar("cifar_resnet20")
    assert not list((tmp_path / "cache").rglob("*.th"))
    checksum = hashlib.sha256(made.read_bytes()).hexdigest()
    monkeypatch.setitem(cifar.SHA256, "cifar_resnet20", checksum)
    made.rename(tmp_path / f"resnet20-{checksum[:8]}.th")
    assert cifar.from_cifar("cifar_resnet20").network
    assert len(list((tmp_path / "cache").rglob("*.th"))) == 1


@pytest.mark.slow
def test_the_real_resnet20_scores_its_published_accuracy(cli, shared):
    for name, checksum in cifar.SHA256.items():
        (path,) = (shared / "cifar10").glob(f"{name.removeprefix('cifar_')}-*")
        assert hashlib.sha256(path.read_bytes()).hexdigest() == checksum
    line = f"data=cifar10 data.root={shared}/cifar10/cifar10.npz model=cifar_resnet20"
    line += f" model.checkpoint={shared}/cifar10/resnet20-12fca82f.th"
    assert "assumed:" not in cli(f"{line} method=source corruption=none output=out").err
    assert record_in("out")["accuracy"] == pytest.approx(91.73, abs=0.015)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:`torch.nn.utils.weight_norm` is deprecated")
def test_adacontrasts_checkpoint(tmp_path, cli):
    theirs = nn.Module()
    theirs.encoder = nn.Sequential(
        torchvision.models.resnet18(num_classes=256), nn.BatchNorm1d(256)
    )
    theirs.fc = nn.utils.weight_norm(nn.Linear(256, 126), dim=0)
    theirs.fc.weight_g.data.uniform_()
    state = {f"module.{key}": value for key, value in theirs.eval().state_dict().items()}
    torch.save({"state_dict": state, "epoch": 3}, path := tmp_path / "best_real_2020.pth.tar")
    network, x = from_adacontrast(path, "resnet18").network.eval(), torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(network(x), theirs.fc(theirs.encoder(x)))
    assert retta.T3A(retta.Learner(network))(x).shape == (2, 126)
    write_classes(tmp_path / "set/real", ["0", "125"], each=2)
    line = "data=folder data.root=set/real corruption=none model=adacontrast model.name=resnet18"
    cli(f"{line} model.checkpoint={path} method=source,sar,retta output=out")
    assert record_in("out/sar")["settings"]["batch_size"] == 128


@pytest.mark.slow
def test_domainbeds_checkpoint(tmp_path, cli):
    resnet, head = torchvision.models.resnet18().eval(), nn.Linear(512, 7)
    resnet.fc, x = nn.Identity(), torch.randn(2, 3, 32, 32)
    places = {"featurizer.network": resnet, "network.0.network": resnet}
    places |= {"classifier": head, "network.1": head}
    state = {f"{at}.{k}": v for at, part in places.items() for k, v in part.state_dict().items()}
    torch.save({"args": {"algorithm": "ERM"}, "model_dict": state}, path := tmp_path / "model.pkl")
    network = from_domainbed(path, "resnet18", 7).network.eval()
    torch.testing.assert_close(network(x), F.linear(resnet(x), head.weight, head.bias))
    write_classes(tmp_path / "set/sketch", "abcdefg", each=1)
    line = "data=pacs data.root=set model=domainbed model.name=resnet18"
    cli(f"{line} model.checkpoint={path} method=t3a,deyo output=out")
    assert not any("layer4" in name for name in record_in("out/deyo")["adapted"])
