"""CIFAR's clean images: as its authors released them for Python, or as numpy saves arrays."""

import pickle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retta.data.classes import BUNDLED
from retta.errors import InputError, first_line, require
from retta.system.files import is_file

SIDE = 32
_NPZ_KEYS = {
    "test": [
        *(("test_images", "test_labels"), ("x_test", "y_test"), ("X_test", "y_test")),
        *(("images", "labels"), ("data", "labels"), ("data", "targets"), ("x", "y"), ("X", "y")),
        ("arr_0", "arr_1"),
    ],
    "train": [("train_images", "train_labels"), ("x_train", "y_train"), ("X_train", "y_train")],
}
_BATCHES = {
    10: {"test": "cifar-10-batches-py/test_batch", "train": "cifar-10-batches-py/data_batch_1"},
    100: {"test": "cifar-100-python/test", "train": "cifar-100-python/train"},
}
_LABELS_BESIDE = (("images", "labels"), ("data", "labels"), ("x", "y"), ("X", "y"))


class Arrays(NamedTuple):
    images: NDArray[np.uint8]
    labels: NDArray[Any]


def class_names(classes: int) -> list[str]:
    path = BUNDLED / f"cifar{classes}_classes.txt"
    return [name.replace("_", " ") for name in path.read_text().split()] if path.exists() else []


def clean_forms(classes: int) -> str:
    return (
        f"the unpacked folder {_batch_path(classes).parent} that torchvision downloads, "
        "or an .npz file with the arrays test_images and test_labels"
    )


def find_test_file(place: Path, classes: int) -> Path | None:
    batch = _batch_path(classes)
    return next(filter(is_file, (place, place / batch.name, place / batch)), None)


def read_test(path: Path, classes: int, labels: Path | None = None) -> Arrays:
    """`labels` is for an .npy of images. By default it is the file of the like name beside it."""
    if path.suffix.lower() == ".npy":
        return _checked(path, classes, load(path)[0], load(labels or _labels_beside(path))[0])
    images, found = load(path)
    require(found is not None, f"{path} has no labels. Save them in it as test_labels.")
    return _checked(path, classes, images, found)


def read_training(test_file: Path, classes: int) -> Arrays | None:
    """The training images that lie with these test images, if any do."""
    if test_file.suffix.lower() == ".npz":
        found = _npz(test_file, "train")
        return found and _checked(test_file, classes, *found)
    path = test_file.with_name(_batch_path(classes, "train").name)
    is_there = test_file.name == _batch_path(classes).name and is_file(path)
    return _checked(path, classes, *load(path)) if is_there else None


def load(path: Path) -> tuple[Any, Any]:
    """The file's main array, and its labels or None. SVHN's .mat files are read too."""
    try:
        match path.suffix.lower():
            case ".npy":
                return np.load(path, mmap_mode="r"), None
            case ".npz":
                return _npz(path, "test") or _only_array(path)
            case ".mat":
                from scipy.io import loadmat  # slow to import

                return np.moveaxis(loadmat(path)["X"], 3, 0), None
            case _:
                return _batch(path)
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(
            f"Cannot read {path}: {first_line(error)}. Check that it is whole, and that it is "
            "numpy's .npy or .npz, SVHN's .mat, or a batch as torchvision downloads it."
        ) from error


def as_images(array: Any, path: Path) -> NDArray[np.uint8]:
    """With the channels last."""
    is_first = array.ndim == 4 and array.shape[1] == 3 != array.shape[3]
    images = np.moveaxis(array, 1, 3) if is_first else array
    require(
        images.ndim == 4 and len(images) and images.shape[3] == 3 and images.dtype == np.uint8,
        f"The images in {path} are {array.dtype} {array.shape}. Save them as uint8 pixels from "
        "0 to 255, of shape (images, height, width, 3).",
    )
    return images


def _checked(path: Path, classes: int, array: Any, labels: Any) -> Arrays:
    images, labels = as_images(array, path), np.ravel(labels)
    require(
        images.shape[:3] == (len(labels), SIDE, SIDE),
        f"{path} has images of shape {images.shape} and {len(labels):,} labels. CIFAR's have "
        f"{SIDE} pixels a side, and one label each.",
    )
    require(
        labels.dtype.kind in "iuf" and np.isin(labels, range(classes)).all(),
        f"The labels of {path} are not whole numbers below {classes}. Is it CIFAR-{classes}?",
    )
    require(
        classes <= 10 or labels.max() >= 20 or len(labels) < 100,
        f"{path} has labels only up to {labels.max()}. Give CIFAR-{classes}'s fine labels, or "
        "choose data=cifar10.",
    )
    return Arrays(images, labels)


def _batch_path(classes: int, split: str = "test") -> Path:
    return Path(_BATCHES[100 if classes == 100 else 10][split])


def _labels_beside(path: Path) -> Path:
    names = [path.stem.replace(*pair) for pair in _LABELS_BESIDE if pair[0] in path.stem]
    found = next(filter(is_file, map(path.with_stem, [*names, "labels"])), None)
    if found is None:
        raise InputError(f"{path} holds only images. Give their labels as data.labels=FILE.npy.")
    return found


def _npz(path: Path, split: str) -> tuple[Any, Any] | None:
    with np.load(path) as arrays:
        keys = next((pair for pair in _NPZ_KEYS[split] if set(pair) <= set(arrays)), None)
        return keys and (arrays[keys[0]], arrays[keys[1]])


def _only_array(path: Path) -> tuple[Any, None]:
    with np.load(path) as arrays:
        if len(arrays) != 1:
            raise ValueError(f"its arrays are named {', '.join(arrays)}")
        return next(iter(arrays.values())), None


def _batch(path: Path) -> tuple[Any, Any]:
    with path.open("rb") as file:
        batch = _ArraysOnly(file, encoding="latin1").load()
    batch = {key.decode() if isinstance(key, bytes) else key: own for key, own in batch.items()}
    labels = batch["fine_labels" if "fine_labels" in batch else "labels"]
    return batch["data"].reshape(-1, 3, SIDE, SIDE), np.array(labels)


class _ArraysOnly(pickle.Unpickler):
    """A pickle can call any function. This one builds numpy arrays and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "_reconstruct": np.empty(0).__reduce__()[0],
            "ndarray": np.ndarray,
            "dtype": np.dtype,
            "encode": str.encode,
        }
        if name not in allowed:
            raise pickle.UnpicklingError(f"it holds more than arrays ({module}.{name})")
        return allowed[name]
