"""Natural domains as their data sets ship them, and the labels that come of it."""

import shutil
from pathlib import Path

import pytest
import yaml
from torchvision.datasets import ImageFolder

from retta.data.domain import Domain
from retta.data.domains import Domains
from retta.data.images import Crop
from retta.data.listing import FileLists
from retta.data.samples import UNLABELLED, InputSpec
from retta.errors import InputError
from tests.support import write_classes, write_image

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
CLASSES = ["Alarm Clock", "TV", "bike"]
NEEDS = InputSpec(3, Crop(32, 32))


@pytest.fixture
def root(tmp_path):
    write_classes(tmp_path / "root/Real World", CLASSES, each=1)
    write_classes(tmp_path / "root/art", CLASSES, each=1)
    shutil.rmtree(tmp_path / "root/art/TV")
    (tmp_path / "root/splits").mkdir()
    return tmp_path / "root"


def write_lists(folder, suffix="", prefix="", first=0):
    """Numbered against the sorted order, as real lists are."""
    real = ["Real_World/bike/2_0.JPEG", "Real World/Alarm Clock/0_0.JPEG", "Real World/TV/1_0.JPEG"]
    for name, paths in (("Real_World", real), ("art", ["art/bike/2_0.JPEG"])):
        lines = (f"{prefix}{path} {label}\r\n" for label, path in enumerate(paths, first))
        (folder / f"{name}{suffix}.txt").write_text("".join(lines))


def labels(data, name, needs=NEEDS):
    domains = data.domains([name], 5)
    data.check(domains)
    return data.open(needs, domains[0], seed=0).labels.tolist()


def test_names_keep_their_order_and_repeats(root):
    data = Domains(FileLists(), root)
    expected = ["art", "Real World", "art", "none", "Real World"]
    assert data.domains(["art", "all", "none", "real_world"], 5) == list(map(Domain, expected))
    with pytest.raises(InputError, match="Did you mean 'Real World'"):
        data.domains(["Real Wrold"], 5)


def test_a_missing_class_shifts_no_label(root):
    data = Domains(FileLists(), root)
    assert labels(data, "Real World") == ImageFolder(root / "Real World").targets
    assert labels(data, "art") == [0, 2]
    with pytest.raises(InputError, match=r"has 3 classes .* model has 2"):
        labels(data, "art", InputSpec(2, Crop(32, 32)))
    (names := root / "classes.txt").write_text("bike\nlamp\nTV\nAlarm Clock\n")
    assert labels(Domains(FileLists(), root, classes=names), "art", InputSpec(4, Crop())) == [3, 0]


@pytest.mark.parametrize(
    ("place", "suffix", "prefix"),
    [
        ("", "", "/data/office-home/images/"),
        ("", "_list", ""),
        ("splits", "_test", "../art/"),
        ("", "", "D:\\My Data\\"),
    ],
)
def test_lists_give_the_labels_and_are_announced(root, place, suffix, prefix):
    write_lists(root / place, suffix, prefix)
    data = Domains(FileLists(), root)
    assert labels(data, "art") == [0]
    samples = data.open(NEEDS, Domain("Real World"), seed=0)
    assert f"Real_World{suffix}.txt, art{suffix}.txt" in samples.assumptions[0]
    assert samples.names == ["bike/2_0.JPEG", "Alarm Clock/0_0.JPEG", "TV/1_0.JPEG"]
    assert samples.labels.tolist() == [0, 1, 2]
    assert labels(Domains(FileLists(), root, split="folders"), "art") == [0, 2]


def test_a_chosen_split_is_never_replaced_by_another(root, tmp_path):
    write_lists(root, "_train", first=1)
    with pytest.raises(InputError, match=r"no list files .* data\.lists=DIR"):
        Domains(FileLists(), root, split="list").domains(["all"], 5)
    with pytest.raises(InputError, match=r"Check data\.lists"):
        Domains(FileLists(), root, lists=tmp_path).domains(["all"], 5)
    write_lists(tmp_path, "_list")
    write_classes(root / "unlisted", CLASSES)
    data = Domains(FileLists(), root, split="list", lists=tmp_path)
    assert data.domains(["all"], 5) == [Domain("Real World"), Domain("art")]
    with pytest.raises(InputError, match="0 to 2, but the model's are 0 to 999"):
        labels(data, "art", InputSpec(1000, Crop()))


@pytest.mark.parametrize("num_classes", [None, 3])
def test_labels_from_one_are_refused_with_advice_that_works(root, num_classes):
    write_lists(root, "_test", first=1)
    data = Domains(FileLists(), root, split="test", num_classes=num_classes)
    with pytest.raises(InputError, match=r"data\.classes=FILE"):
        labels(data, "art")
    (names := root / "classes.txt").write_text("1\n2\n3\n")
    data = Domains(FileLists(), root, split="test", classes=names)
    assert labels(data, "Real World") == [0, 1, 2]
    write_lists(root, "_test", first=0)
    with pytest.raises(InputError, match="count from 0, and classes"):
        labels(Domains(FileLists(), root, split="test", classes=names), "Real World")


def test_splits_above_the_classes(tmp_path):
    write_classes(tmp_path / "sun", ["train/a", "train/b", "train/c", "test/a", "test/c"], each=1)
    write_classes(tmp_path / "voc", ["test/b"], each=1)
    with pytest.raises(InputError, match=r"data\.split=NAME"):
        labels(Domains(FileLists(), tmp_path), "sun")
    assert labels(Domains(FileLists(), tmp_path, split="test"), "sun") == [0, 2]


def test_images_outside_class_folders(root):
    write_image(root / "night/0.jpg")
    with pytest.warns(UserWarning, match="no accuracy"):
        assert labels(Domains(FileLists(), root), "night") == [UNLABELLED]
    write_image(root / "art/loose.jpg")
    with pytest.raises(InputError, match=r"'loose\.jpg' .* has no class"):
        labels(Domains(FileLists(), root), "art")
    with pytest.raises(InputError, match="no folders of images"):
        labels(Domains(FileLists(), root / "night"), "all")


def test_the_clean_domain_is_a_name_or_a_folder(root, tmp_path):
    elsewhere = write_classes(tmp_path / "photos", ["TV"])
    for clean, expected in (("art", [0, 2]), (str(root / "art"), [0, 2]), (str(elsewhere), [1, 1])):
        data = Domains(FileLists(), root, clean=clean)
        assert labels(data, "none") == expected
        assert data.source(NEEDS).names == data.open(NEEDS, Domain("none"), seed=0).names
    for clean, words in ((None, r"data\.clean=NAME"), ("arts", "Did you mean 'art'")):
        with pytest.raises(InputError, match=words):
            Domains(FileLists(), root, clean=clean).check([Domain("none")])
        with pytest.raises(InputError, match=words):
            Domains(FileLists(), root, clean=clean).source(NEEDS)


@pytest.mark.parametrize(
    ("name", "place", "classes"),
    [
        ("pacs", "PACS/kfold/photo", 7),
        ("office_home", "OfficeHomeDataset_10072016/Real World", 65),
        ("domainnet126", "domainnet-126/real", 126),
    ],
)
def test_presets_find_their_folders_and_know_their_sizes(tmp_path, name, place, classes):
    node = yaml.safe_load((Path(__file__).parents[2] / f"conf/data/{name}.yaml").read_text())
    options = {key: node[key] for key in ("folders", "num_classes", "sizes", "split")}
    folder = write_classes(tmp_path / place, [f"c{n:03d}" for n in range(classes)], each=1)
    if name == "domainnet126":
        lines = (f"real/c{n:03d}/{n}_0.JPEG {n}\n" for n in range(classes))
        (folder.parent / "real_list.txt").write_text("".join(lines))
    needs, domain = InputSpec(classes, Crop()), Domain(folder.name)
    samples = Domains(FileLists(), tmp_path, **options).open(needs, domain, seed=0)
    assert samples.labels.tolist() == list(range(classes))
    assert samples.partial
    options["sizes"] = dict.fromkeys(options["sizes"], classes)
    data = Domains(FileLists(), tmp_path, **options)
    assert not data.open(needs, domain, seed=0).partial
    with pytest.raises(InputError, match=f"has {classes} classes, but the model has 1000"):
        data.open(InputSpec(1000, Crop()), domain, seed=0)
