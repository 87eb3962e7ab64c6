"""Other well-known sets as they are published: they run, or the message says what will."""

import gzip
import re

import numpy as np
import pytest
import scipy.io
from torchvision.datasets import MNIST, SVHN

from retta.data.arrays import Arrays, Cifar, CifarC
from retta.data.classes import wordnet_ids
from retta.data.domain import TEST_CORRUPTIONS
from retta.data.folder import Folder
from retta.data.imagenet_c import ImageNetC
from retta.data.listing import FileLists
from tests.data.support import needs_of, opened, pixels_of, refusal
from tests.support import WNIDS, write_classes, write_image

RGB = np.random.default_rng(0).integers(256, size=(5, 12, 12, 3), dtype=np.uint8)
GREY = RGB[..., 0]
LABELS = np.array([3, 0, 9, 1, 3])
ARRAYS = {
    "pathmnist.npz": {
        "pathmnist.npz": {
            **{"train_images": RGB[:2], "val_images": RGB[:1], "test_images": RGB},
            **{"train_labels": LABELS[:2, None], "test_labels": LABELS[:, None]},
        }
    },
    "mnist.npz": {"mnist.npz": {"x_train": GREY[:1], "x_test": GREY, "y_test": LABELS}},
    "groups.npz": {
        "groups.npz": {"X": RGB.transpose(0, 3, 1, 2), "y": 1.0 * LABELS, "site": LABELS * 0}
    },
    "kmnist-test-imgs.npz": {
        "kmnist-test-imgs.npz": {"arr_0": GREY},
        "kmnist-test-labels.npz": {"arr_0": LABELS},
    },
    "test_images.npy": {"test_images.npy": GREY[..., None], "test_labels.npy": LABELS},
    "cifar10.1_v6_data.npy": {"cifar10.1_v6_data.npy": RGB, "cifar10.1_v6_labels.npy": LABELS},
}


@pytest.mark.parametrize("name", ARRAYS)
def test_arrays_of_any_size(tmp_path, name):
    for file, content in ARRAYS[name].items():
        if file.endswith(".npz"):
            np.savez(tmp_path / file, **content)
        else:
            np.save(tmp_path / file, content)
    is_grey = name in ("mnist.npz", "kmnist-test-imgs.npz", "test_images.npy")
    for kind in (Arrays, Folder, Cifar):
        data = kind(FileLists(), tmp_path / name)
        samples = opened(data, 10, size=12)
        assert np.array_equal(pixels_of(samples), np.stack([GREY] * 3, -1) if is_grey else RGB)
        assert np.array_equal(samples.labels, LABELS)
        assert data.image_side() == 12


def test_an_npzs_other_splits(tmp_path):
    np.savez(path := tmp_path / "set.npz", **ARRAYS["pathmnist.npz"]["pathmnist.npz"])
    assert len(opened(Arrays(FileLists(), path, split="train"), 10)) == 2
    assert Arrays(FileLists(), path).labelled_source(needs_of(10)).labels.tolist() == [3, 0]


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_mnists_files_read_as_in_torchvision(tmp_path, suffix):
    (raw := tmp_path / "MNIST/raw").mkdir(parents=True)
    for split in ("train", "t10k"):
        for name, array in (("images-idx3", GREY), ("labels-idx1", LABELS.astype("u1"))):
            content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (raw / f"{split}-{name}-ubyte").write_bytes(content := content + array.tobytes())
            (raw / f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    samples = opened(Arrays(FileLists(), raw / f"t10k-images-idx3-ubyte{suffix}"), 10, size=12)
    theirs = MNIST(tmp_path, train=False)
    assert np.array_equal(pixels_of(samples)[..., 0], theirs.data)
    assert np.array_equal(samples.labels, theirs.targets)


def test_svhn_reads_as_in_torchvision(tmp_path, monkeypatch):
    arrays = {"X": np.moveaxis(RGB, 0, 3), "y": np.uint8([[10], [1], [2], [10], [9]])}
    scipy.io.savemat(tmp_path / "test_32x32.mat", arrays)
    monkeypatch.setattr("torchvision.datasets.svhn.check_integrity", lambda *_: True)
    images, labels = zip(*SVHN(tmp_path, "test"), strict=True)
    samples = opened(Arrays(FileLists(), tmp_path / "test_32x32.mat"), 10, size=12)
    assert np.array_equal(pixels_of(samples), images) and np.array_equal(samples.labels, labels)


def test_cifar_cs_layout_with_other_names_and_sizes(tmp_path):
    np.save(tmp_path / "labels.npy", LABELS)
    np.save(tmp_path / "sparkles.npy", RGB)
    data = CifarC(FileLists(), tmp_path, 10)
    assert [domain.name for domain in data.domains(["all"], 2)] == ["sparkles"]
    assert np.array_equal(pixels_of(opened(data, 10, "sparkles", 2, size=12)), RGB[1:2])


def test_a_tree_with_other_corruptions_names(tmp_path):
    for name in ("near_focus", "flash"):
        write_classes(tmp_path / name / "5", each=1)
    data = ImageNetC(FileLists(), tmp_path)
    samples = opened(data, 1000, "near_focus")
    assert samples.labels.tolist() == list(WNIDS.values())
    assert not (samples.partial or samples.generated or samples.assumptions)
    for everything in (["all"], TEST_CORRUPTIONS):
        assert [domain.name for domain in data.domains(everything, 5)] == ["flash", "near_focus"]
    assert "Did you mean 'near_focus'" in refusal(data.domains, ["near_focs"], 5)
    assert "It holds: flash/5, near_focus/5" in refusal(opened, data, 1000, "fog")


def test_tiny_imagenet_c_has_its_ids_in_sorted_order(tmp_path):
    ids = wordnet_ids()[::5]
    for wnid in ids:
        (folder := tmp_path / "fog/5" / wnid).mkdir(parents=True)
        (folder / "test_0.JPEG").touch()
    data = ImageNetC(FileLists(), tmp_path)
    samples = opened(data, 200, "fog")
    assert (samples.labels.tolist(), samples.partial) == (list(range(200)), False)
    assert data.class_names() == ids
    samples = opened(data, 1000, "fog")
    assert (samples.labels.tolist(), samples.partial) == (list(range(0, 1000, 5)), True)


CUB = ["001.Albatross/b_1.jpg", "002.Auklet/a_2.jpg"]
FOOD = ["images/pie/101.jpg", "images/ribs/77.jpg"]
# For each set: its list, its images, the labels of these, and the setting that a message advises.
LISTS = {
    "places365_val.txt": ("P_1.jpg 1\nP_2.jpg 0", ["val/P_1.jpg", "val/P_2.jpg"], [1, 0], None),
    "images_variant_test.txt": (
        "1025794 Boeing 717\n0340192 707-320",
        ["images/1025794.jpg", "images/0340192.jpg"],
        [1, 0],
        None,
    ),
    "GT-final_test.csv": (
        "Filename;Width;Height;Roi.X1;ClassId\n0.ppm;53;54;6;1\n1.ppm;42;45;5;0",
        ["0.ppm", "1.ppm"],
        [1, 0],
        None,
    ),
    "test.json": ('{"pie": ["pie/101"], "ribs": ["ribs/77"]}', FOOD, [0, 1], None),
    "test.txt": ("pie/101\nribs/77", FOOD, [0, 1], "folders"),
    "Testing_01.txt": (
        "/a/abbey/s.jpg\n/b/bar/t.jpg",
        ["a/abbey/s.jpg", "b/bar/t.jpg"],
        [0, 1],
        "folders",
    ),
    "images.txt": (
        f"1 {CUB[0]}\n2 {CUB[1]}",
        [f"images/{path}" for path in CUB],
        [0, 1],
        "folders",
    ),
    "list.txt": (
        "#Image CLASS-ID SPECIES BREED ID\n#ID: 1:37 Class ids\npug_1 1 2 1\nBengal_1 0 1 1",
        ["images/pug_1.jpg", "images/Bengal_1.jpg"],
        [1, 0],
        2,
    ),
}


@pytest.mark.parametrize("name", LISTS)
def test_list_files(tmp_path, name):
    text, images, labels, column = LISTS[name]
    for image in images:
        write_image(tmp_path / image, size=(8, 8))
    (manifest := tmp_path / name).write_text(text)
    if column:
        try:
            advice = opened(Folder(FileLists(), manifest), 2).assumptions[-1]
        except ValueError as error:
            advice = str(error)
        assert "data.label_column=folders" in advice and (column != 2 or "from: 2 (" in advice)
    samples = opened(Folder(FileLists(), manifest, label_column=column), 2)
    assert (samples.names, samples.labels.tolist()) == (images, labels)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("pcam_test_x.h5", b"\x89HDF\r\n\x1a\n\0", "HDF5 .* data=arrays"),
        ("val.json", b'{"images": [], "annotations": []}', "COCO.* 'path,label'"),
        ("usps", b"\x89HDF\r\n\x1a\n\0", "HDF5"),
        ("test_X.bin", bytes(27), "raw bytes, as STL-10's.* data=arrays"),
        ("test.pt", b"PK\x03\x04\0", "torch.save"),
        ("labels.xlsx", b"PK\x03\x04\0", "workbook.* CSV"),
        ("imagenet-r.tar.gz", b"\x1f\x8b", "an archive.* Unpack it"),
        ("image_class_labels.txt", b"1 1\n2 1\n", "holds only labels.* 'path,label'"),
        ("mnist.csv", b"label,pixel0,pixel1\n1,0,0", "pixels .* data=arrays"),
        ("fer2013.csv", b"emotion,pixels,Usage\n0,70 80 82,Training", "pixels .* data=arrays"),
        ("isic.csv", b"image,MEL,NV\na,1.0,0.0\n", "a column of 0 and 1 for each class"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_other_formats_are_named(tmp_path, name, content, words):
    write_image(tmp_path / "a.jpg")
    (tmp_path / name).write_bytes(content)
    assert re.search(words, refusal(opened, Folder(FileLists(), tmp_path / name)))


def test_a_list_that_lies_apart_from_its_images_asks_for_their_folder(tmp_path):
    (manifest := tmp_path / "test.txt").write_text("pie/101\n")
    assert "data.root=DIR" in refusal(opened, Folder(FileLists(), manifest))


def test_matlabs_lists_and_folders_of_packed_files_are_named(tmp_path):
    scipy.io.savemat(path := tmp_path / "imagelabels.mat", {"labels": LABELS})
    assert re.search("MATLAB.* 'path,label'", refusal(opened, Folder(FileLists(), path)))
    path.rename(tmp_path / "test-00000.parquet")
    assert re.search("Parquet.* data=hf", refusal(opened, Folder(FileLists(), tmp_path)))
