import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import retta
from retta.data import samples
from retta.data.corruptions import corrupt, filters
from retta.data.corruptions.weather import frost
from retta.data.domain import ALL_CORRUPTIONS
from retta.data.images import Crop, read_image, through_jpeg
from tests.support import slow_but

SEVERITIES = range(1, 6)
STEADY = {"defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression"}
STEADY |= {"gaussian_blur", "saturate"}


@pytest.fixture(scope="module")
def photographs(shared):
    return [Crop()(read_image(p)) for p in sorted(shared.glob("imagenet-sample/*/*"))[::50]]


def picture(size):
    coarse = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((size, size), Image.Resampling.BICUBIC)


@pytest.mark.parametrize("name", slow_but(ALL_CORRUPTIONS, "contrast", "pixelate"))
def test_strength_is_the_original_generators(shared, photographs, name):
    with (shared / "corruption_strengths.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["corruption"] == name]
    assert len(rows) == 5
    for row in rows:
        severity, target = int(row["severity"]), float(row["mean_abs_change"])
        changes = [
            np.asarray(through_jpeg(corrupt(image, name, severity, "imagenet", seed), 85), float)
            - np.asarray(image)
            for seed, image in enumerate(photographs)
        ]
        # The standard error is that of a mean of several draws; this is one draw.
        allowed = 0.02 * target + 5 * float(row["standard_error"])
        assert np.abs(changes).mean() == pytest.approx(target, abs=allowed), severity


@pytest.mark.parametrize("name", ALL_CORRUPTIONS)
@pytest.mark.parametrize(("strength", "size"), [("cifar", 32), ("imagenet", 100)])
def test_the_seed_alone_decides(name, strength, size):
    image = picture(size)
    for severity in SEVERITIES:
        first, again, other = (corrupt(image, name, severity, strength, s) for s in (1, 1, 2))
        assert (first.size, first.mode) == (image.size, "RGB")
        assert first.tobytes() == again.tobytes() != image.tobytes()
        assert (first.tobytes() == other.tobytes()) == (name in STEADY)


@pytest.mark.parametrize("name", ALL_CORRUPTIONS)
@pytest.mark.parametrize("colour", ["black", "white"])
@pytest.mark.filterwarnings("error")
def test_blank_images_divide_by_no_zero(name, colour):
    for severity in SEVERITIES:
        assert corrupt(Image.new("RGB", (32, 32), colour), name, severity, "cifar", 0).width == 32


def test_cifar_strengths_in_closed_form():
    grey = Image.new("RGB", (32, 32), (128,) * 3)
    assert np.std(corrupt(grey, "gaussian_noise", 5, "cifar", 0)) == pytest.approx(25.5, rel=0.05)
    hit = np.asarray(corrupt(grey, "impulse_noise", 5, "cifar", 0)) != 128
    assert hit.mean() == pytest.approx(0.07, abs=0.015)
    assert np.unique(corrupt(grey, "brightness", 5, "cifar", 0)) == [int(128 + 0.3 * 255)]
    spread = np.std(corrupt(picture(32), "contrast", 5, "cifar", 0), (0, 1))
    assert spread == pytest.approx(0.15 * np.std(picture(32), (0, 1)), rel=0.01)


def test_filters_agree_with_scipy():
    x = np.random.default_rng(0).random((32, 32))
    assert filters.gaussian(x, 1.5) == pytest.approx(
        ndimage.gaussian_filter(x, 1.5, mode="nearest")
    )
    assert filters.zoom(x, 2) == pytest.approx(ndimage.zoom(x[8:24, 8:24], 2, order=1), abs=1e-4)


def test_frost_on_small_images_is_that_of_the_bundled_results():
    """The means are from the release that made those results."""
    grey = Image.new("RGB", (32, 32), (64,) * 3)
    means = [np.mean(corrupt(grey, "frost", 5, "cifar", seed)) for seed in range(3)]
    assert means == pytest.approx([123.386, 118.257, 116.983], abs=0.01)


def test_frost_has_the_brightness_and_grain_of_the_photographs():
    """In grey levels, over crops of the five photographs."""
    black = np.zeros((224, 224, 3))
    crops = 255 * np.array([frost(black, np.random.default_rng(s), 0, 1) for s in range(60)])
    assert crops.mean((0, 1, 2)) == pytest.approx([143, 164, 176], rel=0.08)
    assert np.abs(np.diff(crops, axis=1)).mean() == pytest.approx(12.2, rel=0.2)


def test_a_tree_with_the_earlier_frost_is_not_completed_with_the_new(cli):
    Path("photos").mkdir()
    picture(80).save("photos/a.png")
    line = "corrupt photos tree --size 80 --severity 5 --corruption"
    cli(line, "frost")
    cli(line, "frost")
    marker = json.loads(Path("tree/generated.json").read_text())
    del marker["revisions"]
    Path("tree/generated.json").write_text(json.dumps(marker))
    cli(line, "fog")
    assert "Delete that folder" in cli(line, "frost", "--severity", 4, status=2).err
    assert not Path("tree/frost/4").exists()
    shutil.rmtree("tree/frost")
    cli(line, "frost")
    cli(line, "frost", "--severity", 4)


@pytest.mark.slow
@pytest.mark.parametrize(("scenario", "again"), [("mild", 1), ("continual", 2)])
def test_cells_that_met_the_earlier_frost_run_again_and_stand_apart(
    cli, monkeypatch, imagenet_model, scenario, again
):
    Path("photos/n01440764").mkdir(parents=True)
    for name in "ab":
        picture(80).save(f"photos/n01440764/{name}.png")
    line = "method=source corruption=[frost,fog] data=folder data.root=photos output=out"
    line += f" {imagenet_model.replace('size=32', 'size=72')} scenario={scenario} ledger=cells.csv"
    with monkeypatch.context() as patch:
        patch.setattr(samples, "revision_of", lambda name, size: None)
        cli(line)
    assert cli(line).err.count("scored") == again
    assert "scored" not in cli(line).err
    for place in ("out", "cells.csv"):
        found = retta.load_results(place)
        assert (len(found), (found["generator"] == "1").sum()) == (2 + again, again)
