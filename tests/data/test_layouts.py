"""Each data set as users have it on disk, and the labels that come of it."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import timm.data

from retta.data.arrays import CifarC, Pocket
from retta.data.classes import BUNDLED, imagenet_subset
from retta.data.domain import Domain
from retta.data.folder import Folder
from retta.data.imagenet import ImageNet
from retta.data.imagenet_c import ImageNetC
from retta.data.images import Crop
from retta.data.listing import FileLists
from retta.data.samples import InputSpec
from retta.errors import InputError
from retta.models.pocket import WEIGHTS
from tests.support import WNIDS, write_classes, write_image

LABELS = [0, 0, 217, 217, 701, 701]


def opened(data, classes=1000, corruption="none", severity=5):
    data.check([Domain(corruption, severity)])
    return data.open(InputSpec(classes, Crop(32, 32)), Domain(corruption, severity), seed=0)


@pytest.mark.parametrize("place", ["", "weather", "imagenet-c", "ImageNet-C/weather"])
def test_imagenet_c_flat_or_nested(tmp_path, place):
    write_classes(tmp_path / place / "fog" / "3")
    samples = opened(ImageNetC(FileLists(), tmp_path, partial=True), 1000, "fog", 3)
    assert samples.labels.tolist() == LABELS
    assert (samples.partial, samples.generated) == (True, False)


def test_imagenet_c_is_checked_whole(tmp_path):
    write_classes(tmp_path / "fog" / "5")
    with pytest.raises(InputError, match=r"lacks snow/5, frost/5\. It holds: fog/5"):
        ImageNetC(FileLists(), tmp_path).check([Domain(n, 5) for n in ("fog", "snow", "frost")])
    with pytest.raises(InputError, match="holds 6 images, not 50,000"):
        ImageNetC(FileLists(), tmp_path).check([Domain("fog", 5)])
    write_image(tmp_path / "fog" / "5" / "backup" / "x.JPEG")
    with pytest.raises(InputError, match="'backup'"):
        opened(ImageNetC(FileLists(), tmp_path, partial=True), 1000, "fog")


def test_a_list_file_picks_a_subset_in_its_own_order(tmp_path):
    write_classes(tmp_path / "fog" / "5")
    (listed := tmp_path / "ids.txt").write_text("n03888257/2_1.JPEG\r\nn01440764/0_0.JPEG\r\n")
    data = ImageNetC(FileLists(), tmp_path, list=listed)
    assert opened(data, 1000, "fog").labels.tolist() == [701, 0]
    listed.write_text("n03888257/gone.JPEG")
    with pytest.raises(InputError, match=r"Line 1 .*gone"):
        ImageNetC(FileLists(), tmp_path, list=listed).check([Domain("fog", 5)])


def flat_images(folder):
    for number in (1, 2, 3):
        write_image(folder / f"ILSVRC2012_val_{number:08d}.JPEG")


def test_validation_set_in_class_folders(tmp_path):
    write_classes(tmp_path / "val")
    assert opened(ImageNet(FileLists(), tmp_path, images=6)).labels.tolist() == LABELS


def test_validation_set_from_kaggle_joins_on_the_id(tmp_path):
    flat_images(tmp_path / "ILSVRC/Data/CLS-LOC/val")
    rows = [f"ILSVRC2012_val_{n:08d},{w} 1 2 3 4" for n, w in zip((3, 1, 2), WNIDS, strict=True)]
    (tmp_path / "LOC_val_solution.csv").write_text("\n".join(["ImageId,PredictionString", *rows]))
    assert opened(ImageNet(FileLists(), tmp_path, images=3)).labels.tolist() == [217, 701, 0]


def test_validation_set_with_the_devkit_translates_its_ids(tmp_path):
    flat_images(tmp_path / "val")
    with pytest.raises(InputError, match="no labels"):
        opened(ImageNet(FileLists(), tmp_path, images=3))
    (devkit := tmp_path / "ILSVRC2012_devkit_t12/data").mkdir(parents=True)
    synsets = [(n, wnid, "", "", 0) for n, wnid in zip((2, 3, 1), WNIDS, strict=True)]
    fields = [(name, object) for name in ("ILSVRC2012_ID", "WNID", "words", "gloss", "children")]
    scipy.io.savemat(
        devkit / "meta.mat", {"synsets": np.array([*synsets, (4, "n0", "", "", 2)], fields)}
    )
    (devkit / "ILSVRC2012_validation_ground_truth.txt").write_text("1\n2\n3\n")
    assert opened(ImageNet(FileLists(), tmp_path, images=3)).labels.tolist() == [701, 0, 217]


def test_v2_folders_are_numbers_not_text(tmp_path):
    write_classes(tmp_path, ["10", "2", "999"], each=1)
    assert opened(ImageNet(FileLists(), tmp_path, images=3)).labels.tolist() == [10, 2, 999]


@pytest.mark.parametrize("name", ["imagenet_r", "imagenet_a"])
def test_the_200_classes_are_timms(tmp_path, name):
    wnids = (Path(timm.data.__file__).parent / "_info" / f"{name}_synsets.txt").read_text().split()
    all_wnids = timm.data.ImageNetInfo().label_names()
    assert [all_wnids[index] for index in imagenet_subset(name)] == wnids
    write_classes(tmp_path, [wnids[3], wnids[199]], each=1)
    assert opened(ImageNet(FileLists(), tmp_path, 2, subset=name)).labels.tolist() == [3, 199]


@pytest.mark.parametrize(
    ("folders", "classes", "labels"),
    [
        (WNIDS, 1000, [0, 217, 701]),
        (WNIDS, 3, [0, 1, 2]),
        (["007", "10", "2"], 11, [7, 10, 2]),
        (["Hund", "Käfer", "big cat"], 3, [0, 1, 2]),
    ],
)
def test_folder_labels(tmp_path, folders, classes, labels):
    write_classes(tmp_path, folders, each=1)
    assert opened(Folder(FileLists(), tmp_path), classes).labels.tolist() == labels


def test_splits_are_not_taken_for_classes(tmp_path):
    write_classes(tmp_path, ["train/cat", "train/dog", "val/cat", "val/dog"], each=1)
    with pytest.raises(InputError, match="splits, not classes"):
        opened(Folder(FileLists(), tmp_path), 2)


def test_missing_classes_are_never_guessed(tmp_path):
    root = write_classes(tmp_path / "root", ["cat", "Ka\u0308fer"], each=1)  # as macOS spells it
    with pytest.raises(InputError, match=r"data\.classes=FILE"):
        opened(Folder(FileLists(), root), 3)
    (names := tmp_path / "classes.txt").write_text("\ufeffdog\r\ncat\r\nKäfer\r\n\r\n")
    assert opened(Folder(FileLists(), root, classes=names), 3).labels.tolist() == [2, 1]
    (empty := tmp_path / "empty.txt").touch()
    with pytest.raises(InputError, match="is empty"):
        opened(Folder(FileLists(), root, classes=empty), 2)
    write_image(root / "loose.jpg")
    with pytest.raises(InputError, match=r"'loose\.jpg' .* has no class"):
        opened(Folder(FileLists(), root, classes=names), 3)


@pytest.mark.parametrize("classes", [10, 100])
def test_cifar_c_severities_are_consecutive_rows(tmp_path, classes):
    (root := tmp_path / f"CIFAR-{classes}-C").mkdir()
    np.save(root / "labels.npy", np.tile(np.uint8([classes - 1, 0]), 5))
    np.save(root / "fog.npy", np.arange(10, dtype=np.uint8).repeat(3072).reshape(10, 32, 32, 3))
    data = CifarC(FileLists(), tmp_path, classes)
    samples = opened(data, classes, "fog", 4)
    assert samples.labels.tolist() == [classes - 1, 0]
    assert [samples.read(i).getpixel((0, 0))[0] for i in (0, 1)] == [6, 7]
    with pytest.raises(InputError, match=r"snow\.npy"):
        data.check([Domain("snow", 4)])


def test_the_fingerprint_follows_the_files_and_not_their_place(tmp_path):
    def fingerprint(root):
        return opened(Folder(FileLists(), root)).fingerprint

    here = write_classes(tmp_path / "here")
    there = shutil.copytree(here, tmp_path / "there")
    assert fingerprint(here) == fingerprint(there)
    write_image(there / "n01440764" / "0_0.JPEG", size=(40, 40))
    assert fingerprint(here) != fingerprint(there)


def test_the_fingerprint_is_the_one_in_released_records(tmp_path):
    (tmp_path / "1").mkdir()
    (tmp_path / "1/a.jpg").write_bytes(b"abc")
    expected = hashlib.sha256(json.dumps([[["1/a.jpg", 3]], [1]]).encode()).hexdigest()
    assert opened(Folder(FileLists(), tmp_path), 2).fingerprint == expected


def test_the_contents_follow_the_bytes_even_in_a_job_with_saved_lists(tmp_path):
    (here := tmp_path / "here").mkdir()
    for number in range(1000):
        (here / f"{number:03d}.jpg").write_bytes(b"old")
    (here / "000.jpg").unlink()
    (here / "000.jpg").symlink_to("gone")
    before = opened(Folder(files := FileLists(), here))
    files.save(tmp_path / "saved")
    there = here.rename(tmp_path / "there")
    assert opened(Folder(FileLists(), there)).contents == before.contents
    there.rename(here)
    for number in range(900, 904):
        (here / f"{number}.jpg").write_bytes(b"new")
    after = opened(Folder(FileLists(saved=tmp_path / "saved"), here))
    assert after.fingerprint == before.fingerprint
    assert after.contents != before.contents


def test_a_sweep_reads_its_list_and_its_files_once(tmp_path):
    for name in ("fog", "snow"):
        write_classes(tmp_path / name / "5")
    (listed := tmp_path / "ids.txt").write_text("n03888257/2_1.JPEG 701\n")
    first = opened(ImageNetC(files := FileLists(), tmp_path, list=listed), 1000, "fog")
    files.save(tmp_path / "saved")
    shutil.rmtree(tmp_path / "fog/5/n03888257")
    job = ImageNetC(FileLists(saved=tmp_path / "saved"), tmp_path, list=listed)
    assert opened(job, 1000, "fog").fingerprint == first.fingerprint
    listed.unlink()
    again = ImageNetC(files, tmp_path, list=listed)
    assert opened(again, 1000, "fog").contents == first.contents
    assert opened(again, 1000, "snow").names == files.manifest(listed).paths


def test_corruption_names_expand_in_order():
    names = ["fog", "noise", "none", "fog"]
    expected = ["fog", "gaussian_noise", "shot_noise", "impulse_noise", "none", "fog"]
    assert Pocket().domains(names, 2) == [Domain(name, 2) for name in expected]
    assert [len(Pocket().domains([name], 5)) for name in ("all", "holdout")] == [15, 4]
    with pytest.raises(InputError, match="Did you mean 'snow'"):
        Pocket().domains(["snwo"], 5)


def test_the_pocket_benchmark_fits_in_six_megabytes():
    assert sum(path.stat().st_size for path in (*BUNDLED.iterdir(), *WEIGHTS.iterdir())) < 6e6
    test, clean = opened(Pocket(), 10), Pocket().source(InputSpec(10, Crop(32, 32)))
    assert (len(test), len(clean)) == (5000, 2000)
    assert test.labels[:5].tolist() == [9, 2, 1, 1, 6]  # Fashion-MNIST's test set begins so
