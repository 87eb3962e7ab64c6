from functools import partial
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import yaml
from PIL import Image

from retta.models.classifier import load_classifier
from retta.models.factories import from_timm
from retta.runs.resources import input_spec_of
from tests.conftest import ROOT


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "tiny.pt"
    torch.save(timm.create_model("test_resnet").state_dict(), path)

    def call(mode, crop_pct=0.9, **options):
        overlay = {"crop_mode": mode, "crop_pct": crop_pct, "input_size": (3, 32, 32)}
        factory = partial(from_timm, "test_resnet", pretrained_cfg_overlay=overlay, **options)
        return load_classifier(factory, path)

    return call


@pytest.mark.parametrize("crop_pct", [0.9, 1.0])
@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_images_are_cut_as_timm_cuts_them(load, mode, crop_pct):
    classifier = load(mode, crop_pct)
    own = timm.data.resolve_model_data_config(classifier.network)
    timms = timm.data.create_transform(**own, normalize=False)
    for shape in [(50, 37), (33, 100), (61, 64), (20, 20), (15, 21)]:
        pixels = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
        ours = input_spec_of(classifier).images()(image := Image.fromarray(pixels))
        assert np.array_equal(ours, timms(image).permute(1, 2, 0))


def test_only_another_crop_changes_what_folders_and_caches_are_named_from(load):
    centred = load("center").input_settings()
    assert list(centred) == ["size", "resize", "interpolation", "mean", "std"]
    assert load("squash").input_settings() == centred | {"crop_mode": "squash"}
    assert load("squash", crop_mode="center").input_settings() == centred


@pytest.mark.parametrize("preset", ["resnet50_bn", "resnet50_gn", "vit_b_ln", "vit_b_ln_augreg2"])
def test_the_papers_models_keep_their_centre_crop(preset):
    name = yaml.safe_load(Path(ROOT, "conf/model", f"{preset}.yaml").read_text())["name"]
    assert timm.get_pretrained_cfg(name).crop_mode == "center"
