"""Users' torch Datasets as domains."""

import pickle
import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from retta.data.domain import Domain
from retta.data.folder import Folder
from retta.data.images import Crop
from retta.data.listing import FileLists
from retta.data.samples import UNLABELLED, InputSpec
from retta.data.torch_datasets import TorchDatasets
from retta.errors import InputError
from tests.data.support import write_turned
from tests.support import WNIDS, write_classes

X = torch.arange(8.0).view(4, 2)
NEEDS = InputSpec(3, None)


class Counted:
    def __init__(self, count=2000):
        self.targets, self.reads = [index % 3 for index in range(count)], 0

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        self.reads += 1
        return torch.tensor([float(index)]), index % 3


class Noisy(Counted):
    def __getitem__(self, index):
        return torch.tensor([torch.rand(()), np.random.rand(), random.random()]), index % 3


class Unseedable(Counted):
    def __getitem__(self, index):
        return np.random.default_rng().random(2), 0


class Endless(IterableDataset):
    def __iter__(self):
        return iter(X)

    def __len__(self):
        return 1


def opened(dataset, needs=NEEDS):
    return TorchDatasets({"day": dataset}).open(needs, Domain("day"), seed=0)


@pytest.mark.parametrize(
    ("dataset", "labels"),
    [
        (TensorDataset(X, torch.tensor([2, 0, 1, 1])), [2, 0, 1, 1]),
        (list(zip(X.numpy(), np.uint8([2, 0, 1, 1]), strict=True)), [2, 0, 1, 1]),
        ([[x, 1, "metadata"] for x in X], [1] * 4),
        ([{"image": x, "label": 2, "path": "a.jpg"} for x in X], [2] * 4),
        ([{"mask": -x, "pixel_values": x, "labels": torch.tensor([1])} for x in X], [1] * 4),
        (
            [{"target": np.int64(1), "signal": x.numpy(), "index": torch.tensor(0)} for x in X],
            [1] * 4,
        ),
        ([{"image": x} for x in X], [UNLABELLED] * 4),
        (TensorDataset(X), [UNLABELLED] * 4),
        (list(X), [UNLABELLED] * 4),
    ],
)
def test_tensors_arrive_as_they_are(dataset, labels):
    data = pickle.loads(pickle.dumps(TorchDatasets({"night": dataset, "day": dataset}, "night")))
    assert data.domains(["all"], 5) == [Domain("day"), Domain("night")]
    assert torch.equal(data.example, X[:2])
    for samples in (data.open(NEEDS, Domain("day"), seed=0), data.source(NEEDS)):
        read = pickle.loads(pickle.dumps(samples.read))
        assert torch.equal(torch.stack([read(i) for i in range(4)]), X)
        assert samples.labels.tolist() == labels


def test_an_image_folder_reads_like_its_files(tmp_path):
    write_classes(tmp_path, ["a", "b", "c"])
    needs = InputSpec(3, Crop(16, 20))
    files = Folder(FileLists(), tmp_path).open(needs, Domain("none"), seed=0)
    samples = opened(ImageFolder(tmp_path), needs)
    assert TorchDatasets({"day": ImageFolder(tmp_path)}).example is None
    assert (samples.names, samples.class_names) == (files.names, files.class_names)
    assert all(samples.read(i).tobytes() == files.read(i).tobytes() for i in range(6))
    assert opened([(Image.new("L", (30, 40)), 0)], needs).read(0).mode == "RGB"


def test_names_sort_as_the_indices_do(tmp_path):
    write_classes(tmp_path, ["a", "a b", "c"])  # "a b/" sorts before "a/"
    for dataset in (ImageFolder(tmp_path, ToTensor()), Counted()):
        names = opened(dataset).names
        assert names == sorted(set(names))


@pytest.fixture
def folders(tmp_path):
    """Makes an ImageFolder with one image of each class."""
    return lambda *classes: ImageFolder(
        write_classes(tmp_path / "-".join(classes), classes, each=1), ToTensor()
    )


def labels_of(datasets, needs=NEEDS):
    data = TorchDatasets(datasets)
    return [data.open(needs, Domain(name), seed=0).labels.tolist() for name in datasets]


def test_a_class_that_one_folder_lacks_shifts_no_label(folders):
    whole, no_a, no_c = folders("a", "b", "c"), folders("b", "c"), folders("a", "b")
    assert labels_of({"night": no_a, "day": whole}) == [[1, 2], [0, 1, 2]]
    assert labels_of({"night": no_a, "day": no_c}) == [[1, 2], [0, 1]]
    assert labels_of({"both": ConcatDataset([Subset(no_a, [1]), no_c])}) == [[2, 0, 1]]
    assert labels_of({"night": no_a, "day": whole}, InputSpec(10, None)) == [[1, 2], [0, 1, 2]]
    with pytest.raises(InputError, match=r"3 classes .* model has 10, so their order is unknown"):
        labels_of({"night": no_a, "day": no_c}, InputSpec(10, None))


def test_a_folders_classes_go_by_the_models_names_or_by_wordnet_id(folders):
    needs = InputSpec(3, None, ("healthy", "scab", "rust"))
    assert labels_of({"day": folders("rust", "scab")}, needs) == [[2, 1]]
    assert labels_of({"day": folders(*WNIDS)}, InputSpec(1000, None)) == [[*WNIDS.values()]]


def test_numbered_folders_keep_their_labels_only_for_a_users_own_model(folders):
    dataset = folders(*map(str, range(11)))
    numbers = list(map(int, dataset.classes))
    assert labels_of({"day": dataset}, InputSpec(11, None)) == [dataset.targets]
    assert labels_of({"day": dataset}, InputSpec(11, None, dataset.classes)) == [dataset.targets]
    assert labels_of({"day": dataset}, InputSpec(11, None, tuple("abcdefghijk"))) == [numbers]
    assert labels_of({"day": dataset}, InputSpec(1000, None)) == [numbers]


def test_a_datasets_list_of_classes_goes_by_the_models_names():
    dataset = Counted(3)
    dataset.classes = ["cat", "dog", "owl"]
    assert labels_of({"day": dataset}, InputSpec(3, None, ("owl", "cat", "dog"))) == [[1, 2, 0]]
    assert labels_of({"day": dataset}) == [[0, 1, 2]]
    assert labels_of({"day": Subset(dataset, [1, 0])}, InputSpec(2, None)) == [[1, 0]]


def test_a_folder_that_was_renumbered_keeps_its_labels(folders):
    transformed, edited = folders("a", "b"), folders("b", "c")
    transformed.target_transform = [2, 0].__getitem__
    edited.samples = [(path, label + 1) for path, label in edited.samples]
    assert labels_of({"day": transformed}) + labels_of({"day": edited}) == [[2, 0], [1, 2]]


def test_pil_images_are_turned_as_their_tag_says(tmp_path):
    upright = write_turned(tmp_path / "a/0.png", orientation=6)
    needs = InputSpec(1, Crop(8, 8))
    assert opened(ImageFolder(tmp_path), needs).read(0).tobytes() == upright.tobytes()


def test_stated_labels_spare_a_pass_only_if_they_are_true():
    inner = Counted()
    dataset = ConcatDataset([Subset(inner, range(1999, 0, -2)), inner])
    expected = [index % 3 for index in [*range(1999, 0, -2), *range(2000)]]
    assert opened(dataset).labels.tolist() == expected
    assert inner.reads < 400
    inner.targets = [0] * 2000
    assert opened(dataset).labels.tolist() == expected


def test_a_false_label_between_the_sampled_ones_is_not_scored():
    dataset = Counted()
    dataset.targets[1] = 2
    with pytest.raises(InputError, match=r"Item 1 .* label 1, unlike"):
        opened(dataset).read(1)


def test_random_transforms_repeat_and_leave_the_generators_alone():
    def draws(seed, between):
        torch.manual_seed(seed), np.random.seed(seed), random.seed(seed)
        return between(), Noisy()[0][0]

    first, after = draws(0, lambda: opened(Noisy(4)).read(3))
    assert torch.equal(after, draws(0, lambda: None)[1])
    assert torch.equal(first, draws(1, lambda: opened(Noisy(4)).read(3))[0])
    assert (first != opened(Noisy(4)).read(2)).all()


def test_identity_follows_every_label_and_every_row_of_a_tensor():
    inputs, labels = torch.zeros(2000, 2, dtype=torch.bfloat16), torch.zeros(2000, dtype=torch.long)
    before = opened(TensorDataset(inputs, labels))
    inputs[1, 1] = 1
    other_input = opened(TensorDataset(inputs, labels))
    labels[1] = 1
    assert before.contents != other_input.contents
    assert before.fingerprint == other_input.fingerprint
    assert before.fingerprint != opened(TensorDataset(inputs, labels)).fingerprint
    assert opened(list(X)).contents == opened(list(X.clone())).contents != opened(list(-X)).contents


@pytest.mark.parametrize(
    ("datasets", "words"),
    [
        ({}, "mapping of domain names"),
        ([X], "mapping of domain names"),
        ({3: X}, "3 cannot name a domain"),
        ({"all": X}, "'all' cannot name a domain"),
        ({"day": DataLoader(X)}, r"\.dataset"),
        ({"day": Endless()}, "cannot be read by index"),
        ({"day": []}, "is empty"),
        ({"day": [{"left": X, "right": X, "label": 0}]}, "has the keys left, right, label"),
        ({"day": [("a.jpg", 0)]}, "holds a str"),
        ({"day": [(X, 3)]}, "up to 3, but the model's classes are 0 to 2"),
        ({"day": [(X, -1)]}, "label -1"),
        ({"day": [(X, "cat")]}, "label 'cat'"),
        ({"day": [(X, 0), (X,)]}, "label all items or none"),
        ({"day": X.byte()}, "uint8"),
        ({"day": [X, X, X.T]}, r"Item 2 .* \(2, 4\), but .* \(4, 2\)"),
        ({"night": X, "day": X.T}, "one shape"),
        ({"day": Unseedable(2)}, "differs each time"),
        ({"day": X}, r"data\.clean=NAME"),
    ],
)
def test_unusable_data_gets_a_message(datasets, words):
    with pytest.raises(InputError, match=words):
        data = TorchDatasets(datasets)
        data.open(NEEDS, Domain("day"), seed=0)
        data.source(NEEDS)
