"""CIFAR in one line: its files, and the field's settings."""

import pickle

import numpy as np
import pytest
from torch import nn

from retta.config.builder import Builder
from retta.config.composer import Composer
from retta.config.overrides import parse_axes
from retta.data.arrays import Cifar
from retta.data.domain import Domain
from retta.data.images import Crop
from retta.data.listing import FileLists
from retta.data.samples import InputSpec
from retta.errors import InputError
from retta.runs.resources import Resources
from tests.support import random_images

IMAGES, LABELS = random_images(20), np.arange(20) % 10


def as_torchvision_stores_it(folder):
    (folder := folder / "cifar-10-batches-py").mkdir()
    batch = {"data": IMAGES.transpose(0, 3, 1, 2).reshape(20, -1), "labels": LABELS.tolist()}
    (folder / "test_batch").write_bytes(pickle.dumps(batch, protocol=2))
    return folder.parent


def as_keras_gives_it(folder):
    np.savez(folder / "set.npz", x_test=IMAGES, y_test=LABELS[:, None])
    return folder / "set.npz"


def as_two_arrays_with_channels_first(folder):
    np.save(folder / "test_images.npy", IMAGES.transpose(0, 3, 1, 2))
    np.save(folder / "test_labels.npy", LABELS)
    return folder / "test_images.npy"


@pytest.mark.parametrize(
    "write", [as_torchvision_stores_it, as_keras_gives_it, as_two_arrays_with_channels_first]
)
def test_each_form_gives_the_same_images(tmp_path, write):
    data = Cifar(FileLists(), write(tmp_path), 10)
    samples = data.open(InputSpec(10, Crop(32, 32)), Domain("none"), 0)
    assert (np.stack([samples.read(i) for i in range(20)]) == IMAGES).all()
    assert (samples.labels == LABELS).all()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": IMAGES / 255, "labels": LABELS}, "Save them as uint8"),
        ({"images": IMAGES, "labels": LABELS + 1}, "not whole numbers below 10"),
        ({"images": IMAGES, "labels": LABELS[1:]}, r"for 20 images: labels \(19,\)"),
        ({"images": IMAGES}, "has no labels"),
        ({"a": IMAGES, "b": LABELS, "c": LABELS}, r"labels for 20 images: b \(20,\), c"),
    ],
)
def test_arrays_that_are_not_cifars_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "set.npz", **arrays)
    with pytest.raises(InputError, match=message):
        Cifar(FileLists(), tmp_path / "set.npz", 10).check([Domain("none")])


@pytest.mark.parametrize(
    ("classes", "method", "optimizer", "settings"),
    [
        (10, "tent", "Adam", {}),
        (10, "eata", "Adam", {"fisher_weight": 1, "max_similarity": 0.4}),
        (100, "eata", "Adam", {"max_similarity": 0.1}),
        (10, "sar", "SGD", {"recovery_threshold": 0.2 / np.log(10)}),
        (10, "deyo", "Adam", {"plpd_threshold": 0.2}),
        (10, "retta", "Adam", {}),
        (10, "cotta", "Adam", {"confidence_threshold": 0.92, "symmetric": False}),
        (100, "cotta", "Adam", {"confidence_threshold": 0.72, "restore_share": 0.01}),
        (100, "roid", "Adam", {}),
        (10, "cmf", "Adam", {}),
    ],
)
def test_the_fields_settings_are_the_default(classes, method, optimizer, settings):
    words = [f"data=cifar{classes}_c", "data.root=.", f"method={method}"]
    (composed,) = Composer().sweep(parse_axes(words))
    experiment = Builder(Resources()).experiment(composed)
    learner = experiment.method.learner(nn.LayerNorm(2), [])
    assert (type(learner.optimizer).__name__, learner.lr) == (optimizer, 1e-3)
    assert experiment.batch_size == 200
    assert settings.items() <= experiment.settings["method"].items()
    model = {10: "cifar_wrn28", 100: "cifar_augmix_resnext"}[classes]
    assert experiment.settings["model"]["name"] == model
