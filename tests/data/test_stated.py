"""What data and models state about themselves is followed: splits, rotations and class names."""

import json
import pickle

import numpy as np
import pytest
from PIL import Image
from torchvision.models import ResNet50_Weights

from retta.data.arrays import Pocket
from retta.data.classes import GARMENTS
from retta.data.domain import Domain
from retta.data.domains import Domains
from retta.data.folder import Folder
from retta.data.generate import write_corrupted_tree
from retta.data.imagenet import ImageNet
from retta.data.imagenet_c import ImageNetC
from retta.data.images import Crop, read_image
from retta.data.labels.entries import Labels
from retta.data.labels.matching import labelled
from retta.data.listing import FileLists
from retta.data.outliers import joined
from retta.data.samples import UNLABELLED, InputSpec
from retta.system.hashing import digest
from tests.data.support import STORED_AS, needs_of, opened, pixels_of, refusal, write_turned
from tests.support import WNIDS, write_classes, write_image

# The test rows lack the class that sorts first.
ROWS = [("a.jpg", "ant", "train"), ("b.jpg", "bee", "test"), ("c.jpg", "cat", "val")]
ROWS += [("d.jpg", "cat", "test")]


def table(head, spelling=str):
    rows = (f"{path},{label},{spelling(split)}" for path, label, split in ROWS)
    return "\n".join([head, *rows])


def by_split(make):
    return {s: [make(*row[:2]) for row in ROWS if row[2] == s] for s in ("train", "val", "test")}


WITH_SPLITS = {
    "usual.csv": table("path,label,split"),
    "kaggle.csv": table("filepaths,labels,data set", str.title),
    "headless.csv": table(""),
    "spaced.txt": table("path,label,partition").replace(",", " "),
    "fastai.csv": table("name,label,is_valid", lambda split: split == "test"),
    "cub.csv": table("path,label,is_training_img", lambda split: int(split != "test")),
    "cars.csv": table("path,class,test", lambda split: int(split == "test")),
    "trainval.csv": table("path,label,set", lambda split: split if split == "test" else "trainval"),
    "pairs.json": json.dumps(by_split(lambda *pair: pair)),
    "records.json": json.dumps(by_split(lambda path, label: {"label": label, "image": path})),
}


@pytest.fixture
def root(tmp_path):
    for path, *_ in ROWS:
        write_image(tmp_path / "day" / path, size=(8, 8))
    return tmp_path / "day"


def listed(root, text, name="list.csv", classes=3, **options):
    (root / name).write_text(text)
    return opened(Folder(FileLists(), root / name, **options), classes)


@pytest.mark.parametrize("name", WITH_SPLITS)
def test_only_a_manifests_test_rows_are_scored(root, name):
    (root / "a.jpg").unlink()  # the training images need not be there
    samples = listed(root, WITH_SPLITS[name], name)
    assert (samples.names, samples.labels.tolist()) == (["b.jpg", "d.jpg"], [1, 2])
    assert "those of the split" in samples.assumptions[0]


def test_another_split_can_be_chosen(root):
    text = WITH_SPLITS["usual.csv"]
    assert listed(root, text, split="validation").names == ["c.jpg"]
    assert listed(root, text, split="all").labels.tolist() == [0, 1, 2, 2]
    assert listed(root, text.replace("test", "train")).names == ["c.jpg"]
    assert "from: test, train, val" in refusal(listed, root, text, split="extra")
    typed = listed(root, text.replace("bee,test", "bee,Test.").replace("cat,val", "cat,tset"))
    assert typed.names == ["b.jpg", "d.jpg"] and "1 tset" in typed.assumptions[0]
    assert "names no splits" in refusal(listed, root, "a.jpg,0", split="test")


def test_splits_with_other_names_are_never_scored_together(root):
    usage = {"train": "Training", "val": "PublicTest", "test": "PrivateTest"}
    text = table("path,label,Usage", usage.get)
    assert "from: PrivateTest, PublicTest, Training" in refusal(listed, root, text)
    assert listed(root, text, split="PrivateTest").names == ["b.jpg", "d.jpg"]


def test_a_column_that_only_mentions_a_split_is_none(root):
    assert len(listed(root, table("path,label,mask", "{}/1.png".format))) == 4
    assert len(listed(root, table("path,label,test", len))) == 4


def test_test_rows_with_hidden_labels_give_way_to_the_validation_rows(root):
    text = "path,label,split\na.jpg,ant,train\nb.jpg,-1,test\nc.jpg,cat,val"
    samples = listed(root, text, classes=2)
    assert (samples.names, samples.labels.tolist()) == (["c.jpg"], [1])


def test_numbered_splits_are_never_guessed_and_other_columns_are_kept(root):
    waterbirds = "img_id,img_filename,y,split,place,place_filename\n"
    waterbirds += "1,a.jpg,1,0,1,/o/1.jpg\n2,b.jpg,1,2,0,/o/2.jpg\n3,c.jpg,0,2,1,/o/3.jpg\n"
    assert "data.split=NAME, from: 0, 2" in refusal(listed, root, waterbirds)
    samples = listed(root, waterbirds, split=2)
    assert (samples.names, samples.labels.tolist()) == (["b.jpg", "c.jpg"], [1, 0])
    assert samples.columns["place"] == ["0", "1"] and "y" not in samples.columns
    assert joined(samples, samples).columns["place"] == ["0", "1", "", ""]


def test_a_class_called_train_is_no_split(root):
    text = "path,label\na.jpg,train\nb.jpg,train\nc.jpg,car"
    assert listed(root, text, classes=2).labels.tolist() == [1, 1, 0]


def test_a_domains_table_has_splits_too(root):
    root.with_suffix(".csv").write_text(WITH_SPLITS["usual.csv"])
    data = Domains(FileLists(), root.parent, lists=root.parent)
    assert opened(data, 3, "day").labels.tolist() == [1, 2]


def test_a_folder_of_splits_runs_as_advised(tmp_path):
    write_classes(tmp_path, ["train/a", "train/b", "train/c", "val/c"], each=1)
    assert "data.split=NAME" in refusal(opened, Folder(FileLists(), tmp_path))
    assert opened(Folder(FileLists(), tmp_path, split="val")).labels.tolist() == [2]


@pytest.mark.parametrize("suffix", ["png", "webp", "tif"])
def test_photographs_are_turned_as_their_tag_says(tmp_path, suffix):
    upright = [write_turned(tmp_path / f"day/0/{n}.{suffix}", n) for n in STORED_AS]
    for data, name in (
        (Folder(FileLists(), tmp_path / "day"), "none"),
        (Domains(FileLists(), tmp_path), "day"),
    ):
        assert np.array_equal(pixels_of(opened(data, 1, name, size=8)), upright)


def test_a_damaged_tag_leaves_a_photograph_as_it_is(tmp_path):
    Image.new("RGB", (4, 2)).save(tmp_path / "a.jpg", exif=b"Exif\0\0not a table of tags")
    assert read_image(tmp_path / "a.jpg", upright=True).size == (4, 2)


def test_the_standard_sets_ignore_the_tag(tmp_path):
    write_turned(path := tmp_path / "fog/5/n01440764/a.jpg", 6)
    for samples in (
        opened(ImageNet(FileLists(), path.parents[1], 1), 1000, size=8),
        opened(ImageNetC(FileLists(), tmp_path, partial=True), 1000, "fog", size=8),
        opened(Domains(FileLists(), path.parents[2], sizes={"5": 1}), 1000, "5", size=8),
    ):
        assert samples.read(0).tobytes() == Image.open(path).tobytes()


@pytest.mark.parametrize(("orientation", "is_as_released"), [(1, True), (6, False)])
def test_one_turned_photograph_among_many_makes_it_other_data(
    tmp_path, orientation, is_as_released
):
    for number in range(700):
        (tmp_path / f"{number:03d}.jpg").touch()
    write_turned(tmp_path / "001.jpg", orientation)  # which is not among the sampled ones
    listing = [[path.name, path.stat().st_size] for path in sorted(tmp_path.iterdir())]
    released = digest([listing, [UNLABELLED] * 700])
    assert (opened(Folder(FileLists(), tmp_path)).fingerprint == released) == is_as_released


def test_a_generated_tree_holds_the_upright_photographs(tmp_path):
    write_turned(tmp_path / "own/0/a.png", 8)
    write_corrupted_tree(tmp_path / "own", tmp_path / "tree", ["contrast"], [5], size=32)
    as_read = opened(Folder(FileLists(), tmp_path / "own"), 1, "contrast")
    written = opened(ImageNetC(FileLists(), tmp_path / "tree"), 1, "contrast")
    assert np.array_equal(pixels_of(as_read), pixels_of(written))


@pytest.mark.parametrize(
    ("folders", "names", "labels"),
    [
        (["healthy", "rust", "scab"], ["healthy", "scab", "rust"], [0, 2, 1]),
        (["Leaf_Rust"], ["healthy", "scab", "leaf rust, brown rust"], [2]),
        (["0", "10", "2"], ["0", "10", "2"], [0, 1, 2]),
        (list(WNIDS), list(WNIDS)[::-1], [2, 1, 0]),
        (["cats", "dogs"], ["cat", "dog"], [0, 1]),
        (["c0", "c1"], ["dog", "cat"], [0, 1]),
        (["0", "1"], ["dog", "cat"], [0, 1]),
    ],
)
def test_a_models_own_names_decide_the_labels(tmp_path, folders, names, labels):
    write_classes(tmp_path, folders, each=1)
    assert opened(Folder(FileLists(), tmp_path), names).labels.tolist() == labels


def test_sorted_order_never_contradicts_the_model(tmp_path):
    root, names = (
        write_classes(tmp_path / "root", ["fine", "rust", "scab"], 1),
        ["ok", "scab", "rust"],
    )
    assert "class 2 'rust', but does not know all" in refusal(
        opened, Folder(FileLists(), root), names
    )
    (classes := tmp_path / "classes.txt").write_text("fine\nscab\nrust")
    assert opened(Folder(FileLists(), root, classes=classes), names).labels.tolist() == [0, 2, 1]


@pytest.mark.parametrize(
    "folders", [["cats", "dogs", "owls"], ["1.cat", "2.dog", "3.owl"], ["cats", "dogs", "zebra"]]
)
def test_other_names_are_not_sorted_for_a_model_whose_own_are_not(tmp_path, folders):
    root, names = write_classes(tmp_path / "root", folders, 1), ["dog", "cat", folders[2][-5:]]
    assert "data.classes=FILE" in refusal(opened, Folder(FileLists(), root), names)
    (classes := tmp_path / "classes.txt").write_text("\n".join(folders[i] for i in (1, 0, 2)))
    assert opened(Folder(FileLists(), root, classes=classes), names).labels.tolist() == [1, 0, 2]


def test_the_names_that_a_file_gives_its_numbers_go_by_the_model(root):
    names, images = ["cat", "dog"], np.zeros((3, 8, 8, 3), np.uint8)
    np.savez(root / "whole.npz", images=images, labels=[0, 1, 1], label_names=names)
    np.savez(root / "parts.npz", x_test=images, y_test=[0, 1, 1], classes=names)
    batch = {b"data": images.reshape(3, -1), b"labels": [0, 1, 1]}
    (root / "test_batch").write_bytes(pickle.dumps(batch, protocol=2))
    (root / "batches.meta").write_bytes(pickle.dumps({b"label_names": [b"cat", b"dog"]}))
    rows = [{"img_path": f"{stem}.jpg", "gt_label": int(stem != "a")} for stem in "abc"]
    (root / "mm.json").write_text(json.dumps({"metainfo": {"classes": names}, "data_list": rows}))
    for file in ("whole.npz", "parts.npz", "test_batch", "mm.json"):
        data = Folder(FileLists(), root / file)
        assert opened(data, names[::-1]).labels.tolist() == [1, 0, 0]
        assert opened(data, 2).labels.tolist() == [0, 1, 1]


def test_torchvisions_names_for_imagenet_agree_with_the_hubs(tmp_path):
    """The hub's `crane` is the bird, and torchvision's the machine."""
    theirs = ResNet50_Weights.DEFAULT.meta["categories"]
    hubs = [*theirs[:134], "crane", *theirs[135:517], "crane2", *theirs[518:]]
    labels = Labels(list(map(str, range(1000))), tmp_path, stated=hubs)
    assert labelled(labels, needs_of(theirs)).labels == list(range(1000))


def test_names_beside_a_manifests_numbers_go_by_the_model(root):
    text = "path,class_id,class_name\na.jpg,0,cat\nb.jpg,1,dog"
    assert listed(root, text, classes=["dog", "cat"]).labels.tolist() == [1, 0]


def test_a_standard_set_follows_a_model_of_another_order():
    usual, same, turned = (opened(Pocket(), names) for names in (10, GARMENTS, GARMENTS[::-1]))
    assert (same.fingerprint, same.assumptions) == (usual.fingerprint, [])
    assert np.array_equal(turned.labels, 9 - usual.labels)
    assert turned.fingerprint != usual.fingerprint and "model's own" in turned.assumptions[0]


@pytest.mark.parametrize(("size", "is_other"), [(32, True), (40, False)])
def test_images_that_a_publisher_cuts_again_are_other_data(tmp_path, size, is_other):
    write_image(tmp_path / "0/a.jpg", size=(size, size))
    data, crops = (
        Folder(FileLists(), tmp_path),
        [Crop(32, 36), Crop(32, 36, transform=Crop(32, 32))],
    )
    before, now = (data.open(InputSpec(1, crop), Domain("none"), 0) for crop in crops)
    assert (
        (before.fingerprint != now.fingerprint) == ("cut again" in now.assumptions[-1]) == is_other
    )


def test_oblong_inputs_get_no_generated_corruptions(root):
    needs = InputSpec(3, Crop(8, 8, transform=lambda image: image.resize((12, 8))))
    assert "12 x 8 pixels" in refusal(Folder(FileLists(), root).open, needs, Domain("fog", 5), 0)


def test_clean_inputs_are_labelled_as_the_stream_is(root, tmp_path):
    clean = write_classes(tmp_path / "clean", ["ant"], each=1)
    (root / "list.csv").write_text("path,class_id,class_name\na.jpg,1,ant\nb.jpg,0,bee")
    data = Folder(FileLists(), root / "list.csv", clean=clean)
    assert data.labelled_source(needs_of(2)).labels.tolist() == [1]
    assert data.source(needs_of(2)).labels.tolist() == [UNLABELLED]
    flat = Folder(FileLists(), root / "list.csv", clean=root)
    assert "class folders" in refusal(flat.labelled_source, needs_of(2))
