"""The size, channels and normalisation that a model gets when it states none."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch import nn

import retta
from retta.errors import InputError
from retta.models.classifier import load_classifier
from retta.models.factories import from_timm
from tests.support import QUICK, record_in, records_in, write_image


def any_size(channels=3, output=2):
    torch.manual_seed(0)
    layers = nn.Conv2d(channels, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(4, output))


def one_size(side):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * side * side, 2))


def write_images(side):
    for i in range(4):
        write_image(Path(f"{side}/{i % 2}/{i}.png"), i, (side, side))


@pytest.mark.parametrize(
    ("model", "side", "size", "words"),
    [
        (any_size, 32, (32, 32), "the data's own 32 pixels"),
        (any_size, 96, (96, 96), "the data's own 96 pixels"),
        (any_size, 375, (224, 256), "ImageNet's 224 pixels"),
        (any_size, None, (224, 256), "ImageNet's 224 pixels"),
        (partial(one_size, 224), 64, (224, 256), "Images of 64 pixels are enlarged"),
    ],
)
def test_small_images_are_never_enlarged_without_a_word(model, side, size, words):
    classifier = load_classifier(model(), image_side=side)
    assert (classifier.input.size, classifier.input.resize) == size
    on_size, *on_cut, on_scales = classifier.assumptions
    assert len(on_cut) == (side == 375)
    assert all("resized to 256 pixels (bilinear)" in note for note in on_cut)
    assert words in on_size and "model.input.size" in on_size
    assert "ImageNet's mean [0.485,0.456,0.406] and std" in on_scales


def test_what_the_user_states_is_not_assumed():
    given = {"size": 48, "mean": 0.5, "std": 0.25}
    classifier = load_classifier(any_size(), input=given, image_side=32)
    assert (classifier.input.size, classifier.assumptions) == (48, [])
    (note,) = load_classifier(any_size(), input=given | {"std": None}).assumptions
    assert "ImageNet's std" in note and "mean" not in note


def test_a_model_that_takes_neither_size_is_refused_with_the_key():
    with pytest.raises(InputError, match=r"32 pixels; model\.input\.size"):
        load_classifier(one_size(28), image_side=32)


def test_published_settings_are_only_a_guess_for_a_checkpoint_of_ones_own(tmp_path):
    import timm

    torch.save(timm.create_model("test_resnet", in_chans=1).state_dict(), tmp_path / "w")
    factory = partial(from_timm, "test_resnet", in_chans=1)
    classifier = load_classifier(factory, tmp_path / "w", image_side=32)
    on_size, on_scales, on_channels = classifier.assumptions
    assert "architecture's 160 pixels. Images of 32 pixels are enlarged" in on_size
    assert "mean [0.5] and std [0.5]" in on_scales and "grey" in on_channels


class Normalising(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.full((1, 3, 1, 1), 0.4))
        self.register_buffer("std", torch.full((1, 3, 1, 1), 0.2))

    def forward(self, x):
        return (x - self.mean) / self.std


@pytest.mark.parametrize("first", [Normalising(), torchvision.transforms.Normalize([0.4], [0.2])])
def test_a_model_that_normalises_is_not_given_normalised_pixels(first):
    classifier = load_classifier(nn.Sequential(first, any_size()), image_side=8)
    pixels = classifier.input.example()
    assert classifier.prepare(pixels).equal(pixels.permute(0, 3, 1, 2) / 255)
    assert "itself, by 0.mean and 0.std" in classifier.assumptions[1]


def test_a_grey_model_gets_what_pillow_would_give_it():
    classifier = load_classifier(any_size(1), input={"mean": 0.1, "std": 0.3}, image_side=8)
    pixels = classifier.input.example()
    greys = np.stack([Image.fromarray(image.numpy()).convert("L") for image in pixels])
    expected = (torch.tensor(greys)[:, None] / 255 - 0.1) / 0.3
    torch.testing.assert_close(classifier.prepare(pixels), expected)


@pytest.mark.slow
def test_the_methods_that_change_pixels_take_grey_ones(cli):
    write_images(16)
    words = "method=memo,cotta,spa", QUICK["memo"], "method.confidence_threshold=1"
    words += "data=folder", "data.root=16", "corruption=none"
    retta.evaluate(*words, model=any_size(1), output="out")
    assert [record["counts"]["steps"] for record in records_in("out")] == [1, 1, 1]
    assert retta.MEMO(retta.Learner(any_size(1)), views=2)(torch.rand(1, 1, 8, 8)).shape == (1, 2)


@pytest.mark.slow
def test_the_command_line_takes_each_data_sets_own_size(cli):
    write_images(16), write_images(24)
    torch.save(any_size().state_dict(), "w.pt")
    line = f"model=custom model._target_={__name__}.any_size model.checkpoint=w.pt method=source"
    line += " data=folder corruption=none"
    assert "the data's own 16 pixels" in cli(f"-m {line} data.root=16,24 output=out").err
    sizes = [record["settings"]["model"]["input"]["size"] for record in records_in("out")]
    assert sorted(sizes) == [16, 24]
    cli(f"{line} data.root=16 +model.output=2 output=own")  # the factory's argument of that name
    assert record_in("own")["settings"]["model"]["output"] == 2
